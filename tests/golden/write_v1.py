"""Writes the contents of `v1.tar.xz`: files in the version 1 formats, and their expected outputs.

Run it with the package of commit 8bf16f6, whose internal names it uses, from an empty directory:

    python write_v1.py && tar --owner=0 --group=0 --numeric-owner -cJf ../v1.tar.xz .

All people are simulated. Stored absolute paths begin with the working directory.
"""

import argparse
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np

TRANSLATOR = [
    *("data.source=faces", "data.size=16", "model.width=2", "model.dropout=0.5"),
    *("train.batch_size=4", "train.steps=4", "train.validate_every=2"),
]
FACE_MODELS = {
    "detector": ["detector", "data.size=64", "model.width=4", "train.steps=1500"],
    "landmarks": ["landmarks", "data.size=32", "model.width=8", "train.steps=3000"],
    "facenet": [
        *("facenet:best", "data.size=16", "model.width=4", "model.blocks=1", "model.features=8"),
        *("train.steps=50", "train.batch_size=8"),
    ],
}
PIPELINE = [
    *("data.source=faces", "data.size=64", "data.crop_size=16", "model.depth=1", "model.width=2"),
    *("lenet=False", "pca.components=3", "selection.generations=2", "tuning.members=3"),
    *("tuning.steps=2", "train.batch_size=4", "train.steps=4"),
]
CONFIGS = [
    *("favtgan", "favtgan:paper", "favtgan:best", "pix2pix", "detector", "detector:paper"),
    *("landmarks", "classifier", "classifier:paper", "anunet", "anunet:paper", "facenet"),
    *("facenet:paper", "facenet:best", "facenet:arcface", "csgan", "csgan:paper", "gnr"),
    *("gnr:paired", "gnr:paper", "stylegan2", "stylegan2:paper", "restorer", "restorer:paper"),
    *("clip", "styleclip"),
]


def list_state_shapes(name):
    """Returns the dtype and shape of each checkpoint entry of a config, by parameter path."""
    import jax

    import thermojax
    from thermojax.methods.contract import Labels, build_method
    from thermojax.pipelines.settings import flatten

    method = build_method(flatten(thermojax.load_config(name)), Labels())
    weights = {"mean": np.zeros((1, 8, 64), np.float32)} if name == "styleclip" else None
    state = jax.eval_shape(method.init, jax.random.key(0), method.sampler.blank(2), weights)
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): f"{leaf.dtype}{list(leaf.shape)}"
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def list_flags(parser, command="thermojax"):
    """Returns the option strings of `parser` and of its subcommands, by command."""
    flags = {command: sorted(flag for a in parser._actions for flag in a.option_strings)}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                flags |= list_flags(subparser, f"{command} {name}")
    return flags


def write_runs(expected):
    import thermojax

    thermojax.write_phantom("faces", people=10, images=2, size=32)
    expected["metrics"] = thermojax.train(thermojax.load_config("favtgan", TRANSLATOR), "run")
    thermojax.export("run", "translator.onnx")
    image = thermojax.read_picture("faces/visible/p0000_00.png")
    expected["translation"] = thermojax.load_translator("run")(image).values.tolist()
    expected["default_run_name"] = Path(
        thermojax.train(thermojax.load_config("favtgan", TRANSLATOR))["workdir"]
    ).name
    shutil.copytree("run", "runs/extended")
    config = thermojax.load_config("favtgan", [*TRANSLATOR, "train.steps=8"])
    expected["resumed_metrics"] = thermojax.train(config, "runs/extended")
    expected["sweep"] = thermojax.sweep(
        thermojax.load_config("favtgan", TRANSLATOR), "sweep", ["seed=1,2"], only=["seed=1"]
    )
    config = thermojax.load_config("anunet", PIPELINE)
    expected["pipeline_metrics"] = thermojax.train(config, "anunet")


def write_face_models(expected):
    import thermojax

    thermojax.write_phantom("runs/people", people=30, size=64)
    for name, (config, *overrides) in FACE_MODELS.items():
        config = thermojax.load_config(config, ["data.source=runs/people", *overrides])
        thermojax.train(config, f"runs/{name}")
        thermojax.export(f"runs/{name}", f"models/thermal_{name}.onnx")
    shutil.copytree("runs/facenet/model", "facenet")
    thermojax.enroll("facenet", "faces", "gallery.db")
    probes = [f"faces/thermal/p000{index}_00.tiff" for index in range(3)]
    expected["identities"] = list(thermojax.identify("facenet", probes, "gallery.db"))


def write_screening_files(expected):
    import thermojax
    from thermojax.data.phantom import walks
    from thermojax.data.phantom.rig import PhantomRig
    from thermojax.pipelines.screening_demo import calibrate_phantom
    from thermojax.screening import wire
    from thermojax.screening.event_log import EventLog

    rig = PhantomRig(width=160, paired=False, height_m=0)
    calibrate_phantom(rig, "models")[0].save("rig.json")
    stream = rig.film(walks.stand(0.7, 0, 0))
    thermojax.record(stream._replace(pairs=itertools.islice(stream.pairs, 8)), "recording")
    events = list(thermojax.screen(thermojax.open_stream("recording"), "models", "rig.json"))
    EventLog("events.db").append(events)
    expected["events"] = events
    first_pair = next(iter(thermojax.open_stream("recording").pairs))
    Path("frame.bin").write_bytes(wire.encode(first_pair))


def main():
    from thermojax import cli, storage

    os.environ["THERMOJAX_CACHE"] = os.path.abspath("runs/cache")
    expected = {"root": os.getcwd(), "flags": list_flags(cli._parser())}
    for write in (write_runs, write_face_models, write_screening_files):
        write(expected)
    expected["state_digests"] = {name: storage.digest(list_state_shapes(name)) for name in CONFIGS}
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    shutil.rmtree("runs")
    for path in list(Path().rglob("events.out.tfevents.*")):  # The name contains the host name.
        path.rename(path.with_name(".".join([*path.name.split(".")[:4], "localhost"])))
    for path in list(Path().rglob(".lock")):
        path.unlink()


if __name__ == "__main__":
    main()
