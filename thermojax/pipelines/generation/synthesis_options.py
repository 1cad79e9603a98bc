"""The settings of `synthesize`."""

import dataclasses

from thermojax.errors import validate_ranges
from thermojax.pipelines.settings import Settings, get_auxiliary_runs


@dataclasses.dataclass(frozen=True)
class SynthesisOptions:
    """The validated settings. docs/synthesis.md describes their keys.

    Attributes:
        photographs: Path of images to project instead of sampling faces, or empty.
        detector: The face detector that aligns those images, or empty.
        style_count: Thermal images to keep for each attribute.
        max_attempts: Thermal images to generate, at most, for each attribute.
        max_candidates: Faces to try, at most, for each identity.
        runs: The run directory of each `uses.*` key.
    """

    seed: int
    identity_count: int
    photographs: str
    detector: str
    prompts: str
    editing_method: str
    style_count: int
    max_attempts: int
    max_candidates: int
    truncation: float
    runs: dict[str, str]


def parse_options(settings: Settings) -> SynthesisOptions:
    style_count = settings["styles"]
    validate_ranges(
        settings,
        {
            "identities": (1, 10**6),
            "styles": (1, 100),
            "tries": (style_count, 10**4),
            "candidates": (1, 100),
            "truncation": (0, 2),
            "seed": (0, 2**32 - 1),
        },
    )
    return SynthesisOptions(
        seed=settings["seed"],
        identity_count=settings["identities"],
        photographs=settings["photographs"],
        detector=settings["detector"],
        prompts=settings["prompts"],
        editing_method=settings["editing"],
        style_count=style_count,
        max_attempts=settings["tries"],
        max_candidates=settings["candidates"],
        truncation=settings["truncation"],
        runs=get_auxiliary_runs(settings),
    )
