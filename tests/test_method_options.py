"""Validation of the settings of the generative methods, and of the models of a synthesis."""

import dataclasses

import numpy as np
import pytest

import thermojax
from thermojax.imaging.thermal import Encoding
from thermojax.methods.common.trained import build_method_from_model
from thermojax.models.weights.store import Model
from thermojax.pipelines.generation.synthesis_stages import validate_stage_models
from thermojax.pipelines.settings import flatten_settings
from thermojax.storage import resolve_path


def create_model(config_name, *overrides):
    """Returns a model of a config, with placeholder weights."""
    settings = flatten_settings(thermojax.load_config(config_name, list(overrides)))
    weights = {"kernel": np.zeros(1)}
    return Model(settings, Encoding("celsius", 20, 40), [], True, 0, weights, {}, [], ["a"], 5, {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("csgan data.size=48", "data.size is 48, but must be a multiple of 32"),
        ("csgan model.channels=2", "model.channels is 2"),
        ("csgan uses.judge=a uses.landmarks=a", "uses.judge must differ"),
        ("gnr loss.vgg_weight=1", "model.channels is 1.* 3 if loss.vgg_weight"),
        ("stylegan2 data.size=24", "power of two"),
        ("clip model.text_heads=5", "model.text_heads are 32, 1, 5"),
        ("clip model.heads=0", "model.heads are 48, 1, 0"),
        ("facenet:best train.images_per_person=1", "images_per_person is 1"),
        ("facenet:best train.images_per_person=4 train.batch_size=4", "two people or more"),
        ("facenet:best train.images_per_person=4 train.batch_size=9", "multiple of 4"),
        ("facenet loss.identity=none loss.contrastive_weight=0", "There is no loss"),
        ("facenet loss.identity=softmax data.invented=0.5", "Set data.invented=0"),
        ("restorer model.levels=5", "model.levels is 5"),
        ("styleclip prompts=smile;Smile", "different attributes"),
    ],
)
def test_invalid_settings_name_their_key(arguments, message):
    with pytest.raises(thermojax.UserError, match=message):
        build_method_from_model(create_model(*arguments.split()))


def test_synthesis_rejects_models_that_cannot_be_chained():
    generator = create_model("stylegan2")
    translator = create_model("gnr")
    classifier = create_model("classifier")
    validate_stage_models(generator, translator, classifier)
    with pytest.raises(thermojax.UserError, match=r"uses\.editor has data\.view=thermal"):
        validate_stage_models(
            create_model("stylegan2", "data.view=thermal"), translator, classifier
        )
    for invalid_classifier, message in [
        (create_model("classifier", "data.view=visible"), "must be thermal"),
        (dataclasses.replace(classifier, encoding=Encoding("display")), "one unit"),
        (create_model("anunet"), "preprocesses whole frames"),
    ]:
        with pytest.raises(thermojax.UserError, match=message):
            validate_stage_models(generator, translator, invalid_classifier)


def test_a_generator_without_mappers_requires_a_clip(tmp_path):
    create_model("stylegan2").save(resolve_path(tmp_path))
    with pytest.raises(thermojax.UserError, match="has no mappers"):
        thermojax.load_editor(tmp_path)
    editor = thermojax.load_editor(tmp_path, clip="clip")
    assert (editor.method, editor.mapper, editor.editor.identity) == ("optimiser", None, None)


@pytest.mark.parametrize("output_name", [".", "notes.txt"])
def test_synthesis_rejects_an_output_with_other_files(tmp_path, output_name):
    (tmp_path / "notes.txt").write_text("keep")
    with pytest.raises(thermojax.UserError, match="not empty"):
        thermojax.synthesize(thermojax.load_config("synthesize"), tmp_path / output_name)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
