"""Pascal VOC: an XML file for each image, and optional split lists in `ImageSets/Main`."""

import collections
from xml.etree import ElementTree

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
    describe_omitted_files,
    reject_problems,
)
from thermojax.data.sources.entries import SPLIT_NAMES
from thermojax.data.sources.layout import list_directory_names, normalize_name
from thermojax.errors import UserError
from thermojax.imaging import tables
from thermojax.storage import Path

_BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")
_DETECTION_FILE_COUNT = 50


def _has_voc_tags(path: Path) -> bool:
    try:
        text = tables.read_text(path)
    except UserError:
        return False
    return "<annotation" in text and ("<bndbox" in text or "<filename" in text)


def is_voc(index: FileIndex) -> bool:
    return any(map(_has_voc_tags, index.select_files({".xml"})[:_DETECTION_FILE_COUNT]))


def _parse_document(path: Path) -> ElementTree.Element:
    text = tables.read_text(path).lstrip()
    if "<!ENTITY" in text:  # Entities can expand without bound, or refer to other files.
        raise UserError(f"{path} declares XML entities, which Pascal VOC does not use.")
    try:
        return ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError) as error:
        raise UserError(f"{path} is not valid XML: {error}.") from None


def _parse_object(element: ElementTree.Element, path: Path) -> AnnotatedObject:
    name = normalize_name(element.findtext("name", "").strip())
    cells = [element.findtext(f"bndbox/{tag}", "").strip() for tag in _BOX_TAGS]
    values = [value for cell in cells if (value := tables.parse_number(cell)) is not None]
    if not name or len(values) < len(cells):
        raise UserError(
            f"{path}: an <object> requires a <name> and a <bndbox> with the numbers "
            f"{', '.join(_BOX_TAGS)}, but has {name!r} and {cells}."
        )
    x0, y0, x1, y1 = values
    return AnnotatedObject(name, (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)))


def _parse_image(image: Path, document: ElementTree.Element, path: Path) -> AnnotatedImage:
    width, height = (
        tables.parse_number(document.findtext(f"size/{tag}", "")) or 0
        for tag in ("width", "height")
    )
    objects = [_parse_object(element, path) for element in document.findall("object")]
    return AnnotatedImage(image, objects, size=(width, height) if min(width, height) > 0 else None)


def _read_splits(index: FileIndex, images: list[Path]) -> tuple[dict[Path, str], list[str]]:
    """Returns the splits in `ImageSets/Main`, and warnings about names that match no image."""
    images_by_name = collections.defaultdict(list)
    for image in images:
        parts = (*list_directory_names(image, index.root), normalize_name(image.stem))
        for start in range(len(parts)):
            images_by_name[parts[start:]].append(image)
            images_by_name[*parts[start:-1], normalize_name(image.name)].append(image)
    members: dict[str, set[Path]] = collections.defaultdict(set)
    warnings = []
    for path in index.select_files({".txt"}):
        directories = list_directory_names(path, index.root)
        split = (SPLIT_NAMES | {"trainval": "trainval"}).get(normalize_name(path.stem))
        if not split or directories[-2:] != ["imagesets", "main"]:
            continue
        dataset_directory = path.parent.parent.parent
        unknown_names = []
        for name in filter(None, map(str.strip, tables.read_text(path).splitlines())):
            candidates = images_by_name.get(split_reference(name), [])
            matches = [image for image in candidates if image.is_relative_to(dataset_directory)]
            members[split].update(matches)
            unknown_names += [] if matches else [name]
        if unknown_names:
            warnings.append(
                f"{path} has {len(unknown_names)} names without an annotated image, such as "
                f"{unknown_names[0]}."
            )
    members["train"] |= members.pop("trainval", set()) - members["val"]
    return merge_split_lists(members, f"ImageSets/Main of {index.root}"), warnings


def read_voc(index: FileIndex) -> AnnotationSet:
    """Reads each XML file. Its image has the same stem, or else the name in its `<filename>`."""
    xml_files = index.select_files({".xml"})
    matches = index.match_annotation_files(xml_files)
    matched_files = {path for paths in matches.values() for path in paths}
    problems = []
    unmatched_files = []
    for path in xml_files:
        if path in matched_files or not _has_voc_tags(path):
            continue
        try:
            candidates = index.find_images(_parse_document(path).findtext("filename", "").strip())
        except UserError as error:
            problems.append(str(error))
            continue
        if len(candidates) == 1 and candidates[0] not in matches:
            matches[candidates[0]] = [path]
        else:
            unmatched_files.append(path)
    splits, warnings = _read_splits(index, list(matches))
    images = []
    for image, paths in matches.items():
        try:
            path = select_single_file(image, paths)
            document = _parse_document(path)
            if document.tag != "annotation":
                raise UserError(f"{path} has the root <{document.tag}>, not <annotation>.")
            split = splits.get(image) or index.get_split(image) or index.get_split(path)
            images.append(_parse_image(image, document, path)._replace(split=split))
        except UserError as error:
            problems.append(str(error))
    reject_problems(index.root, problems)
    directories = {path.parent for path in matches}
    unannotated = [p for p in index.images if p not in matches and p.parent in directories]
    unlisted = [image.path for image in images if splits and not image.split]
    warnings += describe_omitted_files(unannotated, "images that have no XML file")
    warnings += describe_omitted_files(unmatched_files, "XML files that have no image")
    warnings += describe_omitted_files(unlisted, "images that ImageSets/Main does not list")
    return AnnotationSet([i for i in images if i.split or not splits], warnings=warnings)
