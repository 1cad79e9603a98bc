"""Detection and description of the faces in each frame of files and directories."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from thermojax import storage
from thermojax.errors import UserError
from thermojax.imaging.drawing import draw_faces, stretch_contrast
from thermojax.imaging.formats.provenance import (
    describe_input,
    encode_png_with_metadata,
    validate_same_input,
)
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.thermal_files import SEQUENCE_SUFFIXES, THERMAL_SUFFIXES
from thermojax.imaging.formats.videos import VIDEO_SUFFIXES
from thermojax.imaging.images import IMAGE_SUFFIXES
from thermojax.imaging.thermal import Thermal
from thermojax.parallel import map_catching_errors, map_in_threads
from thermojax.runtime.face_model import Face, FaceModel, InputImage
from thermojax.runtime.frames import InputFrame, iterate_input_frames
from thermojax.runtime.inputs import get_annotated_path, list_inputs, plan_outputs
from thermojax.storage import Path, PathLike

Result = dict[str, Any]


def _write_annotated_image(
    output_path: Path, image: InputImage, faces: list[Face], input_path: Path
) -> None:
    validate_same_input(output_path, input_path)
    rgb_image = stretch_contrast(image.values) if isinstance(image, Thermal) else image
    metadata = describe_input(input_path, output_path)
    storage.write_atomically(
        output_path, encode_png_with_metadata(draw_faces(rgb_image, faces), metadata)
    )


def describe_files(
    models: Sequence[FaceModel],
    describe: Callable[[InputImage, str], list[Face]],
    inputs: Sequence[PathLike],
    out: PathLike | None,
    options: ReadOptions,
    view: str = "",
) -> Iterator[Result]:
    """Yields a result for each frame, in order. Writes annotated images below `out`.

    A result has `file`, `frame` and any `time`, with `faces` or `error`. A file that cannot be
    opened has one result, with only `file` and `error`.
    """
    view = view or models[0].view
    if any(model.view not in (view, "both") for model in models):
        raise UserError("One model takes visible images and the other thermal; they must agree.")
    suffixes = THERMAL_SUFFIXES if view == "thermal" else IMAGE_SUFFIXES | VIDEO_SUFFIXES
    stems = (
        {}
        if out is None
        else plan_outputs(inputs, suffixes, out, SEQUENCE_SUFFIXES - IMAGE_SUFFIXES)
    )
    simulated = any(model.simulated for model in models)

    def describe_frame(path: Path, frame: InputFrame, is_sequence: bool = True) -> Result:
        index = frame.frame_index
        result: Result = {"file": os.fspath(path), "frame": index}
        try:
            time, image = frame.load()
            result |= {} if time is None else {"time": round(time, 6)}
            faces = describe(image, f"frame {index} of {path}" if is_sequence else os.fspath(path))
            description = {"faces": faces, "simulated": simulated}
            if out is None:
                return result | description
            output_path = get_annotated_path(stems[path], index if is_sequence else None)
            _write_annotated_image(output_path, image, faces, path)
            return result | description | {"output": os.fspath(output_path)}
        except UserError as error:
            return result | {"error": str(error)}

    def describe_first_frame(path: Path) -> tuple[Result, Iterator[InputFrame] | None]:
        """Also returns the later frames, if there are any."""
        frames = iterate_input_frames(path, view, options)
        first_frame, *second_frame = itertools.islice(frames, 2)
        result = describe_frame(path, first_frame, is_sequence=bool(second_frame))
        return result, itertools.chain(second_frame, frames) if second_frame else None

    # The outer map runs in parallel over files, and the inner one over a sequence's frames.
    paths = stems or list_inputs(inputs, suffixes)
    for path, outcome in map_catching_errors(describe_first_frame, paths):
        if isinstance(outcome, UserError):
            yield {"file": os.fspath(path), "error": str(outcome)}
            continue
        first_result, later_frames = outcome
        yield first_result
        if later_frames:
            yield from map_in_threads(functools.partial(describe_frame, path), later_frames)
