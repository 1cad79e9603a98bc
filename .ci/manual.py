"""Runs the commands in the documentation's `sh` blocks, at small sizes, on simulated data.

    python .ci/manual.py [PAGE ...]

Each page runs in its own directory, which contains the input files that the pages assume. A sweep
trains only its first run. A command that needs published weights, an accelerator or a server is
parsed but not run.
"""

import contextlib
import glob
import io
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
import time

import numpy as np

import thermojax
from thermojax import cli
from thermojax.pipelines import settings, sweep_plan
from thermojax.runtime.videos import open_mp4_writer
from thermojax.simulation import walks
from thermojax.simulation.rig import PhantomRig
from thermojax.storage import resolve_path

ROOT = pathlib.Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted({*ROOT.glob("docs/*.md")} - {ROOT / "docs/results.md"})]
PARSE_ONLY_PATTERN = re.compile(r"^(import|serve|stream) |mtcnn|:paper")
SMALL_SETTINGS = {
    **{"data.size": 32, "data.crop_size": 16, "data.crop_margin": 0, "model.width": 8},
    **{"train.steps": 2, "loss.vgg_weight": 0, "loss.r1_weight": 0},
    **{"identities": 10, "candidates": 1, "tries": 5},
    **{"tuning.members": 3, "tuning.steps": 2, "selection.generations": 2},
}
# Rig calibration requires networks that are trained enough to detect faces.
CALIBRATION_OVERRIDES = {
    "detector:crowd": ["data.size=64", "train.steps=700"],
    "landmarks": ["data.size=64", "model.width=12", "train.steps=1800"],
}
SOURCES = ("my_pairs", "my_few_pairs", "my_faces", "aligned_pairs", "level", "real")
# Patterns of real inputs and their simulated substitutes. An empty result removes the argument.
SUBSTITUTIONS = {
    "=(sftl54|training_people)$": "=my_faces",
    "=photographs,thermal_faces$": "=photographs.csv,thermal_faces.csv",
    "(FLIR0001.jpg|a_thermal_face.png)$": "my_faces/thermal/p0000_00.tiff",
    "^/dev/video2$": "camera",
    "^--(scale|visible)=.*": "",
}


def list_commands(page):
    """Returns the arguments of each `thermojax` command on `page`.

    Bash expands the loops and braces. Its PATH has no programs, so it executes none.
    """
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.M | re.S)
    stubs = r'PATH=/none; thermojax() { printf "%s\t" "$@"; echo; }; srun() { "$@"; }'
    script = "\n".join([stubs, *blocks])
    lines = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout
    return [line.split("\t")[:-1] for line in lines.splitlines()]


def write_inputs(directory):
    """Writes the input files that the documentation assumes."""
    thermojax.write_phantom(directory / "my_faces", people=30)
    for name in {*SOURCES} - {"my_faces"}:
        (directory / name).symlink_to("my_faces")
    for seed, name in enumerate(("other_pairs", "other_people", "staff"), 1):
        thermojax.write_phantom(directory / name, people=4, images=2, size=64, seed=seed)
    for name in ("visitors", "frames"):
        (directory / name).symlink_to("staff/thermal")
    (directory / "photos").symlink_to("staff/visible")
    for name, view in (("photographs", "visible"), ("thermal_faces", "thermal")):
        files = sorted(glob.glob(f"my_faces/{view}/*", root_dir=directory))
        (directory / f"{name}.csv").write_text("\n".join([view, *files, ""]))
    with open_mp4_writer(resolve_path(directory / "clip.mp4"), 10) as write:
        write(thermojax.read_picture(min(directory.glob("photos/*"))))
    for name, position in {"camera": (1, 0), "middle": (1.7, 0.3), "far": (2.4, -0.4)}.items():
        thermojax.record(
            PhantomRig().film_walk(walks.create_standing_walk(*position, 0)), directory / name, 1
        )
    core, skin = walks.draw_temperatures(np.arange(100) % 4 == 0, np.random.default_rng(0))
    study = np.c_[skin, core]
    np.savetxt(directory / "study.csv", study, "%.2f", ",", header="canthus,oral", comments="")


def load_small_config(name, overrides=(), load=settings.load_config):
    config = load(name, overrides)
    keys = settings.flatten_settings(config)
    changes = [f"{key}={value}" for key, value in SMALL_SETTINGS.items() if key in keys]
    if config.data.source == "phantom":
        changes.append("data.source=my_faces")
    if config.method == "anunet":
        changes.append("data.size=64")  # The minimum size for LeNet-5.
    # seed=1 identifies CS-GAN's evaluation network, which calibration does not use.
    if pathlib.Path.cwd().name == "screening" and "seed=1" not in overrides:
        changes += CALIBRATION_OVERRIDES.get(name, [])
    return settings.apply_overrides(config, changes)


def substitute_argument(argument):
    for pattern, replacement in SUBSTITUTIONS.items():
        argument = re.sub(pattern, replacement, argument)
    return re.sub(r"runs/\S+-1a2b3c4d", lambda m: min(glob.glob(m[0][:-8] + "?" * 8)), argument)


def run_command(arguments):
    if PARSE_ONLY_PATTERN.search(" ".join(arguments)):
        flags = cli.parse(arguments)
        if hasattr(flags, "config"):
            load_small_config(flags.config, flags.overrides)
        return "parsed"
    if cli.run([*filter(None, map(substitute_argument, arguments))], io.StringIO()):
        sys.exit(f"Command failed: thermojax {' '.join(arguments)}")
    return "ran"


def main(pages, scratch_directory):
    settings.load_config = load_small_config
    sweep_plan.Plan.select_runs = lambda plan, only: plan.runs[:1]
    write_inputs(scratch_directory / "inputs")
    for page in pages:
        directory = shutil.copytree(
            scratch_directory / "inputs", scratch_directory / page.stem, symlinks=True
        )
        # The screening page reuses the demo's runs, instead of training the same networks twice.
        (directory / "runs").mkdir()
        (directory / "screening-demo").mkdir()
        (directory / "screening-demo/runs").symlink_to("../runs")
        with contextlib.chdir(directory):
            for arguments in list_commands(page):
                started = time.perf_counter()
                outcome = run_command(arguments)
                seconds = time.perf_counter() - started
                print(f"{page.name}: {outcome} in {seconds:.0f} s:", *arguments, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main([pathlib.Path(p).resolve() for p in sys.argv[1:]] or PAGES, pathlib.Path(scratch))
