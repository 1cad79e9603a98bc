"""The phantom: seeded, simulated faces and streets in both spectra, with exact labels.

It lets the demo and the tests run offline; results on it are no evidence about real faces.
Increment `VERSION` with any change to the rendered pixels or labels.
"""

from collections.abc import Callable
from functools import partial

from thermojax.data.sources.directories import create_labels
from thermojax.data.sources.entries import Entry
from thermojax.records import Record
from thermojax.simulation.groups import render_group
from thermojax.simulation.portraits import format_portrait_name, render_portrait
from thermojax.simulation.streets import render_street

VERSION = 1


def list_face_entries(
    people: int = 200, images: int = 6, size: int = 128, seed: int = 0
) -> list[Entry]:
    """Returns `images` portraits of each of `people` subjects, cycling through six attributes."""
    return [
        Entry(
            create_labels(*format_portrait_name(seed, person, image)),
            render=partial(render_portrait, seed, person, image, size),
        )
        for person in range(people)
        for image in range(images)
    ]


def list_scene_entries(count: int = 400, size: int = 128, seed: int = 0) -> list[Entry]:
    return [
        Entry(Record(f"street{index:04}"), render=partial(render_street, seed, index, size))
        for index in range(count)
    ]


def list_group_entries(count: int = 120, size: int = 256, seed: int = 0) -> list[Entry]:
    return [
        Entry(Record(f"group{index:04}"), render=partial(render_group, seed, index, size))
        for index in range(count)
    ]


SETS: dict[str, Callable[[], list[Entry]]] = {
    "phantom": list_face_entries,
    "phantom/scenes": list_scene_entries,
    "phantom/groups": list_group_entries,
}
