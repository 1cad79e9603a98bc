"""Listing of a command's input files, and planning of their output paths."""

import collections
import os
import re
from collections.abc import Collection, Iterable, Sequence

from thermojax.errors import UserError, format_item_list
from thermojax.imaging.images import find_files
from thermojax.storage import Path, PathLike, resolve_path

# Annotated outputs and manifests, which are skipped in input directories.
_SKIPPED_NAME = re.compile(r"(\.faces(\.\d{6,})?\.png|manifest\.csv)$", re.IGNORECASE)


def get_annotated_path(stem: Path, frame_index: int | None) -> Path:
    """Returns `STEM.faces.png` for an image, and `STEM.faces.000012.png` for a sequence's frame.

    The index follows `.faces`, so that no image's output can have the name of a frame's.
    """
    index_suffix = "" if frame_index is None else f".{frame_index:06d}"
    return stem.with_name(f"{stem.name}.faces{index_suffix}.png")


def _resolve_inputs(inputs: object) -> list[Path]:
    """Returns the absolute paths of one path or an iterable of paths."""
    paths = []
    items = inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
    for path in items:
        if not isinstance(path, (str, os.PathLike)):
            raise UserError(
                f"inputs must be paths, not {type(path).__name__}. For images in memory, use "
                "load_translator or load_face_model."
            )
        paths.append(resolve_path(path))
    return paths


def list_inputs(
    inputs: Sequence[PathLike], suffixes: Collection[str], out: Path | None = None
) -> dict[Path, tuple[str, ...]]:
    """Returns each file with its subdirectories below its input. Skips the files in `out`."""
    files: dict[Path, tuple[str, ...]] = {}
    for root in _resolve_inputs(inputs):
        if not root.is_dir():
            files[root] = ()
            continue
        paths = find_files(root, suffixes)
        paths = [path for path in paths if not _SKIPPED_NAME.search(path.name)]
        if out and out != root and out.is_relative_to(root):
            paths = [path for path in paths if not path.is_relative_to(out)]
        if not paths:
            raise UserError(f"{root} has no images ({', '.join(sorted(suffixes))}).")
        files |= {path: path.parts[len(root.parts) : -1] for path in paths}
    return files


def plan_outputs(
    inputs: Sequence[PathLike],
    suffixes: Collection[str],
    out: PathLike,
    retained_suffixes: Collection[str] = (),
) -> dict[Path, Path]:
    """Returns each input's output path, without a suffix. Mirrors subdirectories below `out`.

    Args:
        retained_suffixes: An input with one of these retains it if another input has its stem, as
            a video beside its thumbnail does.
    """
    directory = resolve_path(out)
    inputs_by_stem = collections.defaultdict(list)
    files = list_inputs(inputs, suffixes, directory)
    stems = {
        path: directory.joinpath(*subdirectories, path.stem)
        for path, subdirectories in files.items()
    }
    stem_counts = collections.Counter(os.fspath(stem).casefold() for stem in stems.values())
    stems |= {
        path: stem.with_name(path.name)
        for path, stem in stems.items()
        if path.suffix.lower() in retained_suffixes and stem_counts[os.fspath(stem).casefold()] > 1
    }
    for path, stem in stems.items():
        inputs_by_stem[os.fspath(stem).casefold()].append(os.fspath(path))
    if collisions := [" and ".join(paths) for paths in inputs_by_stem.values() if len(paths) > 1]:
        raise UserError(
            format_item_list(
                "These would be written to one file. Rename them, or process them separately:",
                collisions,
            )
        )
    return stems
