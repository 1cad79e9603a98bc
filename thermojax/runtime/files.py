"""Translation of files and directories."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from thermojax.errors import UserError
from thermojax.imaging.formats.thermal_files import is_generated, write_thermal
from thermojax.imaging.formats.videos import VIDEO_SUFFIXES, is_generated_video
from thermojax.imaging.images import IMAGE_SUFFIXES, read_picture
from thermojax.parallel import map_catching_errors
from thermojax.runtime.inputs import plan_outputs
from thermojax.runtime.translator import Translator
from thermojax.runtime.videos import translate_video
from thermojax.storage import Path, PathLike

_IMAGE_OUTPUT_SUFFIXES = {"display": ".png", "counts": ".png", "celsius": ".tiff"}
_VIDEO_OUTPUT_SUFFIXES = {"display": ".mp4", "counts": ".tiff", "celsius": ".tiff"}


def plan_translations(inputs: Sequence[PathLike], out: PathLike) -> dict[Path, Path]:
    return plan_outputs(inputs, IMAGE_SUFFIXES | VIDEO_SUFFIXES, out)


def translate_files(
    translator: Translator, stems: dict[Path, Path], sensor: str | None = None
) -> Iterator[dict[str, Any]]:
    """Yields `file` with `output`, or with `error`. Replaces only outputs of the same input."""
    translator.get_sensor_label(sensor)
    unit = translator.encoding.unit

    def translate_file(path: Path) -> Path:
        is_video = path.suffix.lower() in VIDEO_SUFFIXES
        suffix = (_VIDEO_OUTPUT_SUFFIXES if is_video else _IMAGE_OUTPUT_SUFFIXES)[unit]
        output_path = stems[path].with_name(stems[path].name + suffix)
        is_model_output = is_generated_video if output_path.suffix == ".mp4" else is_generated
        if output_path.exists() and (output_path == path or not is_model_output(output_path)):
            raise UserError(f"{path} would replace {output_path}. Choose another --out.")
        if is_video:
            return translate_video(translator, path, output_path, sensor)
        return write_thermal(stems[path], translator(read_picture(path), sensor), path)

    metadata = {"unit": unit, "generated": True, "simulated": translator.simulated}
    for path, result in map_catching_errors(translate_file, stems):
        if isinstance(result, UserError):
            yield {"file": os.fspath(path), "error": str(result)}
        else:
            yield {"file": os.fspath(path), "output": os.fspath(result), **metadata}
