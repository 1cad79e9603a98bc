"""Editing faces by text, with any of StyleCLIP's three methods."""

import dataclasses
import functools
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from thermojax import storage
from thermojax.errors import UserError, validate_choice, validate_ranges
from thermojax.methods.common.editing import Editor, build_editor, parse_prompts
from thermojax.methods.common.trained import AuxiliaryModel, build_method_from_model
from thermojax.models.weights.store import Model, load_model
from thermojax.pipelines.generation.generating import load_generator
from thermojax.pipelines.inference.faces import Results
from thermojax.pipelines.inference.photographs import process_each_face
from thermojax.pipelines.settings import Settings, flatten_settings, load_config
from thermojax.storage import Path, PathLike

METHODS = ("mapper", "optimiser", "directions")
_NEUTRAL_PROMPT = "a face"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TextEditor:
    """Maps codes in W+ and a prompt to edited images in [-1, 1]. `method` is one of `METHODS`."""

    editor: Editor
    mapper: AuxiliaryModel | None
    method: str
    steps: int = 100

    @functools.cached_property
    def _channel_effects(self) -> dict[str, np.ndarray]:
        """The style channels' effects, cached on disk for this generator and CLIP."""
        models = self.editor.generator.model, self.editor.clip.model
        digest = storage.compute_digest([model.compute_digest() for model in models])
        path = storage.get_cache_directory("directions") / f"{digest}.safetensors"
        with storage.lock_directory(path.parent, wait=True):
            if not path.exists():
                _log.info("Measuring each style channel, once for this generator and CLIP.")
                storage.write_atomically(
                    path, safetensors.numpy.save(self.editor.measure_channel_effects())
                )
        return safetensors.numpy.load(path.read_bytes())

    def _apply_mapper(self, codes: np.ndarray, prompt: str) -> np.ndarray:
        if not self.mapper:
            raise UserError("The mapper method requires a run of the styleclip config.")
        prompts = parse_prompts(self.mapper.model.settings["prompts"])
        prompt_indices = {text: n for n, pair in enumerate(prompts.items()) for text in pair}
        if prompt not in prompt_indices:
            raise UserError(
                f"There is no mapper for {prompt!r}, only for: {'; '.join(prompts.values())}. "
                "Train one, or use --method=optimiser."
            )
        indices = np.full(len(codes), prompt_indices[prompt], np.int32)
        return self.mapper(codes=codes, prompt=indices)["codes"]

    def __call__(self, codes: np.ndarray, prompt: str) -> np.ndarray:
        if self.method == "directions":
            self.editor.embed_text(prompt)  # Rejects unknown words before the slow measurement.
            return self.editor.synthesize_images(
                codes,
                shifts=self.editor.compute_style_shifts(
                    codes, prompt, _NEUTRAL_PROMPT, self._channel_effects
                ),
            )
        if self.method == "optimiser":
            return self.editor.synthesize_images(
                self.editor.optimize_codes(codes, prompt, self.steps)
            )
        return self.editor.synthesize_images(self._apply_mapper(codes, prompt))


def _create_default_settings(generator: Model, run: PathLike, use_identity: bool) -> Settings:
    """Returns the editing settings for a generator that has no trained mappers."""
    config_name = "styleclip:paper" if generator.settings["data.size"] >= 256 else "styleclip"
    settings = flatten_settings(load_config(config_name))
    settings["data.view"] = generator.settings.get("data.view", "visible")
    settings["uses.generator"] = os.fspath(run)
    if not use_identity:
        settings["loss.identity_weight"] = 0
    return settings


def _validate_generator(editor: Editor, expected_mean: np.ndarray, run: PathLike) -> None:
    """Raises `UserError` unless the generator has the mean code that the mappers stored."""
    mean = editor.sample([0], 0)
    tolerance = 0.01 * expected_mean.std()
    if mean.shape != expected_mean.shape or not np.allclose(mean, expected_mean, atol=tolerance):
        raise UserError(
            f"{editor.generator.run} has changed since the mappers of {run} were trained on it."
        )


def load_editor(
    run: PathLike,
    method: str | None = None,
    clip: PathLike | None = None,
    identity: PathLike | None = None,
    steps: int = 100,
) -> TextEditor:
    """Loads a text-guided editor.

    Args:
        run: A run of mappers, whose settings name the other networks, or a generator.
        method: One of `METHODS`. The default is `mapper` if `run` has mappers, or else `optimiser`.
        clip: A CLIP model. It is required if `run` is a generator.
        identity: A face embedding model, for the identity loss.
        steps: Number of Adam steps of the `optimiser` method.
    """
    validate_ranges({"steps": steps}, {"steps": (1, 10**5)})
    model = load_model(run)
    mapper = None
    if "edit" in build_method_from_model(model).tasks:
        settings = dict(model.settings)
        mapper = AuxiliaryModel("mapper", os.fspath(run), "edit", settings["data.view"])
    elif clip:
        settings = _create_default_settings(model, run, use_identity=bool(identity))
    else:
        raise UserError(f"{run} has no mappers. Give a styleclip run, or a generator and --clip.")
    if clip:
        settings["uses.clip"] = os.fspath(clip)
    if identity:
        settings["uses.identity"] = os.fspath(identity)
    editor = build_editor(settings)
    if mapper:
        _validate_generator(editor, model.weights["mean"], run)
    method = method or ("mapper" if mapper else "optimiser")
    return TextEditor(
        editor, mapper, validate_choice({"--method": method}, "--method", METHODS), steps
    )


def edit(
    editor: TextEditor,
    prompt: str,
    out: PathLike,
    inputs: Sequence[PathLike] = (),
    seeds: Sequence[int] = (),
    detector: PathLike | None = None,
    landmarks: PathLike | None = None,
) -> Results:
    """Writes the edited face of each seed, and of each input image after projecting it to W+."""
    if not (inputs or seeds):
        raise UserError("Give a photograph, or a --seed.")
    generator = load_generator(editor.editor.generator.run)
    # Reject an invalid prompt before any input is read.
    if editor.method == "mapper":
        editor(generator.sample([0])["codes"], prompt)
    else:
        editor.editor.embed_text(prompt)

    def write_edited_face(codes: np.ndarray, stem: Path, input_path: Path) -> dict[str, Any]:
        result = generator.write_image(stem, editor(codes, prompt)[0], input_path)
        return result | {"method": editor.method}

    def edit_face(rgb: np.ndarray, stem: Path, input_path: Path) -> dict[str, Any]:
        return write_edited_face(generator.project(generator.fit_image(rgb)), stem, input_path)

    for seed in seeds:
        stem = storage.resolve_path(out) / f"seed{seed:06}_edited"
        codes = generator.sample([seed])["codes"]
        yield {"seed": seed} | write_edited_face(
            codes, stem, storage.resolve_path(editor.editor.generator.run)
        )
    if inputs:
        yield from process_each_face(inputs, out, detector, landmarks, generator.size, edit_face)
