"""IRIS thermal and visible faces (OTCBVS 02)."""

import dataclasses

from thermojax.data.sources.directories import create_labels
from thermojax.data.sources.entries import Entry
from thermojax.data.sources.favtgan_lists import IRIS_LISTS, select_paper_pairs
from thermojax.data.sources.public import IMAGE_PATTERN, Config, PublicBuilder, Tree

_TEST_SUBJECTS = ("meng", "vicky", "vijay")


class Builder(PublicBuilder):
    """IRIS: 320x240 pairs of about 30 people, under expressions and lighting. Not aligned."""

    name = "iris"
    HOMEPAGE = "https://vcipl-okstate.org/pbvs/bench/"
    CITATION = "Abidi. IRIS Thermal/Visible Face Database. IEEE OTCBVS WS Series Bench, set 02."
    TERMS = "It is for research, with acknowledgement."
    LAYOUT = "NAME/Expression/ex1/L-1.bmp beside V-1.bmp, and NAME/Illumination/... likewise"
    BUILDER_CONFIGS = (
        Config("all", description="Expressions and illumination."),
        Config("favtgan", description="846 and 98 pairs, of expressions only."),
    )

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        conditions = r"Expression/ex\d" if config == "favtgan" else "(?:Expression|Illumination)/.+"
        directory = rf"(?P<subject>[^/]+)/(?P<condition>{conditions})/"
        frame_suffix = rf"-(?P<frame>\d+){IMAGE_PATTERN}"
        entries = []
        for entry in tree.list_pairs(f"{directory}V{frame_suffix}", f"{directory}L{frame_suffix}"):
            person = entry.labels.subjects[0].rstrip("0123456789")  # Meng2 is also Meng.
            if config != "favtgan" or person == entry.labels.subjects[0]:
                labels = create_labels(entry.labels.name, person)
                split = "test" if person in _TEST_SUBJECTS else "train"
                entries.append(dataclasses.replace(entry, labels=labels, split=split))
        if config != "favtgan":
            return entries
        return select_paper_pairs(
            tree, entries, IRIS_LISTS, r"[a-z]+-\d+", _format_listed_stem, train=846, test=98
        )


def _format_listed_stem(entry: Entry) -> str:
    """Returns `meng-1203` for `Meng/Expression/ex1/L-1203.bmp`."""
    subject, *_, frame = entry.labels.name.split("/")
    return f"{subject}-{frame}"
