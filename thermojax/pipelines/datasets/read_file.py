"""The summary of one frame of a thermal file."""

import io
import os
from typing import Any

import numpy as np

from thermojax import storage
from thermojax.errors import UserError
from thermojax.imaging.formats import provenance
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.sequences import open_sequence
from thermojax.imaging.formats.thermal_files import AS_STORED, describe_metadata
from thermojax.imaging.thermal import Thermal


def _save_array(
    path: storage.Path, array: bytes, thermal: Thermal, input_path: storage.Path
) -> None:
    if path.exists() and not provenance.read_metadata(path) and storage.read_bytes(path) != array:
        raise UserError(f"{path} was not written by thermojax read. Choose another --out.")
    provenance.validate_same_input(path, input_path)
    metadata = describe_metadata(thermal) | provenance.describe_input(input_path, path)
    storage.write_atomically(path, array + provenance.serialize_metadata(metadata).encode())


def describe_thermal(
    file: storage.PathLike,
    options: ReadOptions = AS_STORED,
    frame: int = 0,
    out: storage.PathLike | None = None,
) -> dict[str, Any]:
    """Returns a frame's shape, unit, value range and `time`, and the file's `frame_count`.

    `time` is None without timestamps or `options.fps`. `range_celsius` and `note` are present only
    if the frame has them.

    Args:
        file: A thermal file, or a directory of frames.
        frame: The frame's index, from 0.
        out: A `.npy` path for the values. The dtype encodes the unit: float32 for °C, int32 for
            counts and uint8 for display images.
    """
    sequence = open_sequence(file, options)
    selected_frame = sequence.read_frame(frame)
    frame_count = sequence.count_frames()
    thermal = selected_frame.thermal
    values = thermal.values
    if out:
        output_path = storage.resolve_path(out)
        input_path = storage.resolve_path(file)
        if not os.fspath(out).endswith(".npy") or output_path == input_path:
            raise UserError(f"--out is {out}; it must end in .npy and differ from the input.")
        content = io.BytesIO()
        integer_type = np.uint8 if thermal.unit == "display" else np.int32
        np.save(
            content, values if thermal.unit == "celsius" else np.rint(values).astype(integer_type)
        )
        _save_array(output_path, content.getvalue(), thermal, input_path)
    summary = {"min": values.min(), "median": np.median(values), "max": values.max()}
    return {
        "shape": list(values.shape),
        "unit": thermal.unit,
        **{name: round(float(value), 4) for name, value in summary.items()},
        "generated": thermal.generated,
        "simulated": thermal.simulated,
        "frame_count": frame_count,
        "time": None if selected_frame.time is None else round(selected_frame.time, 6),
        **selected_frame.metadata,
    }
