"""One synthetic identity: a face, its edits, and the thermal styles that a classifier accepts."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from thermojax.errors import UserError
from thermojax.imaging.thermal import Encoding
from thermojax.methods.common.editing import parse_prompts
from thermojax.methods.common.trained import build_method_for_task, build_method_from_model
from thermojax.methods.contract import Plain
from thermojax.models.generators.gnr import STYLES
from thermojax.models.weights.store import Model, load_model
from thermojax.pipelines.generation.editing import TextEditor, load_editor
from thermojax.pipelines.generation.generating import FaceGenerator, load_generator
from thermojax.pipelines.generation.synthesis_options import SynthesisOptions
from thermojax.runtime.scanning import Image, resize_to_square
from thermojax.training import sharding

# An identity's styles are sampled around one base style, which encodes its persistent features,
# such as hair and warm regions. The deviation grows with each attempt.
_STYLE_DEVIATION = 0.6
_STYLE_DEVIATION_INCREMENT = 0.03


@dataclasses.dataclass
class AttributeImages:
    """A visible image, its accepted thermal translations, and the number that were attempted."""

    visible: Image
    thermal: list[Image] = dataclasses.field(default_factory=list)
    attempt_count: int = 0


def _load_predictor(
    options: SynthesisOptions, key: str, task: str, input_name: str
) -> tuple[Model, Callable]:
    """Returns the model of the setting `key`, and a predictor that resizes `batch[input_name]`."""
    model = load_model(options.runs[key])
    method = build_method_for_task(model, task, key)
    predict = sharding.create_predictor(
        method,
        model.weights,
        sharding.create_data_mesh(),
        per_device=max(1, 16 // jax.device_count()),
    )
    size = model.settings["data.size"]

    def predict_resized(batch: dict[str, np.ndarray]) -> object:
        resized = np.stack([resize_to_square(image, size) for image in batch[input_name]])
        return predict(batch | {input_name: resized})

    return model, predict_resized


def validate_stage_models(generator: Model, translator: Model, classifier: Model) -> None:
    """Raises `UserError` unless each model's output is a valid input of the next."""
    if (view := generator.settings["data.view"]) != "visible":
        raise UserError(f"The generator of uses.editor has data.view={view}, but must be visible.")
    if (view := classifier.settings["data.view"]) != "thermal":
        raise UserError(f"uses.classifier has data.view={view}, but must be thermal.")
    if translator.encoding.unit != classifier.encoding.unit:
        raise UserError(
            f"uses.translator has the unit {translator.encoding.unit}, but uses.classifier has "
            f"{classifier.encoding.unit}. Train both on data in one unit."
        )
    preprocessor = build_method_from_model(classifier).create_preprocessor(classifier)
    if preprocessor is not Plain().create_preprocessor(classifier):
        raise UserError(
            "uses.classifier preprocesses whole frames, but synthesis generates only face crops. "
            "Use a model that classifies crops directly."
        )


@dataclasses.dataclass(frozen=True)
class Stages:
    """The models of a synthesis. All of them receive faces with the generator's framing.

    Attributes:
        translate: Maps a batch of `visible` images and `style` vectors to thermal images.
        classify: Maps thermal images in `encoding` to the probabilities of `classes`.
        prompts: The editing prompt of each attribute.
    """

    generator: FaceGenerator
    editor: TextEditor
    translate: Callable
    classify: Callable
    classes: list[str]
    encoding: Encoding
    simulated: bool
    prompts: dict[str, str]
    style_count: int
    max_attempts: int

    @classmethod
    def load(cls, options: SynthesisOptions) -> "Stages":
        editor = load_editor(options.runs["uses.editor"], options.editing_method)
        generator = load_generator(editor.editor.generator.run)
        prompts = parse_prompts(options.prompts)
        translator, translate = _load_predictor(options, "uses.translator", "style", "visible")
        classifier, classify = _load_predictor(options, "uses.classifier", "classify", "crop")
        validate_stage_models(generator.model, translator, classifier)
        if unknown := [name for name in prompts if name not in classifier.classes]:
            raise UserError(
                f"uses.classifier has the classes {', '.join(classifier.classes)}, "
                f"but not {unknown[0]}."
            )

        def compute_probabilities(images: np.ndarray) -> np.ndarray:
            crops = classifier.encoding.encode(translator.encoding.decode(images))
            return classify({"crop": crops})["probabilities"]

        return cls(
            generator=generator,
            editor=editor,
            translate=translate,
            classify=compute_probabilities,
            classes=classifier.classes,
            encoding=translator.encoding,
            simulated=generator.model.simulated or translator.simulated,
            prompts=prompts,
            style_count=options.style_count,
            max_attempts=options.max_attempts,
        )

    def _count_next_attempts(self, images: AttributeImages) -> int:
        if len(images.thermal) >= self.style_count:
            return 0
        return min(self.style_count, self.max_attempts - images.attempt_count)

    def synthesize_identity(
        self, codes: np.ndarray, random: np.random.Generator
    ) -> dict[str, AttributeImages]:
        """Returns one face's images by attribute. The key of the unedited face is empty."""
        base_style = random.standard_normal(STYLES, np.float32)
        (face,) = self.generator.predict({"codes": codes})["image"].clip(-1, 1)
        unedited = self.translate({"visible": face[None], "style": base_style[None]})
        edits = {
            name: AttributeImages(self.editor(codes, prompt)[0].clip(-1, 1))
            for name, prompt in self.prompts.items()
        }
        while names := [
            name for name, images in edits.items() for _ in range(self._count_next_attempts(images))
        ]:
            attempt_counts = np.array([edits[name].attempt_count for name in names])
            deviations = _STYLE_DEVIATION + _STYLE_DEVIATION_INCREMENT * attempt_counts
            noise = random.standard_normal((len(names), STYLES), np.float32)
            styles = base_style + deviations.astype(np.float32)[:, None] * noise
            visible = np.stack([edits[name].visible for name in names])
            thermal = self.translate({"visible": visible, "style": styles})
            probabilities = self.classify(thermal)
            for name, image, row in zip(names, thermal, probabilities, strict=True):
                images = edits[name]
                if len(images.thermal) < self.style_count:
                    images.attempt_count += 1
                    if self.classes[row.argmax()] == name:
                        images.thermal.append(image)
        return {"": AttributeImages(face, list(unedited), 1), **edits}
