"""Eurecom VIS-TH."""

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.favtgan_lists import EURECOM_ADAS_LISTS, select_paper_pairs
from thermojax.data.sources.public import IMAGE_PATTERN, Config, PublicBuilder, Tree

_TEST_SUBJECTS = ("1", "2", "21", "31", "36")


class Builder(PublicBuilder):
    """Eurecom VIS-TH: 21 pairs of each of 50 people, with 160x120 thermal images. Not aligned."""

    name = "eurecom"
    HOMEPAGE = "https://vis-th.eurecom.fr"
    CITATION = (
        "Mallat and Dugelay. A benchmark database of visible and thermal paired face images "
        "across multiple variations. BIOSIG 2018."
    )
    TERMS = "It needs a signed agreement with Eurecom."
    LAYOUT = "001/TH/TH_001_1_01_NN.tiff beside 001/VIS/VIS_001_1_01_NN.jpg"
    BUILDER_CONFIGS = (
        Config("original", description="Thermal values as they are stored.", measured=True),
        Config("favtgan", description="945 and 105 pairs, each stretched to 8 bits."),
    )

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        name = rf"_(?P<subject>\d+)_(?P<session>\d+)_(?P<image>\d+)_\w+{IMAGE_PATTERN}"
        entries = tree.list_pairs(
            f"VIS{name}",
            f"TH{name}",
            lambda key: "test" if key["subject"] in _TEST_SUBJECTS else "train",
        )
        if config != "favtgan":
            return entries
        return select_paper_pairs(
            tree, entries, EURECOM_ADAS_LISTS, r"1_\w+", _format_listed_stem, train=945, test=105
        )


def _format_listed_stem(entry: Entry) -> str:
    """Returns `1_001_1_01_NN` for `TH_001_1_01_NN.tiff`."""
    assert entry.thermal
    return "1_" + entry.thermal.stem.partition("_")[2]
