"""The index of which person appears in which image."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from thermojax.data.alignment import sample_evenly
from thermojax.data.frames import Views
from thermojax.data.references import RecordReference


class Sighting(NamedTuple):
    """One person in one frame of `Views`. A `camera` is a thermal sensor, or `visible`."""

    person: int
    subject: str
    view: str
    frame: int
    camera: str


def group_by_person(
    references: Sequence[RecordReference],
) -> dict[tuple[str, str], list[RecordReference]]:
    people = collections.defaultdict(list)
    for reference in references:
        for subject in reference.item.subjects:
            people[reference.get_person(subject)].append(reference)
    return people


def sample_people(
    references: Sequence[RecordReference], max_people: int, max_images_per_person: int
) -> list[RecordReference]:
    """Returns evenly spaced records of evenly spaced people."""
    selected_people = sample_evenly(list(group_by_person(references).values()), max_people)
    return list(
        dict.fromkeys(
            reference
            for person_references in selected_people
            for reference in sample_evenly(person_references, max_images_per_person)
        )
    )


def list_sightings(views: Views) -> list[Sighting]:
    person_indices = {
        person: label for label, person in enumerate(group_by_person(views.references))
    }
    return [
        Sighting(
            person_indices[reference.get_person(subject)],
            subject,
            view,
            index,
            reference.sensor if view == "thermal" else view,
        )
        for view, frames in views.frames.items()
        for index, reference in enumerate(frames.references)
        for subject in reference.item.subjects
    ]
