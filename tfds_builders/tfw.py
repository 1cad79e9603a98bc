"""TFW: Thermal Faces in the Wild."""

import collections
import posixpath

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import (
    IMAGE_PATTERN,
    Config,
    PublicBuilder,
    Tree,
    read_image_rows,
)
from thermojax.errors import UserError
from thermojax.imaging import tables
from thermojax.records import Face, FaceAnnotation, Record


class Builder(PublicBuilder):
    """TFW: 464x348 thermal frames, indoors and out, with a box and five landmarks on each face."""

    name = "tfw"
    HOMEPAGE = "https://github.com/IS2AI/TFW"
    CITATION = (
        "Kuzdeuov, Aubakirova, Koishigarina and Varol. TFW: annotated thermal faces in the wild "
        "dataset. IEEE Transactions on Information Forensics and Security 17, 2022."
    )
    TERMS = "See its home page for its terms."
    LAYOUT = "TFW/train/indoor/ or indoor_gray/ beside TFW/train/indoor.csv, and outdoor likewise"
    POPULATION = "speakingfaces"
    BUILDER_CONFIGS = (Config("all", description="The thermal frames."),)

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        directory = "(?P<split>train|val|test)/(?P<environment>indoor|outdoor)"
        annotations = collections.defaultdict(list)
        for match, path in tree.match(rf"{directory}\.csv"):
            for line, (image, *cells) in read_image_rows(path):
                key = "/".join([*match.groups(), posixpath.splitext(image)[0]]).casefold()
                annotations[key].append(_parse_annotation(cells, f"{path}, line {line}"))
        entries = dict[str, Entry]()
        for match, path in tree.match(f"{directory}(?:_gray)?/[^/]+{IMAGE_PATTERN}"):
            name = "/".join([*match.groups(), path.stem])
            key = name.casefold()
            # A `_gray` directory has grayscale copies of the same frames, with the same CSV.
            if key in entries and path.parent.name.casefold().endswith("_gray"):
                continue
            # Studio frames are named as in SpeakingFaces; other frames have no subject.
            subject = path.stem.partition("_")[0] if "_" in path.stem else ""
            faces = tuple(Face(subject, thermal=annotation) for annotation in annotations[key])
            labels = Record(name, subjects=(subject,) if subject else (), faces=faces)
            entries[key] = Entry(labels, match["split"].lower(), thermal=path)
        return list(entries.values())


def _parse_annotation(cells: list[str], origin: str) -> FaceAnnotation:
    values = [tables.parse_number(cell) for cell in cells[:14]]
    if len(values) < 14 or None in values:
        raise UserError(
            f"{origin}: expected 14 numbers after the image's name, for a box and five landmarks. "
            "Extract the file again."
        )
    return FaceAnnotation.create(values[:4], values[4:])
