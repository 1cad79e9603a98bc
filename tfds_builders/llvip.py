"""LLVIP."""

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import IMAGE_PATTERN, Config, PublicBuilder, Tree


class Builder(PublicBuilder):
    """LLVIP: 15,488 aligned 1280x1024 pairs of streets at night."""

    name = "llvip"
    HOMEPAGE = "https://bupt-ai-cz.github.io/LLVIP/"
    CITATION = (
        "Jia, Zhu, Li, Tang and Zhou. LLVIP: a visible-infrared paired dataset for low-light "
        "vision. ICCV Workshops 2021."
    )
    TERMS = "It is for non-commercial use, with citation."
    LAYOUT = "LLVIP/infrared/train/010001.jpg beside LLVIP/visible/train/010001.jpg, and test/"
    BUILDER_CONFIGS = (Config("all", description="Every pair."),)

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        name = rf"(?P<split>train|test)/(?P<frame>\d+){IMAGE_PATTERN}"
        return tree.list_pairs(f"visible/{name}", f"infrared/{name}")
