"""People who walk towards a rig of two cameras, with their ground-truth temperatures.

Each person is rendered once, facing the rig, and is then placed by perspective in each frame.
Lengths are in meters from the rig's position at head height: x to the right, y down, z ahead.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from thermojax.errors import UserError, format_suggestion
from thermojax.simulation import heads
from thermojax.simulation.anatomy import Expression, Person
from thermojax.simulation.canvas import create_material

AIR_CELSIUS = 22.0
FEVER_CELSIUS = 37.5
HAZARDS = ("cup", "glasses", "drift", "jump", "stall", "crossing")
SPRITE = heads.Camera(312, 900)
SPRITE_DISTANCE_M = 1.5

_FIRST_PERSON_INDEX = 2_000_000  # Keeps walkers disjoint from portraits and groups.
_FAR_M = 3.4
_NEAR_M = 0.55
_CANTHUS_KELVIN = 1.8  # Above `Person.skin_celsius`.


def draw_temperatures(
    febrile: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns core and inner-canthus temperatures in °C, related as in the FDA's study.

    The core temperatures are continuous across the fever threshold.
    """
    healthy = FEVER_CELSIUS - np.abs(random.normal(0.6, 0.3, len(febrile)))
    core = np.where(febrile, FEVER_CELSIUS + np.abs(random.normal(0, 0.8, len(febrile))), healthy)
    return core, core - random.normal(1.3, 0.36, len(febrile))


@dataclasses.dataclass(frozen=True, eq=False)
class Walker:
    """A person who is in the scene from `start` to `end`, in seconds."""

    seed: tuple[int, int]
    core_celsius: float
    skin_celsius: float
    start: float
    end: float
    origin: np.ndarray
    velocity: np.ndarray
    glasses: bool = False
    cup: bool = False
    yaw: float = 0.0

    def get_position(self, time: float) -> np.ndarray:
        phase = 2 * np.pi * 0.9 * (time - self.start) + self.seed[1]
        gait = np.array([0.012 * np.sin(phase), 0.012 * np.sin(2 * phase), 0])
        return self.origin + self.velocity * (time - self.start) + gait

    @functools.cached_property
    def pose(self) -> heads.Pose:
        random = np.random.default_rng([5, *self.seed])
        person = Person.create(self.seed[0], _FIRST_PERSON_INDEX + self.seed[1])
        return heads.Pose(
            dataclasses.replace(person, skin_celsius=self.skin_celsius - _CANTHUS_KELVIN),
            Expression(random.uniform(0, 1) ** 3, 0, random.uniform(0, 0.3)),
            np.array([0, 0, 100 * SPRITE_DISTANCE_M]),
            random.uniform(-1, 1, 3) * (9, 12, 6) + (0, self.yaw, 0),
            self.glasses,
            hat=random.random() < 0.12,
        )

    @functools.cached_property
    def annotation_m(self) -> tuple[np.ndarray, np.ndarray]:
        """The box's two corners and the landmarks, in meters from the center of the head."""
        box, landmarks = map(np.array, self.pose.compute_annotation(SPRITE))
        center = SPRITE.size / 2
        scale = SPRITE_DISTANCE_M / SPRITE.focal_px
        return (box.reshape(2, 2) - center) * scale, (landmarks - center) * scale

    def render(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns a canvas of the head and shoulders, and their mask."""
        canvas = np.tile(create_material(-9, AIR_CELSIUS), (SPRITE.size, SPRITE.size, 1))
        heads.draw_person(
            canvas, SPRITE, self.pose, AIR_CELSIUS, np.random.default_rng([6, *self.seed])
        )
        return canvas, canvas[..., 0] > -0.5

    def get_cup_position(self, time: float) -> np.ndarray:
        """Returns the position of the cup, which oscillates between the chest and the face."""
        lift = 0.5 - 0.5 * np.cos(2 * np.pi * (time - self.start) / 1.7 + self.seed[1])
        return self.get_position(time) + np.array([0.12 - 0.1 * lift, 0.24 - 0.22 * lift, -0.01])


class Walk(NamedTuple):
    """The scene in front of the rig. The camera's hazards have a period of seven seconds."""

    walkers: Sequence[Walker]
    seconds: float
    hazards: Sequence[str] = ()

    def list_present(self, time: float) -> list[Walker]:
        """Returns the walkers in the scene at `time`, by descending distance."""
        present = [walker for walker in self.walkers if walker.start <= time < walker.end]
        return sorted(present, key=lambda walker: -walker.get_position(time)[2])

    def get_sensor_error(self, time: float) -> float:
        drift = 0.03 * time if "drift" in self.hazards else 0.0
        jump = 1.5 * (time // 7 % 2) if "jump" in self.hazards else 0.0
        return 0.8 + abs((drift + 6) % 8 - 4) - 2 + jump

    def is_frozen(self, time: float) -> bool:
        """Returns whether the shutter is closed, which precedes each jump in the readings."""
        pause_seconds = max(
            0.4 if "jump" in self.hazards else 0, 1.2 if "stall" in self.hazards else 0
        )
        return time % 7 >= 7 - pause_seconds


def _draw_arrivals(
    people: int, per_minute: float, random: np.random.Generator
) -> Iterator[tuple[float, float]]:
    """Yields each walker's start time and lateral offset, in groups of one to three abreast."""
    start = 0.5
    remaining_count = people
    while remaining_count:
        size = min(remaining_count, int(random.integers(1, 4)))
        center = random.uniform(-1, 1) * (0.35, 0.15, 0.05)[size - 1]
        for slot in np.arange(size) - (size - 1) / 2:
            yield start + random.uniform(0, 0.25), center + 0.48 * slot
        start += (size + 2) / 2 * 60 / per_minute
        remaining_count -= size


def create_walk(
    people: int, seed: int, per_minute: float = 135, hazards: Sequence[str] = (), rise: float = 0
) -> Walk:
    """Returns `people` walkers at 1 m/s, one in six febrile, all warmed by `rise` kelvin."""
    if unknown := sorted({*hazards} - {*HAZARDS}):
        raise UserError(
            f"There is no hazard {unknown[0]!r}. {format_suggestion(unknown[0], HAZARDS)}"
        )
    random = np.random.default_rng([7, seed])
    walkers = []
    core, skin = draw_temperatures(random.permutation(np.arange(people) % 6 == 0), random)
    for index, (start, offset_m) in enumerate(_draw_arrivals(people, per_minute, random)):
        lateral_velocity = -0.55 * offset_m if "crossing" in hazards else 0.0
        walkers.append(
            Walker(
                (seed, index),
                core[index] + rise,
                skin[index] + rise,
                start,
                start + _FAR_M - _NEAR_M,
                np.array([offset_m, random.normal(0.06, 0.07), _FAR_M]),
                np.array([lateral_velocity, 0, -1]),
                glasses="glasses" in hazards and index % 4 == 1,
                cup="cup" in hazards and index % 4 == 2,
            )
        )
    return Walk(walkers, max(walker.end for walker in walkers) + 0.3, hazards)


def create_standing_walk(
    distance_m: float, offset_m: float, seed: int, seconds: float = 1.5
) -> Walk:
    """Returns one stationary person, determined by `seed`, for calibrating the rig."""
    position = np.array([offset_m, 0, distance_m])
    return Walk([Walker((seed, 999_999), 36.9, 35.6, 0, seconds, position, np.zeros(3))], seconds)
