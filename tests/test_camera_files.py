import csv

import camera_files
import numpy as np
import pytest
import tifffile
from camera_files import PHOTOGRAPH, START_TIME, convert_to_counts, create_frames
from flir_files import encode_fff, encode_image
from PIL import Image

from thermojax import ReadOptions, UserError, read_picture, read_thermal
from thermojax.imaging.conversion import convert_image
from thermojax.imaging.formats.sequences import open_sequence
from thermojax.imaging.formats.thermal_files import read_views

CELSIUS = create_frames(1)[0]


def write_file(tmp_path, content):
    """The name has no suffix, since the content selects the reader."""
    (tmp_path / "capture").write_bytes(content)
    return tmp_path / "capture"


def summarize_values(values):
    return values.min(), np.median(values), values.max()


@pytest.mark.parametrize(
    ("encode", "tolerance", "has_photograph"),
    [
        (camera_files.encode_infiray_jpeg, 1 / 127, False),
        (camera_files.encode_irg, 1 / 31, True),
        (camera_files.encode_hti_jpeg, 0.051, True),
        (camera_files.encode_is2, 0.005, True),
    ],
)
def test_camera_file_gives_rotated_celsius_and_photograph(
    tmp_path, encode, tolerance, has_photograph
):
    photograph, thermal = read_views(write_file(tmp_path, encode(CELSIUS)), ReadOptions(rotate=90))
    assert thermal.unit == "celsius"
    np.testing.assert_allclose(thermal.values, CELSIUS[::-1].T, atol=tolerance, rtol=0)
    assert (photograph is not None) == has_photograph
    if has_photograph:
        np.testing.assert_allclose(photograph, PHOTOGRAPH[::-1].swapaxes(0, 1), atol=3)


@pytest.mark.parametrize("encode", [camera_files.encode_infiray_jpeg, camera_files.encode_hti_jpeg])
def test_pillow_image_of_a_camera_file_equals_its_path(tmp_path, encode):
    file = write_file(tmp_path, encode(CELSIUS))
    with Image.open(file) as image:
        np.testing.assert_array_equal(
            convert_image(image, "both").values, read_thermal(file).values
        )


def test_dji_gives_counts_and_rejects_a_scale(tmp_path):
    counts = convert_to_counts(create_frames(1, (512, 640))[0], 64)
    file = write_file(tmp_path, camera_files.encode_dji_jpeg(counts, "BlackHot"))
    frame = open_sequence(file).read_frame(0)
    np.testing.assert_array_equal(frame.thermal.values, counts)
    assert (frame.thermal.unit, frame.time) == ("counts", START_TIME)
    assert "DJI Thermal SDK" in frame.metadata["note"]
    for options in (ReadOptions(scale=1 / 64), ReadOptions(scale=1 / 64, unit="counts")):
        with pytest.raises(UserError, match=r"cannot take a scale.*DJI Thermal SDK"):
            read_thermal(file, options)
    with pytest.raises(UserError, match="no known sensor"):
        read_thermal(write_file(tmp_path, camera_files.encode_dji_jpeg(counts[:100])))


def test_dji_black_hot_image_without_counts_is_inverted(tmp_path):
    for description, expected in (("BlackHot", 165), ("WhiteHot", 90)):
        file = write_file(tmp_path, camera_files.encode_dji_jpeg(np.empty(0), description))
        assert read_thermal(file).values.mean() == expected


@pytest.mark.parametrize("limits", [(10, 35, False), (50, 95, True)])
def test_uni_t_gives_its_clean_image_and_range(tmp_path, limits):
    levels = (create_frames(1, (320, 240))[0] * 7).astype(np.uint8)
    file = write_file(tmp_path, camera_files.encode_uni_t_bmp(levels, *limits))
    frame = open_sequence(file, ReadOptions(palette="black_hot")).read_frame(0)
    np.testing.assert_array_equal(frame.thermal.values, levels)
    assert (frame.thermal.unit, frame.metadata["range_celsius"]) == ("display", [10, 35])
    assert read_views(file, halves=True)[0] is None


def test_second_jpeg_of_a_phone_is_not_hti_data(tmp_path):
    image = Image.new("RGB", (16, 16), (90, 90, 90))
    image.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[image])
    assert read_thermal(tmp_path / "a.jpg").unit == "display"


def test_fluke_applies_its_stored_emissivity(tmp_path):
    file = write_file(tmp_path, camera_files.encode_is2(CELSIUS, emissivity=0.8))
    np.testing.assert_allclose(read_thermal(file).values, CELSIUS, atol=0.01)
    assert read_thermal(file, ReadOptions(emissivity=1)).values.max() < CELSIUS.max() - 2
    assert open_sequence(file).camera == "Ti401P-1"
    with pytest.raises(UserError, match="distance_m cannot apply"):
        read_thermal(file, ReadOptions(distance_m=1))


def test_older_cptv_clip_holds_counts(tmp_path):
    file = write_file(tmp_path, camera_files.encode_cptv(create_frames(1, (120, 160)), None))
    assert read_thermal(file).unit == "counts"


@pytest.mark.parametrize(
    ("index", "value", "name", "correct_value"),
    [
        (0, 95, "emissivity", 0.95),
        (1, -1, "distance_m", 1),
        (2, 298 + 273.15, "reflected_celsius", 20),
        (3, 0, "air_celsius", 20),
        (4, np.nan, "window_celsius", 20),
        (5, 0.2, "window_transmission", 0.9),
        (7, 500, "humidity_percent", 50),
    ],
)
def test_implausible_flir_setting_names_its_flag(tmp_path, index, value, name, correct_value):
    settings = [0.95, 1, 293.15, 293.15, 293.15, 0.9, 0, 0.5]
    expected = read_thermal(write_file(tmp_path, encode_fff(CELSIUS, settings=settings))).values
    settings[index] = value
    file = write_file(tmp_path, encode_fff(CELSIUS, settings=settings))
    with pytest.raises(UserError, match=f"with --{name}, "):
        read_thermal(file)
    actual = read_thermal(file, ReadOptions(**{name: correct_value})).values
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_flir_settings_without_effect_are_not_checked(tmp_path):
    file = write_file(tmp_path, encode_fff(CELSIUS, settings=(1, 0, 0, 0, 0, 1, 0, 0)))
    np.testing.assert_allclose(read_thermal(file).values, CELSIUS, atol=0.02)


def test_unknown_content_lists_the_supported_formats(tmp_path):
    with pytest.raises(UserError, match=r"capture is not a PNG.*CPTV"):
        read_thermal(write_file(tmp_path, encode_image(PHOTOGRAPH, "GIF")))


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        ("hti_ht04d.jpg", (160, 120), (13.3, 16.9, 27.9)),
        ("infiray_c201.irg", (256, 192), (25.85, 43.16, 49.23)),
        ("made_infiray_p2pro.jpg", (192, 256), (16.73, 19.79, 34.33)),
        ("made_hikmicro_gbk.csv", (60, 80), (17.0, 19.8, 34.2)),
    ],
)
def test_real_camera_file_gives_its_temperatures(real, name, shape, expected):
    thermal = read_thermal(real / "cameras" / name)
    assert (thermal.unit, thermal.shape) == ("celsius", shape)
    assert summarize_values(thermal.values) == pytest.approx(expected, abs=0.01)


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("made_rows_dated.csv", [START_TIME, START_TIME + 1, START_TIME + 2]),
        ("made_rows_epoch.csv", [START_TIME, START_TIME + 4, START_TIME + 8]),
        ("made_rows_bare.csv", [None] * 3),
        ("made_pages.tiff", [None] * 3),
    ],
)
def test_real_sequence_gives_every_frame(real, name, times):
    frames = list(open_sequence(real / "cameras" / name).iterate_frames())
    assert [frame.time for frame in frames] == times
    for frame in frames:
        assert (frame.thermal.unit, frame.thermal.shape) == ("celsius", (24, 32))
        actual = summarize_values(frame.thermal.values - frame.index)
        assert actual == pytest.approx((17.63, 19.80, 24.06), abs=0.01)


@pytest.mark.realdata
def test_real_dji_counts_increase_with_temperature(real):
    black_hot, iron = real / "cameras/dji_m30t_black_hot.jpg", real / "cameras/dji_m2ea_iron.jpg"
    # Darker is warmer in black-hot, and redder is warmer in the iron palette.
    for file, sign in ((black_hot, -1), (iron, 1)):
        thermal = read_thermal(file)
        assert (thermal.unit, thermal.shape) == ("counts", (512, 640))
        red = read_picture(file)[..., 0]
        assert sign * np.corrcoef(thermal.values.ravel(), red.ravel())[0, 1] > 0.8


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "expected"),
    [("unit_uti260b.bmp", [16.9, 83.0]), ("unit_uti260b_fahrenheit.bmp", [19.8, 21.7])],
)
def test_real_uni_t_file_gives_its_range(real, name, expected):
    frame = open_sequence(real / "cameras" / name).read_frame(0)
    assert (frame.thermal.unit, frame.thermal.shape) == ("display", (320, 240))
    assert frame.metadata["range_celsius"] == pytest.approx(expected, abs=0.06)


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "shape", "expected", "top_left"),
    [
        ("flir_infracam_hot.jpg", (120, 120), (31.655, 34.730, 87.228), 34.701),
        ("flir_e60_room.jpg", (240, 320), (16.727, 19.782, 34.440), 17.684),
        ("flir_b60_sky.jpg", (180, 180), (-40.01, -9.685, 3.674), -40.01),
    ],
)
def test_real_flir_file_matches_flir_tools(real, name, shape, expected, top_left):
    values = read_thermal(real / "cameras" / name).values.clip(min=-40.01)  # The export's floor.
    assert values.shape == shape
    actual = *summarize_values(values), values[0, 0]
    assert actual == pytest.approx((*expected, top_left), abs=0.001)


@pytest.mark.realdata
def test_real_implausible_flir_settings_are_rejected_until_replaced(real):
    file = real / "cameras/flir_e60_bad_settings.jpg"
    with pytest.raises(UserError, match="--reflected_celsius and --window_transmission"):
        read_thermal(file)
    actual = read_thermal(file, ReadOptions(reflected_celsius=20, window_transmission=1)).values
    expected = read_thermal(real / "cameras/flir_e60_room.jpg").values
    np.testing.assert_allclose(actual, expected, atol=0.002)


@pytest.mark.realdata
def test_real_fluke_files_match_their_tiffs(real):
    files = sorted((real / "fluke/camera").glob("*.IS2"))
    assert len(files) == 6
    for file in files:
        photograph, thermal = read_views(file, ReadOptions(emissivity=1))
        expected = tifffile.imread(real / f"fluke/thermal/{file.stem}.tiff")
        np.testing.assert_allclose(thermal.values, expected, atol=0.05, rtol=0)
        assert photograph.shape == (960, 1280, 3)


@pytest.mark.realdata
def test_real_cptv_clips_match_their_png_frames(real):
    clips = list(csv.DictReader((real / "stations/clips.csv").read_text().splitlines()))
    compared_count = 0
    for clip in clips:
        file = real / "stations" / clip["file"]
        for frame in open_sequence(file, ReadOptions(rotate=90)).iterate_frames():
            if (png := real / f"stations/frames/{file.stem}_{frame.index:03}.png").exists():
                expected = read_thermal(png, ReadOptions(scale=0.01)).values
                np.testing.assert_array_equal(frame.thermal.values, expected)
                compared_count += 1
        assert frame.index + 1 == int(clip["frames"])
    assert (len(clips), compared_count) == (19, 38)
