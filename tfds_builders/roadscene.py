"""RoadScene."""

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import IMAGE_PATTERN, Config, PublicBuilder, Tree


class Builder(PublicBuilder):
    """RoadScene: 221 aligned street pairs of about 500x330, chosen from FLIR ADAS."""

    name = "roadscene"
    HOMEPAGE = "https://github.com/hanna-xu/RoadScene"
    ARCHIVE = "https://github.com/hanna-xu/RoadScene/archive/refs/heads/master.zip"
    CITATION = (
        "Xu, Ma, Le, Jiang and Guo. FusionDN: a unified densely connected network for image "
        "fusion. AAAI 2020."
    )
    TERMS = "It is for research, with citation."
    LAYOUT = "cropinfrared/FLIR_00006.jpg beside crop_LR_visible/FLIR_00006.jpg"
    BUILDER_CONFIGS = (Config("all", description="Every pair, split by image."),)

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        name = f"(?P<frame>FLIR_[^/]+){IMAGE_PATTERN}"
        return tree.list_pairs(f"crop_LR_visible/{name}", f"cropinfrared/{name}")
