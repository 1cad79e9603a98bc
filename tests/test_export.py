import dataclasses
from unittest import mock

import cv2
import jax
import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image
from tiny import create_tiny_config, run_command, run_command_without_jax

import thermojax
from thermojax.imaging.images import resize_image
from thermojax.methods.contract import LabelCounts
from thermojax.methods.registry import build_method
from thermojax.models.weights import onnx_graph
from thermojax.models.weights.store import load_model
from thermojax.pipelines.settings import flatten_settings
from thermojax.storage import resolve_path

SIZES = [(120, 160), (348, 464), (512, 640), (1080, 1920), (33, 77)]


@pytest.fixture(scope="module")
def visible_image(faces):
    return thermojax.read_picture(faces / "visible/p0001_00.png")


@pytest.fixture(scope="module")
def best_run(tmp_path_factory, faces):
    """The `best` preset on display images."""
    directory = tmp_path_factory.mktemp("best")
    config = create_tiny_config(
        f"{faces}:unit=display", "favtgan:best", data__size=64, train__steps=4, loss__vgg_weight=0
    )
    thermojax.train(config, directory)
    thermojax.export(directory, directory / "model.onnx")
    return directory


@pytest.mark.parametrize(
    ("config", "variant"),
    [
        ("favtgan", "baseline"),
        ("favtgan:paper", "gaussian"),
        ("favtgan:best", "gaussian"),
        ("pix2pix:best", "pix2pix"),
    ],
)
def test_every_architecture_exports(run, faces, visible_image, tmp_path, config, variant):
    settings = flatten_settings(create_tiny_config(faces, config, variant=variant, data__size=64))
    random = np.random.default_rng(0)
    method = build_method(settings, LabelCounts())
    shapes = method.get_inference_weights(
        jax.eval_shape(method.init_state, jax.random.key(0), method.sampler.create_zero_batch(1))
    )
    weights = jax.tree.map(lambda x: random.normal(0, 0.1, x.shape).astype("f"), shapes)
    dataclasses.replace(load_model(run), settings=settings, weights=weights).save(
        resolve_path(tmp_path)
    )
    thermojax.export(tmp_path, tmp_path / "a.onnx", seed=3)
    exported, original = (
        thermojax.load_translator(p, 3)(visible_image, "soft")
        for p in (tmp_path / "a.onnx", tmp_path)
    )
    assert exported.unit == "celsius" and exported.simulated and np.ptp(original.values) > 0.1
    np.testing.assert_allclose(exported.values, original.values, atol=1e-3)


def test_onnx_graph_accepts_any_image_size(run, visible_image, tmp_path):
    thermojax.export(run, tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    translator = thermojax.load_translator(run)
    for size in SIZES:
        visible = resize_image(visible_image, *size)
        (thermal,) = session.run(None, {"visible": visible, "sensor": np.array(0, np.int32)})
        assert thermal.shape == size
        np.testing.assert_allclose(thermal, translator(visible).values, atol=1e-3)


def test_export_fails_if_the_graph_differs_from_jax(run, tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_graph._SAME, "tanh", "Sigmoid")
    outcome = run_command("export", run, f"--out={tmp_path}/a.onnx")
    assert outcome.code == 2 and "differs from JAX" in outcome.log and not list(tmp_path.iterdir())


def test_exported_model_runs_without_jax(best_run, faces, tmp_path):
    file = faces / "visible/p0001_00.png"
    arguments = "translate", best_run / "model.onnx", file, f"--out={tmp_path}/onnx"
    run_command_without_jax(*arguments)
    thermojax.translate(best_run, [file], tmp_path / "jax")
    exported, original = (Image.open(tmp_path / out / file.name) for out in ("onnx", "jax"))
    assert exported.mode == "L" and '"generated": true' in exported.info["thermojax"]
    assert np.abs(np.array(exported, int) - original).max() <= 1
    (tmp_path / "bad.onnx").write_bytes((best_run / "model.onnx").read_bytes()[:5000])
    assert (
        "damaged" in run_command("translate", tmp_path / "bad.onnx", file, f"--out={tmp_path}").log
    )


def test_translated_videos_keep_frame_count_rate_and_unit(best_run, run, visible_image, tmp_path):
    writer = cv2.VideoWriter(
        f"{tmp_path}/clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (160, 120)
    )
    for shift in range(7):
        writer.write(np.roll(resize_image(visible_image, 120, 160), 5 * shift, 1))
    writer.release()
    for _ in ("written", "replaced"):
        assert (
            run_command(
                "translate", best_run / "model.onnx", tmp_path, f"--out={tmp_path}/out"
            ).code
            == 0
        )
    video = cv2.VideoCapture(f"{tmp_path}/out/clip.mp4")
    assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)) == (7, 12)
    assert video.read()[1].shape == (120, 160, 3)
    thermojax.translate(run, [tmp_path / "clip.avi"], tmp_path / "out")
    with tifffile.TiffFile(tmp_path / "out/clip.tiff") as tiff:
        assert len(tiff.pages) == 7 and 15 < tiff.pages[6].asarray().mean() < 40
    (tmp_path / "clip.avi").write_text("no video")
    assert (
        "is no video"
        in run_command("translate", run, tmp_path / "clip.avi", f"--out={tmp_path}/out").log
    )


def test_display_model_is_scored_on_celsius_data_by_the_stated_mapping(best_run, faces, tmp_path):
    thermojax.write_phantom(tmp_path, people=2, images=1, size=64, seed=5)
    mapped, stated = (thermojax.evaluate(best_run, f"{tmp_path}{o}") for o in ("", ":unit=display"))
    assert mapped["test/psnr"] == stated["test/psnr"] and "minimum to maximum" in mapped["notes"]


def test_cuda_is_used_in_full_precision_where_it_is_installed(run, tmp_path):
    thermojax.export(run, tmp_path / "a.onnx")
    available = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    with (
        mock.patch.object(onnxruntime, "get_available_providers", return_value=available),
        mock.patch.object(onnxruntime, "preload_dlls"),
        mock.patch.object(onnxruntime, "InferenceSession", return_value=session) as create_session,
    ):
        thermojax.load_translator(tmp_path / "a.onnx")
    assert create_session.call_args.args[2] == [(available[0], {"use_tf32": 0}), available[1]]
