import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from flir_files import encode_fff, encode_image, encode_radiometric_jpeg
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from tiny import run_command

from thermojax import ReadOptions, UserError, read_picture, read_thermal
from thermojax.imaging import palettes, planck
from thermojax.imaging.formats.thermal_files import read_views
from thermojax.imaging.thermal import Encoding

CELSIUS = np.add.outer(np.linspace(20, 30, 48), np.linspace(0, 7, 64)).astype(np.float32)
GRAY = np.rint((CELSIUS - 20) * 15).astype(np.uint8)


@pytest.fixture
def two_half_paths(monkeypatch):
    """Applies Thermimage's atmosphere, with which these reference values were computed."""
    compute_transmission = planck.Planck.compute_transmission
    monkeypatch.setattr(
        planck.Planck,
        "compute_transmission",
        lambda camera, distance_m, *air: compute_transmission(camera, distance_m / 2, *air) ** 2,
    )


@pytest.mark.realdata
@pytest.mark.usefixtures("two_half_paths")
@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        ("IR_2412.jpg", [480, 640], (22.74, 29.01, 35.25, 23.73)),
        ("flir_example.jpg", [320, 240], (25.95, 26.58, 62.32, 26.18)),
        ("zenmuse_xtr.jpg", [512, 640], (15.93, 27.68, 59.73, 24.78)),
        ("frame_000000.fff", [512, 640], (9.56, 11.55, 12.58, 10.03)),
        ("SampleSEQ.seq", [480, 640], (18.60, 22.42, 38.27, 22.46)),
    ],
)
def test_real_camera_files_give_reference_temperatures(real, tmp_path, name, shape, expected):
    (summary,) = run_command("read", real / "radiometric" / name, f"--out={tmp_path}/a.npy").results
    assert (summary["shape"], summary["unit"]) == (shape, "celsius")
    values = summary["min"], summary["median"], summary["max"], np.load(tmp_path / "a.npy")[0, 0]
    assert values == pytest.approx(expected, abs=0.01)


@pytest.mark.realdata
def test_real_counts_and_false_color_are_decoded(real):
    counts = read_thermal(real / "radiometric/example_radiometric.tiff")
    assert (counts.unit, counts.values.min(), counts.values.max()) == ("counts", 6743, 7077)
    file = real / "radiometric/IR_2412.jpg"
    intensity = palettes.convert_to_intensity(read_picture(file), file)
    celsius = read_thermal(file).values
    without_overlay = np.s_[130:390, 20:520]
    assert (
        np.corrcoef(intensity[without_overlay].ravel(), celsius[without_overlay].ravel())[0, 1]
        > 0.85
    )


@pytest.mark.usefixtures("two_half_paths")
@pytest.mark.parametrize(
    ("counts", "conditions", "expected"),
    [
        (18109, {}, 23.6243),
        (18109, {"emissivity": 0.95, "distance_m": 1, "window_transmission": 0.96}, 24.0002),
        (
            20000,
            {"emissivity": 0.98, "distance_m": 2, "air_celsius": 22, "reflected_celsius": 22},
            33.72,
        ),
    ],
)
def test_planck_gives_thermimage_values(counts, conditions, expected):
    actual = planck.compute_object_celsius(
        np.array(counts), planck.Planck(), planck.Conditions(**conditions)
    )
    assert actual == pytest.approx(expected, abs=2e-4)


def test_atmosphere_applies_once_between_the_object_and_the_window():
    camera = planck.Planck()
    conditions = planck.Conditions(0.9, 30, 5, 15, 60, 40, 0.8)
    signal = camera.convert_to_counts
    transmission = camera.compute_transmission(30, 5, 60)
    at_window = transmission * (0.9 * signal(35) + 0.1 * signal(15)) + (1 - transmission) * signal(
        5
    )
    counts = np.array(0.8 * at_window + 0.2 * signal(40))
    assert planck.compute_object_celsius(counts, camera, conditions) == pytest.approx(35, abs=1e-6)


@given(st.floats(-40, 500), st.floats(-100, 100), st.floats(1, 500))
def test_planck_and_the_encoding_invert(celsius, low, span):
    camera = planck.Planck()
    encoding = Encoding("celsius", low, low + span)
    assert camera.convert_to_celsius(camera.convert_to_counts(celsius)) == pytest.approx(
        celsius, abs=1e-6
    )
    assert encoding.decode(encoding.encode(celsius)) == pytest.approx(celsius, abs=1e-6)


@pytest.mark.parametrize("png", [None, True, False])
@pytest.mark.parametrize("orders", ["<<", "<>", "><", ">>"])
def test_flir_files_are_read_in_any_byte_order(tmp_path, orders, png):
    frame = encode_fff(CELSIUS, *orders, png=png)
    for name, content in {"a.FFF": frame, "a.JPG": encode_radiometric_jpeg(frame)}.items():
        (tmp_path / name).write_bytes(content)
        np.testing.assert_allclose(read_thermal(tmp_path / name).values, CELSIUS, atol=0.02)


def test_flir_reader_handles_overrides_frames_and_truncation(tmp_path):
    file = tmp_path / "clip.seq"
    file.write_bytes(encode_fff(CELSIUS) + bytes(12) + encode_fff(CELSIUS + 5))
    assert read_thermal(file, frame=1).values.min() == pytest.approx(25, abs=0.02)
    max_celsius = read_thermal(file).values.max()
    assert read_thermal(file, ReadOptions(emissivity=0.9)).values.max() > max_celsius + 1
    assert read_thermal(file, ReadOptions(distance_m=50)).values.max() > max_celsius + 0.3
    with pytest.raises(UserError, match="no frame 2"):
        read_thermal(file, frame=2)
    for length in (10, 70, 3000):
        file.write_bytes(encode_fff(CELSIUS)[:length])
        with pytest.raises(UserError, match="cut short"):
            read_thermal(file)


@pytest.mark.parametrize("order", "<>")
def test_embedded_photo_is_cropped_to_the_thermal_field_of_view(tmp_path, order):
    photo = np.zeros((240, 320, 3), np.uint8)
    photo[50:170, 100:260] = 255
    frame = encode_fff(CELSIUS, record_order=order, photo=photo, overlay=(2.0, 20, -10))
    (tmp_path / "a.jpg").write_bytes(encode_radiometric_jpeg(frame))
    visible, _ = read_views(tmp_path / "a.jpg")
    assert visible.shape == (120, 160, 3) and visible.min() > 220


def save_array(path, array, **options):
    if path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, array, **options)
    else:
        Image.fromarray(array).save(path, **options)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {}),
        ("a.npy", {}),
        ("a.tif", {"byteorder": ">"}),
        ("a.tiff", {"compression": "tiff_lzw"}),
    ],
)
def test_counts_require_a_scale_and_display_images_have_no_temperature(tmp_path, name, options):
    counts = np.rint((CELSIUS + 273.15) * 100).astype(np.uint16)
    file = save_array(tmp_path / name, counts, **options)
    assert read_thermal(file).unit == "counts"
    np.testing.assert_array_equal(read_thermal(file).values, counts)
    np.testing.assert_allclose(
        read_thermal(file, ReadOptions(scale=0.01)).values, CELSIUS, atol=0.006
    )
    with pytest.raises(UserError, match="median of"):
        read_thermal(file, ReadOptions(unit="celsius"))
    save_array(file, GRAY, **options)
    assert read_thermal(file).unit == "display"
    for read_options in (
        ReadOptions(scale=0.01),
        ReadOptions(unit="celsius"),
        ReadOptions(emissivity=0.9),
    ):
        with pytest.raises(UserError, match=name):
            read_thermal(file, read_options)


@pytest.mark.parametrize("name", ["a.npy", "a.tif"])
def test_floats_are_celsius_only_if_the_range_is_unambiguous(tmp_path, name):
    file = tmp_path / name
    for dtype in ("<f4", ">f8"):
        np.testing.assert_array_equal(
            read_thermal(save_array(file, CELSIUS.astype(dtype))).values, CELSIUS
        )
    for other in (CELSIUS + 273.15, CELSIUS * 1.8 + 32, GRAY / 255, GRAY * 1.0):
        with pytest.raises(UserError, match="states no unit"):
            read_thermal(save_array(file, other))
    kelvin = read_thermal(save_array(file, CELSIUS + 273.15), ReadOptions(unit="kelvin"))
    np.testing.assert_allclose(kelvin.values, CELSIUS, atol=1e-4)
    with pytest.raises(UserError, match="NaN"):
        read_thermal(save_array(file, np.where(GRAY > 9, CELSIUS, np.nan)))


@pytest.mark.parametrize("name", palettes.PALETTES)
def test_false_color_is_converted_to_intensity(tmp_path, name):
    image = palettes.colorize_fractions(GRAY / 255, name)
    for file, error in (("a.png", 1), ("a.jpg", 4)):
        thermal = read_thermal(save_array(tmp_path / file, image, quality=92))
        assert thermal.unit == "display" and np.abs(thermal.values - GRAY).mean() < error


def test_photograph_is_rejected_as_a_thermal_image(tmp_path, faces):
    with pytest.raises(UserError, match="no known thermal palette"):
        read_thermal(faces / "visible/p0000_00.png")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.npy", "a.bmp"])
def test_truncated_files_are_rejected(tmp_path, name):
    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    file = save_array(tmp_path / name, noise.astype(np.uint16) if name == "a.tif" else noise)
    for length in (file.stat().st_size // 2, 9, 0):
        file.write_bytes(file.read_bytes()[:length])
        outcome = run_command("read", file)
        assert outcome.code == 2 and name in outcome.log


def test_oversized_files_and_pickles_are_rejected(tmp_path):
    png = bytearray(encode_image(GRAY, "PNG"))
    for side in (12_000, 60_000):
        png[16:24] = struct.pack(">2I", side, side)
        png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
        (tmp_path / "a.png").write_bytes(png)
        assert "120 million" in run_command("read", tmp_path / "a.png").log
    with open(tmp_path / "a.csv", "wb") as file:
        file.truncate(65 << 20)
    assert "limit of 64 MB" in run_command("read", tmp_path / "a.csv").log
    np.save(tmp_path / "a.npy", np.array([[{}]]), allow_pickle=True)
    assert "not a whole NumPy array of numbers" in run_command("read", tmp_path / "a.npy").log


@pytest.mark.parametrize(
    ("mode", "name"), [("RGBA", "é.PNG"), ("P", "a b.png"), ("CMYK", "a.JPG"), ("L", "a.bmp")]
)
def test_visible_files_in_any_mode_follow_exif_orientation(tmp_path, mode, name):
    upright = np.dstack([GRAY] * 3)
    exif = Image.Exif()
    is_rotated = mode != "L"
    exif[0x0112] = 6
    image = Image.fromarray(np.rot90(upright, is_rotated)).convert(
        mode, palette=Image.Palette.ADAPTIVE
    )
    image.save(tmp_path / name, **({"exif": exif} if is_rotated else {}))
    assert np.abs(read_picture(tmp_path / name) - upright.astype(int)).mean() < 2


@pytest.mark.parametrize(
    "values",
    [
        (GRAY - GRAY.mean()) / GRAY.std(),
        (GRAY / 255 - 0.449) / 0.226,
        (GRAY / 1000 - 0.449) / 0.226,
        GRAY / 110 - 1.15,
        GRAY - GRAY.mean(),
    ],
    ids=["z-scores", "imagenet", "dark imagenet", "overshoot", "centred"],
)
def test_standardized_floats_require_a_unit(tmp_path, values):
    file = save_array(tmp_path / "a.npy", values.astype(np.float32))
    with pytest.raises(UserError, match="states no unit"):
        read_thermal(file)
    assert read_thermal(file, ReadOptions(unit="celsius")).unit == "celsius"


def test_cold_scene_is_celsius(tmp_path):
    assert read_thermal(save_array(tmp_path / "a.npy", CELSIUS - 28)).unit == "celsius"


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize(("palette", "background"), [("jet", 0), ("jet", 255), ("turbo", 0)])
def test_small_false_color_region_is_decoded(tmp_path, name, palette, background):
    image = np.full((320, 480, 3), background, np.uint8)
    image[:48, :64] = palettes.colorize_fractions(GRAY / 255, palette)
    values = read_thermal(save_array(tmp_path / name, image, quality=92)).values
    assert np.median(np.abs(values[:48, :64] - GRAY)) < 4
    assert background or values[48:].mean() < 0.5


def test_colored_overlay_leaves_a_small_gray_region_gray(tmp_path):
    image = np.zeros((320, 480, 3), np.uint8)
    image[:48, :64] = GRAY[..., None]
    image[-20:, -20:] = 255, 0, 0
    values = read_thermal(save_array(tmp_path / "a.png", image)).values
    np.testing.assert_array_equal(values[:48, :64], GRAY)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_gray_palettes_set_the_polarity(tmp_path, channel_count):
    file = save_array(tmp_path / "a.png", np.dstack([GRAY] * channel_count).squeeze())
    for palette, expected in (("white_hot", GRAY), ("black_hot", 255 - GRAY)):
        actual = read_thermal(file, ReadOptions(palette=palette)).values
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
@pytest.mark.parametrize("is_color", [False, True])
@pytest.mark.parametrize("bit_count", [8, 10, 12, 14, 16])
def test_photograph_in_16_bits_keeps_its_brightness(tmp_path, name, is_color, bit_count):
    expected = np.dstack([GRAY, GRAY // 2, GRAY // 3] if is_color else [GRAY] * 3)
    samples = expected.astype(np.uint16) << bit_count - 8
    cv2.imwrite(tmp_path / name, samples[..., ::-1] if is_color else samples[..., 0])
    np.testing.assert_array_equal(read_picture(tmp_path / name), expected)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_tiff_follows_its_orientation(tmp_path, dtype, compression):
    for orientation in range(1, 9):
        image = Image.fromarray(CELSIUS.astype(dtype))
        image.getexif()[0x0112] = orientation
        image.save(tmp_path / "a.tif", exif=image.getexif(), compression=compression)
        expected = np.asarray(ImageOps.exif_transpose(image))
        np.testing.assert_array_equal(read_thermal(tmp_path / "a.tif").values, expected)
