"""Translating visible images with a trained run."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from thermojax.errors import UserError, validate_ranges
from thermojax.imaging.color import RgbImage, normalize_rgb
from thermojax.imaging.formats.thermal_files import read_thermal
from thermojax.imaging.images import resize_image
from thermojax.runtime.files import plan_translations, translate_files
from thermojax.runtime.translator import Translator
from thermojax.storage import PathLike


def load_translator(run: PathLike, seed: int = 0, style: PathLike | None = None) -> Translator:
    """Loads a run or an exported file as a function of images; see `Translator.__call__`.

    `seed` determines any noise or random style. `style` is a thermal image whose style
    GANs N' Roses reproduces.
    """
    if os.fspath(run).lower().endswith(".onnx"):
        if style:
            raise UserError(f"{run} has one style built in. For --style, give its run.")
        from thermojax.runtime.exported import load_exported

        return load_exported(run, seed)
    from thermojax.methods.common.trained import build_method_for_task
    from thermojax.models.weights.store import load_model
    from thermojax.training import backend, sharding

    validate_ranges({"seed": seed}, {"seed": (0, 2**32 - 1)})
    model = load_model(run)
    method = build_method_for_task(model, "translate", run)
    size = model.settings["data.size"]
    reference = {}
    if style:
        if "style" not in method.tasks:
            raise UserError(f"{run} has no styles. Only GANs N' Roses takes --style.")
        values = resize_image(
            model.encoding.convert_values(read_thermal(style), os.fspath(style)), size, size
        )
        reference["reference"] = model.encoding.encode(values)[None, ..., None]
    backend.start_backend()
    predict = sharding.create_predictor(
        method, model.weights, sharding.create_single_mesh(), seed, per_device=1
    )

    def run_network(image: RgbImage, label: int) -> np.ndarray:
        batch = {"visible": normalize_rgb(image)[None], "sensor": np.array([label], np.int32)}
        return model.encoding.decode(predict(batch | reference)[0, ..., 0])

    run_network(np.zeros((size, size, 3), np.uint8), 0)  # Compiles once, before threads call it.
    return Translator(run_network, size, model.encoding, model.sensors, model.simulated)


def translate(
    run: PathLike,
    inputs: Sequence[PathLike],
    out: PathLike,
    sensor: str | None = None,
    seed: int = 0,
    style: PathLike | None = None,
) -> list[dict[str, Any]]:
    """Writes a thermal image for each input file, and returns a result or an error for each."""
    return list(translate_each(run, inputs, out, sensor, seed, style))


def translate_each(
    run: PathLike,
    inputs: Sequence[PathLike],
    out: PathLike,
    sensor: str | None = None,
    seed: int = 0,
    style: PathLike | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields the results of `translate`, each when its file is written."""
    stems = plan_translations(inputs, out)
    return translate_files(load_translator(run, seed, style), stems, sensor)
