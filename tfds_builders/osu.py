"""OSU Color-Thermal (OTCBVS 03)."""

from thermojax.data.sources.directories import create_labels
from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import IMAGE_PATTERN, Config, PublicBuilder, Tree
from thermojax.errors import UserError


class Builder(PublicBuilder):
    """OSU Color-Thermal: six 320x240 videos of pedestrians on a campus, split by video."""

    name = "osu"
    HOMEPAGE = "https://vcipl-okstate.org/pbvs/bench/"
    CITATION = (
        "Davis and Sharma. Background-subtraction using contour-based fusion of thermal and "
        "visible imagery. Computer Vision and Image Understanding 106, 2007."
    )
    TERMS = "It is for research, with acknowledgement."
    LAYOUT = "1a/img_00001.bmp (thermal) beside 1b/ (colour), and so on to 6a/ and 6b/"
    BUILDER_CONFIGS = (
        Config("all", description="All six videos."),
        Config("favtgan", description="The first video: 843 frames, then 211 for testing."),
    )

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        entries = []
        for video in "1" if config == "favtgan" else "123456":
            thermal, visible = (
                [path for _, path in tree.match(f"{video}{side}/[^/]+{IMAGE_PATTERN}")]
                for side in "ab"
            )
            if len(thermal) != len(visible):
                raise UserError(
                    f"OSU's frames are paired in order, but {video}a/ has {len(thermal)} and "
                    f"{video}b/ has {len(visible)}. Extract both again."
                )
            for frame, views in enumerate(zip(visible, thermal, strict=True)):
                if config == "favtgan":
                    split = "train" if frame < round(len(thermal) * 843 / 1054) else "test"
                    entries.append(Entry(create_labels(f"{video}/{frame}"), split, *views))
                else:
                    entries.append(
                        Entry(create_labels(f"{video}/{frame}", f"video{video}"), "", *views)
                    )
        return entries
