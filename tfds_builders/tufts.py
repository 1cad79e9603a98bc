"""The Tufts Face Database."""

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import IMAGE_PATTERN, Config, PublicBuilder, Tree


class Builder(PublicBuilder):
    """Tufts: thermal and visible faces of about 110 people, in five expressions and nine poses."""

    name = "tufts"
    HOMEPAGE = "https://tdface.ece.tufts.edu"
    CITATION = (
        "Panetta et al. A comprehensive database for benchmarking imaging systems. IEEE "
        "Transactions on Pattern Analysis and Machine Intelligence 42, 2020."
    )
    TERMS = "It needs your own agreement, and must not be copied."
    LAYOUT = (
        "TD_IR_E_Set1/1/TD_IR_E_1.jpg beside .../1/TD_RGB_E_1.jpg\n  "
        "cropped: thermal-face-128x128/1-TD-E-1.jpg beside RGB-faces-128x128/1-TD-E-1.jpg"
    )
    BUILDER_CONFIGS = (
        Config("original", description="Pairs of expressions, and thermal poses. Not aligned."),
        Config("cropped", description="Pairs of faces at 128 px."),
    )

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        if config == "cropped":
            name = rf"(?P<subject>\d+)-TD-(?P<image>[AE]-\d+){IMAGE_PATTERN}"
            return tree.list_pairs(f"RGB-faces-128x128/{name}", f"thermal-face-128x128/{name}")
        subject = r"(?P<subject>\d+)"
        image = rf"(?P<image>[AE]_\d+){IMAGE_PATTERN}"
        return tree.list_pairs(f"{subject}/TD_RGB_{image}", f"{subject}/TD_IR_{image}")
