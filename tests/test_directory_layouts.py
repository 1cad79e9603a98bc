"""CycleGAN directories, multi-frame files and unsupported files as sources."""

import cv2
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

from thermojax.data.sources.packaging import package_source
from thermojax.data.sources.source import parse_sources
from thermojax.errors import UserError
from thermojax.imaging.formats.sequences import FileSequence
from thermojax.pipelines.datasets.check_data import check_source


def write_images(root, names):
    for level, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (32, 16), level).save(root / name)
    return root


def write_video(path, frame_count):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (32, 16))
    for index in range(frame_count):
        writer.write(np.full((16, 32, 3), 2 * index, np.uint8))
    writer.release()


def create_listing(source):
    return parse_sources(str(source))[0].create_listing()


@pytest.mark.parametrize("pattern", ["{split}{domain}", "{split}/{domain}", "{domain}/{split}"])
def test_cyclegan_domains_are_whole_unpaired_views(tmp_path, pattern):
    directories = [pattern.format(split=s, domain=d) for s in ("train", "test") for d in "AB"]
    write_images(tmp_path, [f"{directory}/{n}.png" for directory in directories for n in (1, 2)])
    (report,) = check_source(str(tmp_path))
    assert (report["pairs"], report["subjects"], report["splits"]) == (
        0,
        0,
        {"train": 4, "test": 4},
    )
    assert report["visible_sizes"] == report["thermal_sizes"] == {"32x16": 4}
    assert "paired=true" in report["warnings"][0]
    entries = create_listing(f"{tmp_path}:paired=true").entries
    assert len(entries) == 4
    assert all("A" in str(e.visible.relative_to(tmp_path)) and e.thermal for e in entries)


def test_cyclegan_stems_that_are_equal_and_not_an_enumeration_are_pairs(tmp_path):
    write_images(tmp_path, [f"train{d}/FLIR_{n}.png" for d in "AB" for n in (6, 18, 122)])
    assert len(create_listing(tmp_path).entries) == 3
    assert len(create_listing(f"{tmp_path}:paired=false").entries) == 6
    write_images(tmp_path, ["trainA/FLIR_7.png"])
    assert len(create_listing(tmp_path).entries) == 7


def test_subjects_named_a_and_b_are_not_domains(tmp_path):
    write_images(tmp_path, ["train/A/1.png", "train/B/1.png", "test/C/1.png"])
    entries = create_listing(tmp_path).entries
    assert {e.labels.subjects for e in entries if e.halves} == {("a",), ("b",), ("c",)}


@pytest.mark.parametrize("has_visible_images", [False, True])
def test_a_directory_of_unsupported_files_is_an_error(tmp_path, has_visible_images):
    write_images(tmp_path, ["visible/1.png"] if has_visible_images else [])
    (tmp_path / "thermal").mkdir()
    for name in ("1.CSQ", "2.csq", "3.bmt"):
        (tmp_path / "thermal" / name).write_bytes(b"data")
    with pytest.raises(UserError, match=r"\.csq \(2\), \.bmt \(1\)"):
        check_source(str(tmp_path))


def test_every_frame_of_a_stack_is_a_record(tmp_path):
    stack = np.linspace(20, 36, 3 * 8 * 10, dtype=np.float32).reshape(3, 8, 10)
    np.save(tmp_path / "a.npy", stack)
    tifffile.imwrite(tmp_path / "b.tif", stack, photometric="minisblack")
    listing = create_listing(tmp_path)
    assert [(e.labels.name, e.sequence) for e in listing.entries] == [
        (f"{name}/{frame}", name) for name in "ab" for frame in range(3)
    ]
    for index in (5, 0, 2, 1, 1, 3, 4, 0):
        values = listing.entries[index].load(listing.options).thermal.values
        np.testing.assert_array_equal(values, stack[index % 3])


def test_a_video_is_decoded_once_and_is_not_split_in_half(tmp_path, monkeypatch):
    write_video(tmp_path / "clip.avi", 100)
    (tmp_path / "clips.csv").write_text("file,note\nclip.avi,indoors\n")
    starts = []
    iterate_frames = FileSequence.iterate_frames

    def record_start(sequence, start=0):
        starts.extend([start] if str(sequence.origin).endswith(".avi") else [])
        return iterate_frames(sequence, start)

    monkeypatch.setattr(FileSequence, "iterate_frames", record_start)
    items = package_source(parse_sources(str(tmp_path))[0]).items
    assert starts == [0, 0]  # The builder first reads one frame, to determine the unit.
    assert {(item.thermal_shape, item.sequence) for item in items} == {((16, 32), "clip")}
    np.testing.assert_allclose([item.low for item in items], np.arange(0, 200, 2), atol=2)


def test_a_manifest_row_with_a_video_is_all_of_its_frames(tmp_path):
    write_video(tmp_path / "clip.avi", 3)
    (tmp_path / "manifest.csv").write_text("thermal,subject\nclip.avi,ann\n")
    entries = create_listing(tmp_path).entries
    assert [(e.frame, e.labels.subjects) for e in entries] == [(n, ("ann",)) for n in range(3)]
    (tmp_path / "manifest.csv").write_text("thermal,x0,y0,x1,y1\nclip.avi,1,1,9,9\n")
    listing = create_listing(tmp_path)
    assert len(listing.entries) == 1 and "only the first frame" in listing.summary.warnings[0]


def test_videos_and_mat_files_beside_images_are_read_only_on_request(tmp_path):
    expected = create_listing(write_images(tmp_path, ["thermal/1.png", "thermal/2.png"])).entries
    write_video(tmp_path / "thermal/1.avi", 3)
    scipy.io.savemat(tmp_path / "thermal/calibration.mat", {"matrix": np.eye(3)})
    listing = create_listing(tmp_path)
    assert listing.entries == expected
    assert listing.summary.ignored_files == {".avi": 1, ".mat": 1}
    assert "suffixes=avi" in listing.summary.warnings[0]
    assert len(create_listing(f"{tmp_path}:suffixes=avi").entries) == 3


@pytest.mark.parametrize("option", ["classes=face", "paired=true", "rotate=90", "view=infrared"])
def test_an_option_that_cannot_apply_is_an_error(tmp_path, option):
    with pytest.raises(UserError, match=option.partition("=")[0]):
        create_listing(f"{write_images(tmp_path, ['visible/1.png'])}:{option}")


@pytest.mark.realdata
def test_a_real_clip_gives_its_exported_frame(real, tmp_path):
    (tmp_path / "clip01.cptv").symlink_to(real / "stations/clip01.cptv")
    listing = create_listing(f"{tmp_path}:rotate=90")
    assert len(listing.entries) == 80
    with Image.open(real / "stations/frames/clip01_042.png") as image:
        expected = np.asarray(image) / 100 - 273.15
    values = listing.entries[42].load(listing.options).thermal.values
    np.testing.assert_allclose(values, expected, atol=1e-3)
