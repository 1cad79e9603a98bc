"""The detection of annotation formats, and the conversion of their objects to entries."""

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

from thermojax.data.coordinates import ImageAnnotations
from thermojax.data.sources.annotations import coco, voc, yolo
from thermojax.data.sources.annotations.classes import select_face_classes
from thermojax.data.sources.annotations.file_index import FileIndex
from thermojax.data.sources.annotations.objects import (
    AnnotatedImage,
    AnnotatedObject,
    AnnotationSet,
    Keypoints,
)
from thermojax.data.sources.directories import Location, create_entry, validate_levels
from thermojax.data.sources.entries import (
    AUGMENTATION_SUFFIX,
    SPLITS,
    VIEWS,
    Entry,
    LayoutSummary,
    validate_record_count,
)
from thermojax.data.sources.layout import (
    ANNOTATION_FORMATS,
    Layout,
    list_directory_names,
    list_files,
    normalize_name,
)
from thermojax.errors import UserError
from thermojax.imaging.landmarks import get_scheme
from thermojax.records import FaceAnnotation
from thermojax.storage import Path

ANNOTATION_FILE_SUFFIXES = (".json", *yolo.CONFIG_SUFFIXES)

_ROBOFLOW_STEM = re.compile(r"(.+)\.rf\.[0-9a-z]+")


def detect_formats(index: FileIndex) -> list[str]:
    """Returns the annotation formats that the files are in."""
    is_present = yolo.is_yolo(index), bool(coco.list_coco_files(index)), voc.is_voc(index)
    return [name for name, found in zip(ANNOTATION_FORMATS, is_present, strict=True) if found]


def list_annotated_directory(
    index: FileIndex, format_name: str, layout: Layout
) -> tuple[list[Entry], LayoutSummary]:
    if format_name == "yolo":
        annotation_set = yolo.read_yolo(index, layout)
    elif format_name == "coco":
        annotation_set = coco.read_coco(index, coco.list_coco_files(index))
    else:
        annotation_set = voc.read_voc(index)
    return _create_entries(index, annotation_set, format_name, layout, index.root)


def list_annotation_file(path: Path, layout: Layout) -> tuple[list[Entry], LayoutSummary]:
    """Lists a COCO JSON file or a YOLO dataset's YAML file."""
    root = path.parent
    if normalize_name(root.name) in ("annotations", "annotation", "labels"):
        root = root.parent
    index = FileIndex(root, list_files(root))
    if path.suffix.lower() == ".json":
        return _create_entries(index, coco.read_coco(index, [path]), "coco", layout, path)
    return _create_entries(index, yolo.read_yolo(index, layout, path), "yolo", layout, path)


def _is_mirrored(keypoints: Keypoints) -> bool:
    """Returns whether the first of five keypoints is the eye on the right of an upright face."""
    (first_x, first_y), (second_x, second_y), _, *mouth = keypoints
    down_x, down_y = np.mean(mouth, axis=0) - np.mean(keypoints[:2], axis=0)
    return bool((second_x - first_x) * down_y < (second_y - first_y) * down_x)


def _get_landmark_order(objects: Sequence[AnnotatedObject], origin: Path) -> Sequence[int]:
    """Returns the permutation of the keypoints that puts the eye on the image's left first."""
    keypoints = [annotated.keypoints for annotated in objects if annotated.keypoints]
    counts = sorted({len(points) for points in keypoints})
    if len(counts) > 1:
        raise UserError(f"{origin} has faces with {counts} keypoints; use one scheme.")
    if counts == [5] and 2 * sum(map(_is_mirrored, keypoints)) > len(keypoints):
        return get_scheme(5).flip or ()
    return range(max(counts, default=0))


def _get_omission_reason(annotated: AnnotatedObject, attributes: Mapping[str, str]) -> str:
    """Returns why an object is not a face, or an empty string."""
    x0, y0, x1, y1 = annotated.box
    if annotated.class_name not in attributes:
        return annotated.class_name
    if annotated.is_crowd:
        return f"{annotated.class_name} (iscrowd)"
    return "" if x0 < x1 and y0 < y1 else f"{annotated.class_name} (no area)"


def _locate_images(
    index: FileIndex, images: Sequence[AnnotatedImage], layout: Layout
) -> dict[Path, Location]:
    root_views = [n for n in map(normalize_name, index.root.parts[-2:]) if n in VIEWS]
    default_view = layout.view or (root_views[-1] if root_views else "thermal")
    locations = {}
    for image in images:
        names = index.list_levels(image.path)
        view = next((name for name in names if name in VIEWS), default_view)
        levels = [name for name in names if name not in (*VIEWS, *SPLITS)]
        locations[image.path] = Location(view, image.split, levels)
    if layout.subject_level or layout.session_level or layout.requires_subjects:
        return locations
    # Directories that contain every image, or every image of their split, are not subjects.
    distinct_locations = {(at.split, tuple(at.levels)) for at in locations.values()}
    is_one_per_split = len(distinct_locations) == len({split for split, _ in distinct_locations})
    level_sets = [{*levels} for _, levels in distinct_locations]
    shared = set.union(*level_sets) if is_one_per_split else set.intersection(*level_sets)
    return {
        path: location._replace(levels=[name for name in location.levels if name not in shared])
        for path, location in locations.items()
    }


def _create_entries(
    index: FileIndex, annotation_set: AnnotationSet, format_name: str, layout: Layout, origin: Path
) -> tuple[list[Entry], LayoutSummary]:
    images = annotation_set.images
    if not images:
        raise UserError(
            f"{origin} has no image with {format_name} annotations. The source must be the "
            "directory that contains both the images and their annotation files. To read only "
            "the images, add :format=images to it."
        )
    validate_record_count(len(images), origin)
    objects = [annotated for image in images for annotated in image.objects]
    box_counts = collections.Counter(annotated.class_name for annotated in objects)
    attributes = select_face_classes(annotation_set.class_names, box_counts, layout.classes, origin)
    faces = [annotated for annotated in objects if not _get_omission_reason(annotated, attributes)]
    landmark_order = _get_landmark_order(faces, origin)

    def convert_object(annotated: AnnotatedObject) -> tuple[str, FaceAnnotation]:
        points = annotated.keypoints and tuple(annotated.keypoints[i] for i in landmark_order)
        return attributes[annotated.class_name], FaceAnnotation(annotated.box, points)

    locations = _locate_images(index, images, layout)
    validate_levels(origin, locations, layout)
    images_by_key: dict[tuple[str, ...], dict[str, AnnotatedImage]] = collections.defaultdict(dict)
    for image in images:
        view, split, levels = locations[image.path]
        views = images_by_key[split, *levels, normalize_name(image.path.stem)]
        if (other := views.setdefault(view, image)) is not image:
            raise UserError(f"{other.path} and {image.path} have the same stem. Keep only one.")
    entries = []
    for (*_, stem), views in images_by_key.items():
        files = {view: image.path for view, image in views.items()}
        path = next(iter(files.values()))
        entry = create_entry(path, locations[path], stem, files, layout)
        annotations = tuple(
            ImageAnnotations(
                view,
                tuple(
                    convert_object(annotated)
                    for annotated in dict.fromkeys(image.objects)
                    if not _get_omission_reason(annotated, attributes)
                ),
                image.size,
                annotation_set.is_normalized,
            )
            for view, image in views.items()
        )
        original = _ROBOFLOW_STEM.fullmatch(stem)
        sequence = original[1] + AUGMENTATION_SUFFIX if original else ""
        entries.append(dataclasses.replace(entry, annotations=annotations, sequence=sequence))
    warnings = list(annotation_set.warnings)
    if unusable_count := sum(face.has_unusable_keypoints for face in faces):
        warnings.append(
            f"{unusable_count} faces have no landmarks, because some of their keypoints are "
            "unlabelled, or their five keypoints are not eyes, nose and mouth corners."
        )
    reasons = (_get_omission_reason(annotated, attributes) for annotated in objects)
    return entries, LayoutSummary(
        format_name,
        classes=collections.Counter(face.class_name for face in faces),
        ignored_boxes=collections.Counter(filter(None, reasons)),
        warnings=warnings,
    )


def is_paired_directory(index: FileIndex) -> bool:
    """Returns whether the images are directly in `visible/` and `thermal/`, not in `images/`."""
    names = {name for path in index.images for name in list_directory_names(path, index.root)}
    return names >= {*VIEWS} and names.isdisjoint(("images", "jpegimages"))
