"""COCO JSON: `images`, `categories`, and `annotations` with boxes as `x y width height`."""

import collections
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thermojax.data.sources.annotations.file_index import FileIndex, list_tokens, parse_split
from thermojax.data.sources.annotations.objects import (
    AnnotatedImage,
    AnnotatedObject,
    AnnotationSet,
    attach_keypoints,
    compute_polygon_bounds,
    describe_omitted_files,
    reject_problems,
)
from thermojax.data.sources.layout import normalize_name
from thermojax.errors import UserError
from thermojax.storage import Path, read_bytes

_FIVE_POINT_PARTS = ["eye", "eye", "nose", "mouth", "mouth"]
_PART_NAMES = ("eye", "nose", "mouth", "ear", "chin", "forehead", "cheek", "canth")


def _read_text(path: Path) -> str:
    content = read_bytes(path)
    return content.decode(json.detect_encoding(content), errors="replace")


def list_coco_files(index: FileIndex) -> list[Path]:
    """Returns the JSON files that have COCO's keys. One with an image's stem is not searched."""
    paths = index.select_files({".json"})
    image_stems = {path.stem for path in index.images} if paths else set()

    def has_coco_keys(path: Path) -> bool:
        text = _read_text(path)
        if not text.strip():
            return "annotations" in f"{path.parent.name}/{path.name}".lower()
        has_objects = '"category_id"' in text or '"categories"' in text
        is_truncated = not text.rstrip().endswith("}")
        return '"images"' in text and '"file_name"' in text and (has_objects or is_truncated)

    return [path for path in paths if path.stem not in image_stems and has_coco_keys(path)]


def _parse_document(path: Path) -> dict[str, list[dict[str, Any]]]:
    try:
        document = json.loads(_read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Export it again.") from None
    if not isinstance(document, dict) or "images" not in document:
        raise UserError(f"{path} is not a COCO file, which has `images` and `annotations`.")
    for key in ("images", "annotations", "categories"):
        items = document.setdefault(key, [])
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise UserError(f"{path}: `{key}` must be a list of objects.")
    return document


def _parse_numbers(values: Any, key: str) -> list[float]:
    try:
        numbers = [float(value) for value in values] if isinstance(values, list) else None
    except (TypeError, ValueError, OverflowError):
        numbers = None
    if numbers is None or not all(map(math.isfinite, numbers)):
        raise UserError(f"`{key}` must hold finite numbers, not {str(values)[:60]}.")
    return numbers


def _get_keypoint_order(names: Any) -> list[int] | None:
    """Returns the indices that order five named keypoints as eyes, nose and mouth corners.

    The result is None if the names imply no order, and empty if they denote other parts.
    """
    if not isinstance(names, list) or len(names) != len(_FIVE_POINT_PARTS):
        return None
    names = [normalize_name(str(name)).replace("lip", "mouth") for name in names]
    parts = [next((part for part in _PART_NAMES if part in name), "") for name in names]
    if not all(parts):
        return None
    if sorted(parts) != sorted(_FIVE_POINT_PARTS):
        return []
    is_right = ["right" in name or "r" in list_tokens(name) for name in names]
    return sorted(range(5), key=lambda i: (_FIVE_POINT_PARTS.index(parts[i]), is_right[i]))


def _parse_object(annotation: Mapping[str, Any], category: Mapping[str, Any]) -> AnnotatedObject:
    polygons = annotation.get("segmentation")
    if annotation.get("bbox") or not (polygons and isinstance(polygons, list)):
        values = _parse_numbers(annotation.get("bbox"), "bbox")
        if len(values) != 4:
            raise UserError(f"`bbox` must be [x, y, width, height], not {values}.")
        x, y, width, height = values
        box = x, y, x + width, y + height
    else:
        values = [value for part in polygons for value in _parse_numbers(part, "segmentation")]
        if not values or len(values) % 2:
            raise UserError("`segmentation` must hold x and y of each vertex.")
        box = compute_polygon_bounds(values)
    is_crowd = annotation.get("iscrowd") in (1, "1")
    annotated = AnnotatedObject(_get_class_name(category), box, is_crowd=is_crowd)
    values = _parse_numbers(annotation.get("keypoints") or [], "keypoints")
    if len(values) % 3:
        raise UserError("`keypoints` must hold x, y and visibility of each point.")
    if not values:
        return annotated
    points = np.reshape(values, (-1, 3))
    order = _get_keypoint_order(category.get("keypoints"))
    if order is not None and len(order) != len(points):
        return annotated._replace(has_unusable_keypoints=True)
    points = points[order] if order else points
    return attach_keypoints(annotated, points[:, :2], points[:, 2] > 0)


def _get_class_name(category: Mapping[str, Any]) -> str:
    return normalize_name(str(category.get("name", category.get("id"))).strip())


def _find_image(index: FileIndex, path: Path, split: str, file_name: Any) -> Path:
    """Returns the image `file_name`, preferring the directory and then the split of `path`."""
    if not isinstance(file_name, str):
        raise UserError("it has no `file_name`.")
    candidates = index.find_images(file_name)
    if split:  # An equally named image of another split is not this image.
        preferred = [p for p in candidates if index.get_split(p) == split]
        candidates = preferred or candidates
    if len(candidates) > 1:
        candidates = [p for p in candidates if p.is_relative_to(path.parent)] or candidates
    if len(candidates) > 1:  # CVAT writes the images of instances_NAME.json to images/NAME.
        subset = normalize_name(path.stem)
        matching = [p for p in candidates if subset.endswith(f"_{normalize_name(p.parent.name)}")]
        candidates = matching or candidates
    if not candidates:
        raise UserError(f"{file_name} is not an image below {index.root}.")
    if len(candidates) > 1:
        raise UserError(
            f"{file_name} may be {candidates[0]} or {candidates[1]}. Add its directory to "
            "`file_name`."
        )
    return candidates[0]


def _group_by_id(items: Sequence[dict[str, Any]], path: Path, key: str) -> dict[str, Any]:
    counts = collections.Counter(str(item.get("id")) for item in items)
    reject_problems(path, [f"{n} `{key}` have the id {i}." for i, n in counts.items() if n > 1])
    return {str(item.get("id")): item for item in items}


def _iterate_images(
    index: FileIndex, path: Path, document: Mapping[str, list[dict[str, Any]]]
) -> Iterator[AnnotatedImage]:
    categories = _group_by_id(document["categories"], path, "categories")
    images = _group_by_id(document["images"], path, "images")
    objects = collections.defaultdict(list)
    problems = []
    for position, annotation in enumerate(document["annotations"]):
        image_id = str(annotation.get("image_id"))
        category_id = str(annotation.get("category_id"))
        try:
            if image_id not in images:
                raise UserError(f"no image has the id {image_id}.")
            if categories and category_id not in categories:
                raise UserError(f"no category has the id {category_id}.")
            category = categories.get(category_id, {"id": category_id})
            objects[image_id].append(_parse_object(annotation, category))
        except UserError as error:
            problems.append(f"annotations[{position}]: {error}")
    split = parse_split(normalize_name(path.stem)) or index.get_split(path)
    for image_id, image in images.items():
        try:
            image_path = _find_image(index, path, split, image.get("file_name"))
            sides = [image.get("width") or 0, image.get("height") or 0]
            width, height = _parse_numbers(sides, "width` and `height")
        except UserError as error:
            problems.append(f"image {image_id}: {error}")
            continue
        size = (width, height) if min(width, height) > 0 else None
        image_split = split or index.get_split(image_path)
        yield AnnotatedImage(image_path, objects[image_id], image_split, size)
    reject_problems(path, problems)


def _list_class_names(categories: Sequence[Mapping[str, Any]]) -> list[str]:
    """Omits the category that Roboflow adds as the parent of all others."""
    parents = {
        str(c.get("supercategory")) for c in categories if c.get("supercategory") != c.get("name")
    }
    return [_get_class_name(c) for c in categories if str(c.get("name")) not in parents]


def _merge_images(first: AnnotatedImage, second: AnnotatedImage, origin: Path) -> AnnotatedImage:
    """Merges two descriptions of an image, such as those in instances and keypoints files."""
    boxes = [sorted((o.class_name, o.box) for o in image.objects) for image in (first, second)]
    if boxes[0] != boxes[1] or len({first.split, second.split} - {""}) > 1:
        raise UserError(
            f"{origin} describes {first.path} again, with other boxes or another split. Remove "
            "one description, or give one JSON file as the source."
        )
    merged = max(first, second, key=lambda image: sum(len(o.keypoints) for o in image.objects))
    return merged._replace(split=first.split or second.split)


def read_coco(index: FileIndex, paths: Sequence[Path]) -> AnnotationSet:
    """Reads the COCO files `paths`. A listed image without annotations is a background."""
    images: dict[Path, AnnotatedImage] = {}
    class_names = []
    unlabelled_files = []
    for path in paths:
        document = _parse_document(path)
        if len(paths) > 1 and not document["annotations"]:
            unlabelled_files.append(path)
            continue
        class_names += _list_class_names(document["categories"])
        for image in _iterate_images(index, path, document):
            earlier = images.get(image.path)
            images[image.path] = _merge_images(earlier, image, path) if earlier else image
    directories = {path.parent for path in images}
    unlisted = [p for p in index.images if p not in images and p.parent in directories]
    warnings = [
        *describe_omitted_files(unlabelled_files, "COCO files that have no annotations"),
        *describe_omitted_files(unlisted, "images that no COCO file lists"),
    ]
    return AnnotationSet(list(images.values()), class_names, warnings=warnings)
