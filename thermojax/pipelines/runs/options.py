"""The settings that training and evaluation read, as typed options."""

import dataclasses
import math

from thermojax.pipelines.settings import Settings


@dataclasses.dataclass(frozen=True)
class DataOptions:
    """The settings under `data`, which docs/training.md documents."""

    source: str
    manual_dir: str
    split_by: str
    test_subjects: str
    allow_misaligned: bool
    size: int
    crop_margin: int


@dataclasses.dataclass(frozen=True)
class TrainOptions:
    """The method-independent settings of a run. Digests and stored files use the flat settings.

    Attributes:
        max_minutes: The training time limit, which is infinite if it is not set.
        report_subjects: The subjects that sample images may show, as `report.subjects` lists them.
    """

    data: DataOptions
    seed: int
    init_from: str
    batch_size: int
    max_minutes: float
    validate_every: int
    uses_perceptual_metrics: bool
    report_subjects: str


def parse_data_options(settings: Settings) -> DataOptions:
    return DataOptions(
        source=settings["data.source"],
        manual_dir=settings["data.manual_dir"],
        split_by=settings["data.split_by"],
        test_subjects=settings["data.test_subjects"],
        allow_misaligned=settings["data.allow_misaligned"],
        size=settings["data.size"],
        crop_margin=settings.get("data.crop_margin", 0),  # Only some translators define it.
    )


def parse_train_options(settings: Settings) -> TrainOptions:
    return TrainOptions(
        data=parse_data_options(settings),
        seed=settings["seed"],
        init_from=settings["init_from"],
        batch_size=settings["train.batch_size"],
        max_minutes=settings["train.max_minutes"] or math.inf,
        validate_every=settings["train.validate_every"],
        uses_perceptual_metrics=settings["eval.perceptual"],
        report_subjects=settings["report.subjects"],
    )
