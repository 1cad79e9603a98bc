"""CLIP, StyleCLIP's three methods, and the synthetic database, at 16 px."""

import csv
import dataclasses
import json

import jax
import numpy as np
import pytest
from PIL import Image
from tiny import run_command

import thermojax
from thermojax.data.dataset import Dataset
from thermojax.imaging.color import denormalize_rgb
from thermojax.imaging.formats.thermal_files import is_generated
from thermojax.methods.common.trained import AuxiliaryModel, build_method_from_model
from thermojax.models.weights.store import load_model
from thermojax.pipelines.generation import synthesize
from thermojax.pipelines.settings import flatten_settings
from thermojax.storage import resolve_path

PROMPTS = "prompts=glasses; vocal"


def test_imported_hugging_face_clip_matches_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    torch = pytest.importorskip("torch")
    from thermojax.data.sampling.captions import TextTokenizer

    torch.manual_seed(0)
    tokenizer = TextTokenizer.build_from_captions(["smile"], 99, 12)
    size = tokenizer.tokenizer.get_vocab_size()
    tower = {
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "hidden_size": 16,
        "intermediate_size": 64,
    }
    text = {
        "vocab_size": size,
        "max_position_embeddings": 12,
        "eos_token_id": size - 1,
        "bos_token_id": 0,
    }
    vision = {"image_size": 16, "patch_size": 4}
    config = transformers.CLIPConfig(
        text_config=tower | text, vision_config=tower | vision, projection_dim=8
    )
    torch_network = transformers.CLIPModel(config).eval()
    for parameter in torch_network.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    torch_network.save_pretrained(tmp_path / "hf")
    tokenizer.tokenizer.save(str(tmp_path / "hf" / "tokenizer.json"))
    assert (
        run_command("import", tmp_path / "hf", "--config=clip", f"--out={tmp_path}/clip").code == 0
    )

    clip = AuxiliaryModel("clip", f"{tmp_path}/clip", "caption", "visible")
    images = torch.rand(2, 3, 16, 16)
    tokens = clip.frozen.method.create_tokenizer(clip.model)(
        ["a smiling face", "Someone with a smile"]
    )
    actual = clip(crop=2 * images.permute(0, 2, 3, 1).numpy() - 1, tokens=tokens)
    mean, deviation = torch.tensor(
        [[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]]
    )[..., None, None]
    with torch.no_grad():
        expected = torch_network(torch.tensor(tokens).long(), (images - mean) / deviation)
    np.testing.assert_allclose(actual["visual"], expected.image_embeds, atol=1e-4)
    np.testing.assert_allclose(actual["text"], expected.text_embeds, atol=1e-4)


def write_untrained_model(directory, template_run, name, *changes):
    """Saves a model with random weights, and the encoding and classes of `template_run`."""
    settings = flatten_settings(thermojax.load_config(name, changes))
    model = dataclasses.replace(load_model(template_run), settings=settings)
    method = build_method_from_model(model)
    init_weights = jax.jit(
        lambda key: method.get_inference_weights(
            method.init_state(key, method.sampler.create_zero_batch(2))
        )
    )
    weights = jax.device_get(init_weights(jax.random.key(0)))
    dataclasses.replace(model, weights=weights).save(resolve_path(directory))
    return directory


@pytest.fixture(scope="module")
def mappers(tmp_path_factory, people, trained):
    directory = tmp_path_factory.mktemp("runs")
    clip, _ = trained("clip")
    small = (
        "data.view=visible",
        "data.size=16",
        "model.width=4",
        "model.blocks=1",
        "model.sharpen=False",
    )
    uses = {
        "generator": trained("stylegan2")[0],
        "clip": clip,
        "identity": write_untrained_model(directory / "identity", clip, "facenet:best", *small),
    }
    changes = [
        f"data.source={people}",
        PROMPTS,
        "train.steps=100",
        "train.batch_size=4",
        *(f"uses.{k}={v}" for k, v in uses.items()),
    ]
    return directory / "run", thermojax.train(
        thermojax.load_config("styleclip", changes), directory / "run"
    )


def test_small_clip_matches_faces_to_prompts(trained):
    _, metrics = trained("clip")
    assert metrics["test/accuracy"] > 1.5 * metrics["test/baseline/commonest/accuracy"]


@pytest.mark.parametrize("method", ["mapper", "optimiser", "directions"])
def test_each_editing_method_increases_similarity_to_the_prompt(mappers, method):
    edit = thermojax.load_editor(mappers[0], method, steps=20)
    prompt = "a face with glasses"
    editor = edit.editor
    codes = editor.sample(range(8))
    before, after = (
        editor.clip(crop=x)["visual"] @ editor.embed_text(prompt)[0]
        for x in (editor.synthesize_images(codes), edit(codes, prompt))
    )
    assert after.mean() > before.mean() + 0.05


def test_edit_accepts_a_seed_and_rejects_unknown_tokens(mappers, tmp_path):
    arguments = "edit", mappers[0], "--seed=3", f"--out={tmp_path}"
    (result,) = run_command(*arguments, "--prompt=glasses").results
    assert thermojax.read_picture(result["output"]).shape == (16, 16, 3) and result["generated"]
    assert "no mapper for" in run_command(*arguments, "--prompt=smiling").log
    rejected = run_command(*arguments, "--prompt=a face with a Purple beard", "--method=optimiser")
    assert rejected.code == 2 and "never learnt the words Purple, beard" in rejected.log


def test_edit_projects_a_photograph_and_applies_the_prompt(mappers, tmp_path):
    """The photographs are generated, so their latent codes and the expected edits are known."""
    text_editor = thermojax.load_editor(mappers[0])
    codes = text_editor.editor.sample(range(2))
    originals = denormalize_rgb(text_editor.editor.synthesize_images(codes))
    expected = denormalize_rgb(text_editor(codes, "glasses"))
    paths = [tmp_path / f"{name}.png" for name in ("first", "second", "unreadable")]
    for path, image in zip(paths, originals, strict=False):
        Image.fromarray(image).resize((48, 48), Image.Resampling.NEAREST).save(path)
    paths[2].write_text("not an image")
    outcome = run_command("edit", mappers[0], *paths, "--prompt=glasses", f"--out={tmp_path}/out")
    *results, failure = outcome.results
    assert outcome.code == 1 and "unreadable.png" in failure["error"] and len(results) == 2
    for index, result in enumerate(results):
        assert (result["file"], result["method"]) == (str(paths[index]), "mapper")
        assert is_generated(resolve_path(result["output"]))
        edited = thermojax.read_picture(result["output"]).astype(int)
        error, distance_to_original, distance_to_other = (
            np.abs(edited - image).mean()
            for image in (expected[index], originals[index], expected[1 - index])
        )
        assert error < 0.5 * min(distance_to_original, distance_to_other)


def test_resumed_synthesis_matches_an_uninterrupted_one(
    mappers, trained, people, tmp_path, monkeypatch
):
    classifier, _ = trained("classifier")
    small = "data.size=16", "model.width=4", "model.levels=1"
    translator = write_untrained_model(tmp_path / "gnr", classifier, "gnr", *small)
    uses = (
        f"uses.editor={mappers[0]}",
        f"uses.translator={translator}",
        f"uses.classifier={classifier}",
    )
    config = thermojax.load_config(
        "synthesize", [*uses, PROMPTS, "identities=10", "styles=2", "tries=4", "candidates=2"]
    )

    # The prediction depends on two pixels, so that only some styles are accepted.
    def load_stages(settings, call_original=synthesize.Stages.load):
        stages = call_original(settings)
        assert stages.classify(np.zeros((1, 16, 16, 1), "f")).shape == (1, 6)
        return dataclasses.replace(
            stages, classify=lambda x: np.eye(6)[predict_classes(x[..., 0], stages.classes)]
        )

    def predict_classes(images, classes):
        return np.where(
            images[:, 8, 8] > images[:, 4, 4], classes.index("glasses"), classes.index("vocal")
        )

    monkeypatch.setattr(synthesize.Stages, "load", load_stages)
    uninterrupted = thermojax.synthesize(config, tmp_path / "uninterrupted")
    assert 0 < min(uninterrupted["acceptance"].values()) < 1 and 10 < uninterrupted["images"] <= 50
    classes = load_model(classifier).classes
    for row in csv.DictReader((tmp_path / "uninterrupted" / "manifest.csv").open()):
        thermal = thermojax.read_thermal(tmp_path / "uninterrupted" / row["thermal"])
        assert thermal.generated and row["attribute"] in (
            "",
            classes[predict_classes(thermal.values[None], classes)[0]],
        )

    def interrupt_halfway(path, metadata, call_original=synthesize.storage.write_json):
        if path.name == "id000004.json":
            raise KeyboardInterrupt
        call_original(path, metadata)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(synthesize.storage, "write_json", interrupt_halfway)
        thermojax.synthesize(config, tmp_path / "resumed")
    assert "unfinished" in run_command("data", "check", tmp_path / "resumed").log
    thermojax.synthesize(config, tmp_path / "resumed")
    first, second = (
        {f.relative_to(tmp_path / d): f.read_bytes() for f in (tmp_path / d).rglob("*.*")}
        for d in ("uninterrupted", "resumed")
    )
    assert (
        first == second
        and json.loads((tmp_path / "uninterrupted" / "synthesis.json").read_text())[
            "format_version"
        ]
        == 1
    )
    config.seed = 1
    with pytest.raises(thermojax.UserError, match="another seed"):
        thermojax.synthesize(config, tmp_path / "uninterrupted")

    mixed = Dataset.open(
        f"{people}:weight=0,{tmp_path}/uninterrupted", required_fields=("thermal", "subjects")
    )
    assert {m.source for m in mixed.select_split("train")} == {"uninterrupted"} and {
        m.source for m in mixed.select_split("val", "test")
    } == {"people"}
