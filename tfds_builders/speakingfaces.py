"""SpeakingFaces."""

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import IMAGE_PATTERN, Config, PublicBuilder, Tree

_THERMAL = 1
_ALIGNED_VISIBLE = 3


class Builder(PublicBuilder):
    """SpeakingFaces: aligned 464x348 video of 142 people, silent and speaking, in false colour."""

    name = "speakingfaces"
    HOMEPAGE = "https://github.com/IS2AI/SpeakingFaces"
    CITATION = (
        "Abdrakhmanova et al. SpeakingFaces: a large-scale multimodal dataset of voice commands "
        "with visual and thermal video streams. Sensors 21, 2021."
    )
    TERMS = "Its licence is CC BY 4.0."
    LAYOUT = "sub_1_io/trial_1/thr_image/1_1_1_1_1_1.png beside rgb_image_aligned/1_1_1_1_1_3.png"
    POPULATION = "speakingfaces"
    BUILDER_CONFIGS = (
        Config("sampled", description="Frames 1, 101, 201 and so on of each recording."),
        Config("all", description="Every frame of the subjects that are present."),
    )

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        frame = r"\d+" if config == "all" else r"(?:\d*0)?1"
        name = rf"(?P<subject>\d+)_(?P<session>\d+)_(?P<image>(?:1_\d+|2_\d+_\d+)_{frame})"
        return tree.list_pairs(
            f"rgb_image[^/]*/{name}_{_ALIGNED_VISIBLE}{IMAGE_PATTERN}",
            f"thr_image[^/]*/{name}_{_THERMAL}{IMAGE_PATTERN}",
            lambda key: _get_published_split(int(key["subject"])),
        )


def _get_published_split(subject: int) -> str:
    """Returns the split in `metadata/subjects.csv` of the dataset's repository."""
    return "train" if subject <= 100 else "val" if subject <= 120 else "test"
