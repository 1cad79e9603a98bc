"""Screens simulated people in queues, crossings and occlusions, with faults of the equipment.

    python benchmarks/screening_safety.py MODELS [--people 2000] [--seed 1000]

MODELS is the directory that `thermojax screen --demo` makes. Each scene has 10 people and a new
screener. A fever is a skin temperature 0.5 K or more over the threshold. The screener's limits
were chosen on the scenes of seeds below 1000.
"""

import argparse
import collections
import dataclasses
import itertools
import json
import tempfile
from typing import NamedTuple

import numpy as np

from thermojax.evaluation.screening import list_faces, match_event_to_subject
from thermojax.pipelines.screening.demo import calibrate_phantom
from thermojax.screening.screener import Screener
from thermojax.simulation import walks
from thermojax.simulation.rig import FRAMES_PER_SECOND, PhantomRig

RIG = PhantomRig(paired=False)
PEOPLE_PER_SCENE = 10
FEVER_MARGIN_KELVIN = 0.5


@dataclasses.dataclass(frozen=True, eq=False)
class PathWalker(walks.Walker):
    """`path` has rows of time, offset and distance."""

    path: tuple = ()

    def get_position(self, time):
        times, offsets, distances = np.array(self.path).T
        point = [np.interp(time, times, offsets), 0, np.interp(time, times, distances)]
        return super().get_position(time) + point


class Scene(NamedTuple):
    """Attributes:
    dropouts: The start and end of each interval without frames.
    blackbody_fault: Its start and end, its size in kelvin, and the seconds that it takes to grow.
    """

    walk: walks.Walk
    dropouts: tuple = ()
    blackbody_fault: tuple = (0, 0, 0, 1)


def draw_queue(random):
    """Each person appears on the spot where the previous one vanished 0 to 2 s earlier."""
    time = 0.5
    while True:
        end = time + random.uniform(0.8, 2)
        yield (time, 0, 1.5), (end, 0, 1.5)
        time = end + random.choice([0, random.uniform(0.3, 2)], p=[0.1, 0.9])


def draw_file(random):
    """Each waits behind the previous one, steps up, and leaves to one side."""
    time = 1.5
    while True:
        leave = time + random.uniform(0.7, 1.5)
        side = random.choice([-0.7, 0.7])
        offset = random.uniform(-0.08, 0.08)
        yield (
            *((time - 1.4, offset, 2.0), (time - 0.6, offset, 2.0), (time, 0, 1.4)),
            *((leave, 0, 1.4), (leave + 0.8, side, 1.3)),
        )
        time = leave + 0.9


def draw_crossing(random):
    """Two people cross the view in opposite directions, one before the other."""
    for time in itertools.count(0.5, 2.8):
        for side, distance in zip(random.permutation([-1, 1]), (1.5, 1.8), strict=True):
            start = time + random.uniform(0, 0.4)
            yield (start, 0.45 * side, distance + 0.3), (start + 2.4, -0.45 * side, distance)


def draw_occlusion(random):
    """One person stands while another passes before them."""
    for time in itertools.count(0.5, 3.2):
        side = random.choice([-1, 1])
        start = time + random.uniform(0, 1)
        yield (time, 0, 1.9), (time + 2.8, 0, 1.9)
        yield (start, 0.4 * side, 1.3), (start + 1.8, -0.4 * side, 1.3)


LAYOUTS = (draw_queue, draw_file, draw_crossing, draw_occlusion)


def draw_scene(seed, threshold_celsius, people=PEOPLE_PER_SCENE):
    """A third of the people have a fever, mostly just over its limit."""
    random = np.random.default_rng([9, seed])
    walkers = []
    for index, path in enumerate(itertools.islice(LAYOUTS[seed % len(LAYOUTS)](random), people)):
        skin = random.normal(35.6, 0.4)
        if random.random() < 1 / 3:
            skin = threshold_celsius + FEVER_MARGIN_KELVIN + random.exponential(0.7)
        origin = np.array([0, random.normal(0.04, 0.04), 0])
        walkers.append(
            PathWalker(
                *((seed, index), skin + 1.3, skin, path[0][0], path[-1][0], origin, np.zeros(3)),
                glasses=random.random() < 0.05,
                path=path,
            )
        )
    seconds = max(walker.end for walker in walkers) + 0.3
    hazards = [name for name in ("drift", "jump", "stall") if random.random() < 0.25]
    dropouts = [(start, start + random.uniform(0.3, 4)) for start in random.uniform(1, seconds, 2)]
    start = random.uniform(1, seconds)
    kelvin = random.choice([-1, 1, 1]) * random.uniform(0.3, 3) * (random.random() < 0.5)
    fault = start, start + random.uniform(2, 20), kelvin, random.choice([0.01, 2, 10])
    return Scene(walks.Walk(walkers, seconds, hazards), dropouts, fault)


def film_scene(scene):
    x0, y0, x1, y1 = np.rint(RIG.room.blackbody.box).astype(int)
    start, end, kelvin, ramp_seconds = scene.blackbody_fault
    for time, thermal, _ in RIG.film_walk(scene.walk).pairs:
        # A stalled camera repeats the previous frame, which already has the fault.
        if start <= time < end and not scene.walk.is_frozen(time):
            thermal.values[y0:y1, x0:x1] += kelvin * min(1, (time - start) / ramp_seconds)
        if not any(first <= time < last for first, last in scene.dropouts):
            yield time, thermal


def screen_scene(screener, scene):
    """Returns the counts for one scene."""
    walk = scene.walk
    events = []
    counts = collections.Counter()
    visible_frames = collections.Counter()
    displayed_normal = set()
    previous_time = 0
    for time, thermal in film_scene(scene):
        if time - previous_time > 3:  # As the server does after three silent seconds.
            events += screener.finish()
        previous_time = time
        events += screener(time, thermal)
        if not walk.is_frozen(time):
            visible_frames.update(
                w for w, _, hidden in list_faces(walk, RIG, time) if hidden < 1e-6
            )
        for face in screener.in_view():
            if face["decision"] == "normal":
                displayed_normal.add(match_event_to_subject(face | {"time": time}, walk, RIG))
    decisions = collections.defaultdict(list)
    for event in events + screener.finish():
        decisions[match_event_to_subject(event, walk, RIG)].append(event["decision"])
    fever_celsius = screener.calibration.readings.threshold_celsius + FEVER_MARGIN_KELVIN
    for walker in walk.walkers:
        own = decisions[walker]
        is_febrile = bool(walker.skin_celsius >= fever_celsius)
        is_visible = visible_frames[walker] >= FRAMES_PER_SECOND
        counts += {
            "people": 1,
            "febrile": is_febrile,
            "febrile_logged_normal": is_febrile and "normal" in own,
            "febrile_displayed_normal": is_febrile and walker in displayed_normal,
            "febrile_logged_elevated": is_febrile and "elevated" in own,
            "visible_for_a_second": is_visible,
            "visible_with_event": is_visible and bool(own),
            "with_event": bool(own),
            "with_reading": bool({"normal", "elevated"} & set(own)),
            "with_duplicate": len(own) > 1,
            "events": len(own),
        }
    return counts + collections.Counter(events_of_nobody=len(decisions[None]))


def main(models, people, first_seed):
    calibration, _ = calibrate_phantom(RIG, models)
    totals = collections.Counter(febrile_logged_normal=0, febrile_displayed_normal=0)
    with tempfile.TemporaryDirectory() as directory:
        calibration.save(f"{directory}/rig.json")
        for seed in range(first_seed, first_seed + people // PEOPLE_PER_SCENE):
            scene = draw_scene(seed, calibration.readings.threshold_celsius)
            counts = screen_scene(Screener(models, f"{directory}/rig.json", RIG.camera), scene)
            print(json.dumps({"seed": seed, **counts}), flush=True)
            totals.update(counts)
    rates = {
        "event_rate": totals["visible_with_event"] / totals["visible_for_a_second"],
        "duplicate_rate": totals["with_duplicate"] / totals["with_event"],
    }
    print(json.dumps(dict(totals) | rates))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models")
    parser.add_argument("--people", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1000)
    flags = parser.parse_args()
    main(flags.models, flags.people, flags.seed)
