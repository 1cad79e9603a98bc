"""Teledyne FLIR's ADAS street scenes."""

import re

from thermojax import storage
from thermojax.data.sources.directories import create_labels
from thermojax.data.sources.entries import Entry
from thermojax.data.sources.favtgan_lists import EURECOM_ADAS_LISTS, select_paper_pairs
from thermojax.data.sources.public import IMAGE_PATTERN, Config, PublicBuilder, Tree

# Version 1 has no test split, so its validation split is used, as in the favtGAN paper.
_SPLITS = {"train": "train", "val": "test", "video": "val"}


class Builder(PublicBuilder):
    """FLIR ADAS: 640x512 street scenes from a car, with colour images. Not aligned."""

    name = "adas"
    HOMEPAGE = "https://www.flir.com/oem/adas/adas-dataset-form/"
    CITATION = "Teledyne FLIR. Thermal Dataset for Algorithm Training, versions 1.3 and 2."
    TERMS = "It needs registration, under Teledyne FLIR's terms."
    LAYOUT = (
        "v1: train/RGB/FLIR_00001.jpg beside train/thermal_8_bit/FLIR_00001.jpeg\n  "
        "v2: rgb_to_thermal_vid_map.json, video_rgb_test/data/ and video_thermal_test/data/"
    )
    BUILDER_CONFIGS = (
        Config("v1", description="Version 1.3, in 8 bits."),
        Config("v1_counts", description="Version 1.3, in 16-bit counts.", measured=True),
        Config("v2", description="Version 2's video frames, its only pairs, split by video."),
        Config("favtgan", description="842 and 98 pairs of version 1.3, in 8 bits."),
    )

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        if config == "v2":
            return _list_video_pairs(tree)
        part = "(?P<part>train|val|video)"
        name = rf"FLIR_(?:video_)?(?P<frame>\d+){IMAGE_PATTERN}"
        thermal = f"{part}/thermal_{16 if config == 'v1_counts' else 8}_bit/{name}"
        entries = tree.list_pairs(f"{part}/RGB/{name}", thermal, lambda key: _SPLITS[key["part"]])
        if config != "favtgan":
            return entries
        stills = [entry for entry in entries if entry.split != _SPLITS["video"]]
        return select_paper_pairs(
            tree, stills, EURECOM_ADAS_LISTS, r"FLIR_\d+", _format_listed_stem, train=842, test=98
        )


def _format_listed_stem(entry: Entry) -> str:
    _, frame = entry.labels.name.split("/")
    return f"FLIR_{frame:0>5}"


def _list_video_pairs(tree: Tree) -> list[Entry]:
    visible, thermal = (
        {path.name: path for _, path in tree.match(rf"video_{view}_test/data/[^/]+{IMAGE_PATTERN}")}
        for view in ("rgb", "thermal")
    )
    return [
        Entry(
            create_labels(thermal_name.rpartition(".")[0], re.sub("-frame-.*", "", thermal_name)),
            "",
            visible.get(visible_name),
            thermal[thermal_name],
        )
        for _, index in tree.match(r"rgb_to_thermal_vid_map\.json")
        for visible_name, thermal_name in storage.read_json(index).items()
        if thermal_name in thermal
    ]
