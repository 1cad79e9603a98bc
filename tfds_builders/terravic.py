"""The Terravic Facial IR Database (OTCBVS 04)."""

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import IMAGE_PATTERN, Config, PublicBuilder, Tree


class Builder(PublicBuilder):
    """Terravic: 320x240 thermal video of 20 people, with no visible images and no labels."""

    name = "terravic"
    HOMEPAGE = "https://vcipl-okstate.org/pbvs/bench/"
    CITATION = (
        "Miezianko. Terravic Research Infrared Database. IEEE OTCBVS WS Series Bench, set 04."
    )
    TERMS = "It is for research, with acknowledgement."
    LAYOUT = "face01/0001.jpg"
    BUILDER_CONFIGS = (Config("all", description="Every frame."),)

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        return tree.list_pairs(None, rf"(?P<subject>face\d+)/(?P<frame>\d+){IMAGE_PATTERN}")
