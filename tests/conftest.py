import dataclasses
import json
import os
from pathlib import Path

import filelock
import numpy as np
import pytest
from hypothesis import settings
from tiny import create_small_config, create_tiny_config

import thermojax
from thermojax.training.backend import CPU_OPTIONS

# These tiny programs take longer to compile than to run.
os.environ.setdefault("XLA_FLAGS", " ".join(f"--{k}={v}".lower() for k, v in CPU_OPTIONS.items()))
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("pretrained") and "THERMOJAX_TEST_PRETRAINED" not in os.environ:
        pytest.skip("downloads weights")


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """The temporary directory that all xdist workers share."""
    base_directory = tmp_path_factory.getbasetemp()
    return base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory


@pytest.fixture(scope="session")
def build_cached_fixture(shared, cache):
    """A function that calls `build(path)` once for all workers, and returns the path.

    Tests must not modify the files at that path.
    """

    def get_or_build(name, build):
        with filelock.FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.done").exists():
                build(shared / name)
                (shared / f"{name}.done").touch()
        return shared / name

    return get_or_build


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory, shared):
    """A data cache for each worker, with one compilation cache for all workers."""
    directory = tmp_path_factory.mktemp("cache")
    (shared / "xla").mkdir(exist_ok=True)
    (directory / "xla").symlink_to(shared / "xla")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("THERMOJAX_CACHE", str(directory))
        for name in [name for name in os.environ if name.startswith("SLURM_")]:
            patch.delenv(name)
        yield directory


@pytest.fixture(scope="session")
def real():
    """The directory of real data, from THERMOJAX_TEST_DATA."""
    if not os.environ.get("THERMOJAX_TEST_DATA"):
        pytest.skip("THERMOJAX_TEST_DATA is not set")
    return Path(os.environ["THERMOJAX_TEST_DATA"])


@pytest.fixture(scope="session")
def faces(build_cached_fixture):
    """A manifest source of 10 simulated people, with 3 pairs each at 64 px."""
    return build_cached_fixture(
        "faces", lambda out: thermojax.write_phantom(out, people=10, images=3, size=64)
    )


@pytest.fixture(scope="session")
def people(build_cached_fixture):
    """A manifest source of 30 simulated people, with 6 pairs each at 64 px."""
    return build_cached_fixture(
        "people", lambda out: thermojax.write_phantom(out, people=30, size=64)
    )


@pytest.fixture(scope="session")
def run(build_cached_fixture, faces):
    """A finished favtGAN run of a few steps."""
    return build_cached_fixture("tiny", lambda out: thermojax.train(create_tiny_config(faces), out))


@pytest.fixture(scope="session")
def trained(build_cached_fixture, people):
    """A function that returns the run directory and metrics of a config in `tiny.SMALL`."""

    def get_trained_run(name):
        directory = build_cached_fixture(
            name, lambda out: thermojax.train(create_small_config(name, people), out)
        )
        return directory, json.loads((directory / "metrics.json").read_text())

    return get_trained_run


@pytest.fixture(scope="session")
def stylegan2(trained):
    return trained("stylegan2")


@pytest.fixture(scope="session")
def relabelled(trained):
    """A function that saves a thermal model as a visible one that averages the RGB channels."""
    from thermojax.models.weights.store import load_model
    from thermojax.storage import resolve_path

    def add_color_channels(tree):
        if isinstance(tree, dict):
            return {name: add_color_channels(value) for name, value in tree.items()}
        return np.repeat(tree / 3, 3, 2) if tree.shape[:3] == (3, 3, 1) else tree

    def save_as_visible(name, directory):
        model = load_model(trained(name)[0])
        changes = {
            "settings": model.settings | {"data.view": "visible"},
            "weights": add_color_channels(model.weights),
        }
        dataclasses.replace(model, **changes).save(resolve_path(directory))
        return directory

    return save_as_visible


@pytest.fixture(scope="session")
def exported_faces(build_cached_fixture, trained):
    """A `--models` directory with the thermal detector and landmark network."""

    def export_models(out):
        for name in ("detector", "landmarks"):
            thermojax.export(trained(name)[0], out / f"thermal_{name}.onnx")

    return build_cached_fixture("models", export_models)


@pytest.fixture(scope="session")
def calibration(build_cached_fixture, exported_faces):
    from thermojax.pipelines.screening.demo import calibrate_phantom
    from thermojax.simulation.rig import PhantomRig

    rig = PhantomRig(paired=False)
    return build_cached_fixture(
        "rig.json", lambda out: calibrate_phantom(rig, exported_faces)[0].save(out)
    )
