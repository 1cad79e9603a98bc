"""Telemetry, containers, downloads, and inputs at the limits."""

import os
import pwd
import resource
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image
from tiny import run_command

import thermojax
from thermojax.data.sources import manifests
from thermojax.imaging.palettes import colorize_fractions
from thermojax.models.weights import pretrained


def test_running_an_exported_model_writes_no_telemetry(exported_faces, tmp_path):
    script = (
        "import os, sys, thermojax; thermojax.load_face_model(sys.argv[1]);"
        "print(os.getenv('ORT_DISABLE_TELEMETRY'), os.getenv('HF_HUB_DISABLE_TELEMETRY'))"
    )
    arguments = [sys.executable, "-c", script, exported_faces / "thermal_detector.onnx"]
    assert subprocess.check_output(arguments, env={"HOME": tmp_path}, text=True) == "1 1\n"
    assert not list(tmp_path.iterdir())


def test_file_owner_requires_no_passwd_entry(faces, monkeypatch):
    from thermojax.imaging.formats.videos import is_generated_video

    path = faces / "thermal/p0000_00.tiff"
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert thermojax.read_thermal(path).unit == "celsius"
    assert not is_generated_video(thermojax.storage.resolve_path(path))


def test_hub_downloads_are_pinned_and_a_connection_failure_is_a_user_error(monkeypatch):
    import huggingface_hub

    revisions = []

    class ConnectionDropped(Exception):
        pass

    def drop_download(*_, revision=None):
        revisions.append(revision)
        raise ConnectionDropped

    monkeypatch.delenv("THERMOJAX_WEIGHTS", raising=False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", drop_download)
    for name in (pretrained.VGG, pretrained.INCEPTION, pretrained.INCEPTION_RESNET):
        with pytest.raises(thermojax.UserError, match=r"ConnectionDropped.*THERMOJAX_WEIGHTS"):
            pretrained.fetch_weights_file(name)
    assert [len(revision) for revision in revisions] == [40] * 3


def test_manifest_over_the_limit_is_rejected_before_any_path_is_resolved(tmp_path, monkeypatch):
    rows = (f"{first}.png,{second}.png\n" for first in range(1001) for second in range(1000))
    (tmp_path / "large.csv").write_text("visible,thermal\n" + "".join(rows))
    monkeypatch.setattr(manifests, "resolve_path", None)
    assert "over 1,000,000 records" in run_command("data", "check", tmp_path / "large.csv").log


def test_tiff_with_many_samples_is_rejected_before_it_is_decoded(tmp_path, monkeypatch):
    samples = np.zeros((16, 16, 1000), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", samples, planarconfig="contig", photometric="minisblack")
    monkeypatch.setattr(tifffile.TiffPage, "asarray", None)
    assert "1000 values for each pixel" in run_command("read", tmp_path / "a.tif").log


def test_false_color_image_at_the_pixel_limit_is_read_in_bounded_memory(tmp_path):
    image = Image.fromarray(np.tile((np.arange(11_900) // 47).astype(np.uint8), (10_000, 1)))
    image.putpalette(colorize_fractions(np.linspace(0, 1, 256), "inferno").tobytes())
    image.save(tmp_path / "large.png", compress_level=1)
    output = subprocess.check_output(
        [sys.executable, "-m", "thermojax.main", "read", tmp_path / "large.png"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2_900_000_000,) * 2),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert b'"max": 253.0' in output
