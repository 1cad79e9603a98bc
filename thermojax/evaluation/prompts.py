"""Evaluates text-conditioned models: CLIP as a zero-shot classifier, and prompted edits."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax

from thermojax.data.frames import Frames
from thermojax.data.sampling.captions import Captioned, list_captions
from thermojax.evaluation.attributes import Attributes
from thermojax.evaluation.generation import draw_grid
from thermojax.evaluation.specs import BaseEvaluator, MetricSpec
from thermojax.imaging.color import RgbImage
from thermojax.runtime.scanning import Arrays, Predict

_FACE_COUNT = 48


@dataclasses.dataclass(frozen=True, kw_only=True)
class ZeroShot(Attributes):
    """Predicts the attribute whose default prompt has the nearest embedding to the face's."""

    captioned: Captioned

    def _create_classifier(self, predict: Predict, classes: Sequence[str]) -> Predict:
        tokens = self.captioned.create_tokenizer(classes)(
            [list_captions(name)[0] for name in classes]
        )
        text_embeddings = predict({"tokens": tokens})["text"]

        def classify_batch(batch: Arrays) -> Arrays:
            outputs = predict(batch)
            return {
                "probabilities": softmax(
                    outputs["scale"][:, None] * outputs["visual"] @ text_embeddings.T, 1
                )
            }

        return classify_batch

    def __call__(
        self, predict: Predict, frames: Frames, baseline: dict[str, np.ndarray] | None = None
    ) -> Iterator[tuple[str, Any]]:
        return super().__call__(self._create_classifier(predict, frames.classes), frames, baseline)

    def draw_sample_grid(self, predict: Predict, frames: Frames) -> RgbImage:
        return super().draw_sample_grid(self._create_classifier(predict, frames.classes), frames)


@dataclasses.dataclass(frozen=True)
class Edits(BaseEvaluator):
    """Evaluates a mapper on newly sampled faces.

    The metrics use the networks of the training loss, so they are not an independent measurement.
    """

    selection_metric: ClassVar[str] = "-edit_loss"
    caption: ClassVar[str] = "Generated faces, and below them the edit for each prompt in turn."
    primary_metrics = (
        MetricSpec("clip_distance", "CLIP distance"),
        MetricSpec("edit_loss", "edit loss"),
    )
    baselines: ClassVar[Mapping[str, str]] = {"unedited": "no edit"}
    editor: Any
    prompts: tuple[str, ...]

    def _sample_edits(self, predict: Predict, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        codes = self.editor.sample(range(2**31, 2**31 + count))
        prompt_indices = (np.full(count, n, np.int32) for n in range(len(self.prompts)))
        return codes, [
            predict({"codes": codes, "prompt": prompt})["codes"] for prompt in prompt_indices
        ]

    def __call__(
        self, predict: Predict, frames: Frames, baseline: dict[str, np.ndarray] | None = None
    ) -> Iterator[tuple[str, Any]]:
        codes, edits = self._sample_edits(predict, _FACE_COUNT)
        edits_by_prefix = {"": edits}
        if baseline is not None:
            edits_by_prefix["baseline/unedited/"] = [codes] * len(edits)
        for prefix, edited_codes in edits_by_prefix.items():
            terms = [
                self.editor.score(codes, x, text)
                for x, text in zip(edited_codes, self.prompts, strict=True)
            ]
            for name in ("clip", "edit_loss") if prefix else ("clip", "identity", "edit_loss"):
                label = name if name == "edit_loss" else f"{name}_distance"
                yield prefix + label, float(np.mean([term[name] for term in terms]))

    def draw_sample_grid(self, predict: Predict, frames: Frames) -> RgbImage:
        codes, edits = self._sample_edits(predict, 8)
        return draw_grid(
            [self.editor.synthesize_images(row_codes) for row_codes in (codes, *edits)]
        )
