"""YOLO labels: a text file for each image, with a row `class x y width height` for each object.

A row may instead hold a polygon, or keypoints after its box. Coordinates are fractions of the
image's width and height.
"""

import collections
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import yaml

from thermojax.data.sources.annotations.file_index import (
    FileIndex,
    merge_split_lists,
    select_single_file,
    split_reference,
)
from thermojax.data.sources.annotations.objects import (
    AnnotatedImage,
    AnnotatedObject,
    AnnotationSet,
    attach_keypoints,
    compute_polygon_bounds,
    describe_omitted_files,
    reject_problems,
)
from thermojax.data.sources.entries import SPLIT_NAMES
from thermojax.data.sources.layout import Layout, list_directory_names, normalize_name
from thermojax.errors import UserError
from thermojax.imaging import tables
from thermojax.storage import Path, get_file_size

CONFIG_SUFFIXES = (".yaml", ".yml")

_CLASS_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
_DETECTION_FILE_COUNT = 50
# Exporters round coordinates, and let objects extend beyond the image's edge.
_MAX_COORDINATE = 1.5
_MIN_POLYGON_VALUES = 6


class _Row(NamedTuple):
    origin: str
    class_index: int
    values: list[float]


class _Config(NamedTuple):
    path: Path | None
    fields: Mapping[str, Any]


def _list_lines(path: Path) -> list[str]:
    return [line.strip() for line in tables.read_text(path).splitlines()]


def _parse_rows(path: Path) -> list[_Row]:
    rows = []
    for line_number, line in enumerate(_list_lines(path), 1):
        # Commas are decimal signs only if another delimiter separates the values.
        delimiter = r"[\s;,]+" if "." in line or not re.search(r"[\s;]", line) else r"[\s;]+"
        cells = [cell for cell in re.split(delimiter, line.partition("#")[0]) if cell]
        if not cells:
            continue
        values = [value for cell in cells if (value := tables.parse_number(cell)) is not None]
        origin = f"{path}, line {line_number}"
        if not 5 <= len(values) == len(cells) or values[0] < 0 or values[0] % 1:
            raise UserError(f"{origin}: expected `class x y width height`, not {line[:60]!r}.")
        if max(map(abs, values[1:5])) > _MAX_COORDINATE:
            raise UserError(
                f"{origin}: coordinates must be fractions of the image's width and height, not "
                f"pixels: {line[:60]!r}."
            )
        rows.append(_Row(origin, int(values[0]), values[1:]))
    return rows


def _list_class_files(index: FileIndex) -> list[Path]:
    return [p for p in index.paths if p.name.lower() in _CLASS_FILES or p.suffix == ".names"]


def _read_configs(paths: Sequence[Path]) -> Iterator[_Config]:
    """Yields the YAML files that declare classes."""
    for path in paths:
        text = tables.read_text(path)
        if not re.search(r"""(?m)(^|[\r{,])\s*["']?names["']?\s*:""", text):
            continue
        try:
            # This loader constructs only strings, so that a class `no` does not become False.
            fields = yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
        if isinstance(fields, dict) and "names" in fields:
            yield _Config(path, fields)


def _has_label_rows(path: Path) -> bool:
    try:
        return bool(_parse_rows(path))
    except UserError:
        return False


def is_yolo(index: FileIndex) -> bool:
    """Returns whether images have text files that hold YOLO rows or that accompany a class list."""

    def is_in_label_directory(path: Path) -> bool:
        return "labels" in list_directory_names(path, index.root)

    text_files = index.select_files({".txt"})
    label_files = [p for paths in index.match_annotation_files(text_files).values() for p in paths]
    if label_files and (_list_class_files(index) or is_in_label_directory(label_files[0])):
        return True
    label_files = label_files or list(filter(is_in_label_directory, text_files))
    non_empty_files = (path for path in label_files if get_file_size(path))
    return any(map(_has_label_rows, itertools.islice(non_empty_files, _DETECTION_FILE_COUNT)))


def _select_config(index: FileIndex, config_path: Path | None) -> _Config:
    paths = [config_path] if config_path else index.select_files(CONFIG_SUFFIXES)
    configs = list(_read_configs(paths))
    if config_path and not configs:
        raise UserError(f"{config_path} has no `names`, so it does not describe a YOLO dataset.")
    if len(configs) > 1:
        raise UserError(
            f"{index.root} has the dataset files {', '.join(str(c.path) for c in configs)}. Give "
            "one of them as the source."
        )
    return configs[0] if configs else _Config(None, {})


def _read_class_names(index: FileIndex, config: _Config) -> dict[int, str]:
    if config.path:
        names = config.fields["names"]
        if isinstance(names, list):
            names = {str(class_index): name for class_index, name in enumerate(names)}
        if not isinstance(names, dict) or not all(
            key.isdecimal() and isinstance(name, str) for key, name in names.items()
        ):
            raise UserError(f"{config.path}: `names` must be a list, or map indices to names.")
        return {int(key): normalize_name(name.strip()) for key, name in names.items()}
    files_by_names = {
        tuple(normalize_name(line) for line in _list_lines(path) if line): path
        for path in _list_class_files(index)
    }
    if len(files_by_names) > 1:
        files = " and ".join(map(str, files_by_names.values()))
        raise UserError(f"{files} list different classes. Make them equal.")
    return dict(enumerate(next(iter(files_by_names), ())))


def _list_split_images(index: FileIndex, reference: str) -> list[Path]:
    """Returns the images of a directory or a list file, given any path that ends in its own."""
    parts = split_reference(reference)
    is_list = reference.lower().endswith(".txt")
    candidates = {
        path: (*list_directory_names(path, index.root), normalize_name(path.name))
        for path in (index.select_files({".txt"}) if is_list else index.images)
    }
    for start in range(max(1, len(parts))):
        prefix = parts[start:]
        if paths := [path for path, names in candidates.items() if names[: len(prefix)] == prefix]:
            return _read_image_list(index, paths[0]) if is_list else paths
    return []


def _read_image_list(index: FileIndex, path: Path) -> list[Path]:
    matches = {line: index.find_images(line) for line in _list_lines(path) if line}
    problems = [f"{line} matches {len(m)} images." for line, m in matches.items() if len(m) != 1]
    reject_problems(path, problems)
    return [images[0] for images in matches.values()]


def _read_splits(index: FileIndex, config: _Config) -> dict[Path, str]:
    """Returns the splits that the YAML file declares, or else Darknet's `train.txt` and others."""
    members: dict[str, list[Path]] = collections.defaultdict(list)
    for key in SPLIT_NAMES.keys() & config.fields.keys():
        references = config.fields[key]
        for reference in references if isinstance(references, list) else [references]:
            if not isinstance(reference, str):
                raise UserError(f"{config.path}: `{key}` must be a path or a list of paths.")
            if reference:
                members[SPLIT_NAMES[key]] += _list_split_images(index, reference)
    for path in () if members else index.select_files({".txt"}):
        if (split := SPLIT_NAMES.get(normalize_name(path.stem))) and not index.list_levels(path):
            members[split] += _read_image_list(index, path)
    return merge_split_lists(members, config.path or index.root)


def _is_plausible_pose(values: Sequence[float]) -> bool:
    """Returns whether the coordinate pairs after the first two could be keypoints in that box."""
    center, size, *points = np.reshape(values, (-1, 2))
    offsets = [(point - center) / size.clip(1e-6) for point in points if (point > 0).all()]
    return not offsets or bool(np.abs(offsets).max() < 0.75)


def _get_keypoint_count(config: _Config, layout: Layout, rows: Sequence[_Row]) -> int:
    """Returns the number of keypoints in a row, or 0 if long rows are polygons."""
    if layout.keypoints is not None:
        return layout.keypoints
    if "kpt_shape" in config.fields:
        match config.fields["kpt_shape"]:
            case [str(count), "2" | "3"] if count.isdecimal():
                return int(count)
        raise UserError(f"{config.path}: `kpt_shape` must be [COUNT, 2] or [COUNT, 3].")
    long_rows = [row for row in rows if len(row.values) >= _MIN_POLYGON_VALUES]
    lengths = {len(row.values) - 4 for row in long_rows}
    if len(lengths) != 1:
        return 0
    length = lengths.pop()
    if length % 3 == 0 and {v for row in long_rows for v in row.values[6::3]} <= {0, 1, 2}:
        return length // 3
    # Four vertices are an oriented box.
    if length > 4 and length % 2 == 0:
        pose_count = sum(_is_plausible_pose(row.values) for row in long_rows)
        if pose_count > 0.8 * len(long_rows):
            raise UserError(
                f"{long_rows[0].origin} may be a polygon, or a box with {length // 2} keypoints. "
                f"Add :keypoints={length // 2} to the source, or :keypoints=0 for polygons."
            )
    return 0


def _create_object(
    row: _Row, class_names: Mapping[int, str], keypoint_count: int
) -> AnnotatedObject:
    if class_names and row.class_index not in class_names:
        raise UserError(
            f"{row.origin}: class {row.class_index} is not among the {len(class_names)} declared "
            "classes, which count from 0."
        )
    class_name = class_names.get(row.class_index, str(row.class_index))
    x, y, width, height, *remainder = row.values
    annotated = AnnotatedObject(
        class_name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    )
    if len(row.values) < _MIN_POLYGON_VALUES:  # A fifth value is a predicted box's confidence.
        return annotated
    if len(remainder) in (2 * keypoint_count, 3 * keypoint_count):
        points = np.reshape(remainder, (keypoint_count, -1))
        # Without a visibility flag, an unlabelled keypoint is (0, 0) or (-1, -1).
        is_labelled = points[:, 2] > 0 if points.shape[1] == 3 else (points > 0).any(axis=1)
        annotated = attach_keypoints(annotated, points[:, :2], is_labelled)
        coordinates = points[is_labelled, :2].ravel().tolist()
    elif keypoint_count or len(row.values) % 2:
        expected = f"a box with {keypoint_count} keypoints" if keypoint_count else "a polygon"
        raise UserError(
            f"{row.origin}: {len(row.values)} coordinates are neither a box nor {expected}. "
            "State the number of keypoints with SOURCE:keypoints=N."
        )
    else:
        annotated = AnnotatedObject(class_name, compute_polygon_bounds(row.values))
        coordinates = row.values
    if max(map(abs, coordinates), default=0) > _MAX_COORDINATE:
        raise UserError(f"{row.origin}: coordinates must be fractions of the image's size.")
    return annotated


def _select_images(
    index: FileIndex, label_files: Mapping[Path, list[Path]], splits: Mapping[Path, str]
) -> tuple[dict[Path, str], list[str]]:
    """Returns the split of each of the dataset's images, and warnings about the other images."""

    def is_in_image_directory(path: Path) -> bool:
        return "images" in list_directory_names(path, index.root)

    requires_image_directory = all(map(is_in_image_directory, label_files))
    declared_splits = {*splits.values()}
    members = {}
    for path in index.images:
        split = index.get_split(path)
        if path in splits:
            members[path] = splits[path]
        elif (is_in_image_directory(path) or not requires_image_directory) and (
            not splits or (split and split not in declared_splits)
        ):
            members[path] = split
    # A split without any label file is unlabelled, and is not a set of backgrounds.
    labelled_splits = {split for path, split in members.items() if path in label_files}
    selected = {path: split for path, split in members.items() if split in labelled_splits}
    unlabelled = [path for path in members if path not in selected]
    unlisted = [path for path in index.images if path not in members]
    return selected, [
        *describe_omitted_files(unlabelled, "images of a split that has no label files"),
        *describe_omitted_files(unlisted, "images outside the dataset's directories and lists"),
    ]


def read_yolo(index: FileIndex, layout: Layout, config_path: Path | None = None) -> AnnotationSet:
    """Reads the labels of every image. An image with an empty or no label file is a background."""
    config = _select_config(index, config_path)
    class_names = _read_class_names(index, config)
    text_files = index.select_files({".txt"})
    label_files = index.match_annotation_files(text_files)
    splits, warnings = _select_images(index, label_files, _read_splits(index, config))
    rows: dict[Path, list[_Row]] = {}
    problems = []
    for path in splits:
        try:
            files = label_files.get(path)
            rows[path] = _parse_rows(select_single_file(path, files)) if files else []
        except UserError as error:
            problems.append(str(error))
    keypoint_count = _get_keypoint_count(config, layout, [*itertools.chain(*rows.values())])
    images = []
    for path, image_rows in rows.items():
        try:
            objects = [_create_object(row, class_names, keypoint_count) for row in image_rows]
            images.append(AnnotatedImage(path, objects, splits[path]))
        except UserError as error:
            problems.append(str(error))
    reject_problems(index.root, problems)
    matched_files = {path for paths in label_files.values() for path in paths}
    unmatched = [p for p in text_files if p not in matched_files and _has_label_rows(p)]
    warnings += describe_omitted_files(unmatched, "label files that have no image")
    return AnnotationSet(images, list(class_names.values()), is_normalized=True, warnings=warnings)
