"""The inputs and results of the Python API, on models built from fake networks."""

import ast
import io
import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import thermojax
from thermojax import Thermal, UserError
from thermojax.imaging import tables
from thermojax.imaging.formats.thermal_files import write_thermal
from thermojax.imaging.palettes import colorize_fractions
from thermojax.imaging.thermal import Encoding, serialize_encoding
from thermojax.pipelines import settings
from thermojax.pipelines.inference import photographs
from thermojax.runtime.face_model import FaceModel
from thermojax.runtime.inputs import list_inputs
from thermojax.runtime.translator import Translator

RGB = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
GRAY = RGB[..., 0]
RGBA = np.dstack([RGB, np.full_like(GRAY, 255)])
CELSIUS = (20 + GRAY / 16).astype(np.float32)
FACES = [{"box": [4.0, 2.0, 20.0, 18.0]}]
EYE_LANDMARKS = [[10, 9], [20, 10], [15, 14], [11, 18], [19, 19]]
CELSIUS_ENCODING = Encoding("celsius", 20, 40)
DISPLAY_ENCODING = Encoding("display")
FACE_METHODS = ("detect", "locate", "classify", "embed")


def predict_thermal(image, label):
    assert image.dtype == np.uint8 and image.shape == (16, 16, 3)
    return 20 + label + (image @ np.float32([0.01, 0.02, 0.03]))


def predict_faces(batch):
    """Returns outputs that all depend on the pixel values and on the channel order."""
    (images,) = batch.values()
    means = (images @ np.arange(1, images.shape[-1] + 1)).mean((1, 2))[:, None] / 2000
    return {
        "boxes": np.array([2, 2, 10, 10]) + 4 * means[..., None],
        "scores": 0.5 + means / 2,
        "landmarks": np.ones((1, 5, 2)) * 16 * means[..., None],
        "confidence": np.tile(means, 5),
        "probabilities": np.hstack([means, 1 - means]),
        "embedding": images.reshape(len(images), -1),
    }


def create_metadata(view="visible", encoding=DISPLAY_ENCODING):
    return {
        "tasks": ["detect", "landmarks", "classify", "embed"],
        "view": view,
        "encoding": serialize_encoding(encoding),
        "size": 16,
        "crop": {"size": 8, "context": 1.2},
        "classes": ["glasses", "none"],
        "usual_box": None,
        "simulated": True,
    }


def create_face_model(view="visible", encoding=DISPLAY_ENCODING):
    return FaceModel.create(create_metadata(view, encoding), predict_faces, np.asarray)


def call_face_method(model, method, image, faces=FACES):
    return model.detect(image) if method == "detect" else getattr(model, method)(image, faces)


def assert_same_faces(model, image, expected_image):
    for method in FACE_METHODS:
        expected = call_face_method(model, method, expected_image)
        assert expected
        np.testing.assert_equal(call_face_method(model, method, image), expected)


def decode_png(content):
    return np.asarray(Image.open(io.BytesIO(content)))


@pytest.fixture
def translator():
    return Translator(predict_thermal, 16, CELSIUS_ENCODING, ["sharp", "soft"], False)


GRAY_AS_RGB = np.dstack([GRAY] * 3)
VISIBLE_INPUTS = {
    "float64": (RGB / 255, RGB),
    "float16": ((RGB / 255).astype(np.float16), RGB),
    "rounding_error": (RGB / 255 * 1.0001 - 1e-5, RGB),
    "whole_floats": (RGB.astype(np.float32), RGB),
    "int64": (RGB.astype(np.int64), RGB),
    "negative_strides": (RGB[..., ::-1].copy()[..., ::-1], RGB),
    "gray": (GRAY, GRAY_AS_RGB),
    "gray_channel": (GRAY[..., None] / 255, GRAY_AS_RGB),
    "rgba": (RGBA, RGB),
    "float_rgba": (RGBA / 255, RGB),
    "transparent": (RGBA * np.uint8([1, 1, 1, 0]), np.zeros_like(RGB)),
    "pil_rgb": (Image.fromarray(RGB), RGB),
    "pil_rgba": (Image.fromarray(RGBA), RGB),
    "pil_palette": (Image.fromarray(GRAY).convert("P"), GRAY_AS_RGB),
    "pil_int32": (Image.fromarray(GRAY.astype(np.int32)), GRAY_AS_RGB),
    "pil_float": (Image.fromarray((GRAY / 255).astype(np.float32)), GRAY_AS_RGB),
}


@pytest.mark.parametrize(("image", "expected"), VISIBLE_INPUTS.values(), ids=VISIBLE_INPUTS)
def test_equivalent_visible_inputs_give_equal_results(translator, image, expected):
    np.testing.assert_array_equal(translator(image).values, translator(expected).values)
    assert_same_faces(create_face_model(), image, expected)


def test_jax_arrays_and_paths_are_accepted(translator, tmp_path):
    path = tmp_path / "photo.png"
    Image.fromarray(RGB).save(path)
    for image in (jnp.asarray(RGB), jnp.asarray(RGB) / 255, path, str(path)):
        np.testing.assert_array_equal(translator(image), translator(RGB))
        assert_same_faces(create_face_model(), image, RGB)
    np.testing.assert_allclose(
        translator(jnp.asarray(RGB / 255, jnp.bfloat16)), translator(RGB), atol=0.1
    )
    with pytest.raises(UserError, match=r"outside jax\.jit"):
        jax.jit(lambda image: translator(image).values)(RGB)


def test_a_pil_image_is_rotated_like_its_file(translator, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(tmp_path / "photo.jpg", exif=exif)
    result = translator(Image.open(tmp_path / "photo.jpg"))
    assert result.shape == (32, 24)
    np.testing.assert_array_equal(result, translator(tmp_path / "photo.jpg"))


INVALID_INPUTS = {
    "channels_first": (np.moveaxis(RGB, -1, 0), "np.moveaxis"),
    "channels_first_batch": (np.moveaxis(RGB, -1, 0)[None], "np.moveaxis"),
    "signed_range": (RGB / 127.5 - 1, r"\(image \+ 1\) / 2"),
    "fractional_255": (RGB * 0.9, "image / 255"),
    "uint16": (RGB.astype(np.uint16) * 257, "image / 65535"),
    "nan": (np.where(RGB > 250, np.nan, 0.5), "NaN"),
    "masked": (np.ma.masked_greater(RGB, 250), "filled"),
    "empty": (RGB[:0], "empty"),
    "empty_pil": (Image.new("RGB", (0, 0)), "at least one pixel"),
    "two_channels": (RGB[..., :2], "1, 3 or 4 channels"),
    "vector": (GRAY[0], "1, 3 or 4 channels"),
    "five_axes": (RGB[None, None], "1, 3 or 4 channels"),
    "boolean": (GRAY > 9, "dtype is bool"),
    "none": (None, "type is NoneType"),
    "bytes": (b"\x89PNG", "type is bytes"),
    "dictionary": ({"image": RGB}, "type is dict"),
    "nested_lists": (RGB.tolist(), "np.array"),
    "missing_file": ("missing.png", "missing.png cannot be read"),
    "invalid_batch_item": ([RGB, None], "image 1 of the batch"),
}


@pytest.mark.parametrize(("image", "message"), INVALID_INPUTS.values(), ids=INVALID_INPUTS)
def test_invalid_images_raise_a_user_error(translator, image, message):
    with pytest.raises(UserError, match=message):
        translator(image)
    for view in ("visible", "both"):
        for method in ("detect", "classify", "embed"):
            with pytest.raises(UserError, match=message if view == "visible" else None):
                getattr(create_face_model(view), method)(image)
    with pytest.raises(UserError):
        create_face_model("thermal").detect(image)


def test_visible_models_reject_thermal_images(translator):
    for function in (translator, create_face_model().detect):
        with pytest.raises(UserError, match="takes visible images"):
            function(Thermal(CELSIUS, "celsius"))


@pytest.mark.parametrize("sensor", ["sharpp", 1])
def test_an_unknown_sensor_raises_a_user_error(translator, sensor):
    with pytest.raises(UserError, match=r"no sensor .*sharp"):
        translator(RGB, sensor)


@pytest.mark.parametrize("create_batch", [list, tuple, iter, np.stack, jnp.array])
@pytest.mark.parametrize("images", [[RGB, 255 - RGB], [GRAY, 255 - GRAY], [RGB], [GRAY]])
def test_a_batch_gives_one_result_for_each_image(translator, create_batch, images):
    stacked = np.asarray(translator(create_batch(images), sensor="soft"))
    assert stacked.shape == (len(images), 24, 32)
    np.testing.assert_array_equal(stacked, [translator(image, "soft").values for image in images])
    model = create_face_model()
    faces = [FACES, []][: len(images)]
    for method in FACE_METHODS:
        np.testing.assert_equal(
            call_face_method(model, method, create_batch(images), faces),
            [call_face_method(model, method, *pair) for pair in zip(images, faces, strict=True)],
        )


def test_a_list_may_be_empty_or_mix_sizes(translator):
    assert translator([]) == create_face_model().detect([]) == []
    assert [result.shape for result in translator([RGB, GRAY[:9]])] == [(24, 32), (9, 32)]


def test_equivalent_thermal_inputs_give_equal_results(tmp_path):
    model = create_face_model("thermal", CELSIUS_ENCODING)
    thermal = Thermal(CELSIUS, "celsius")
    np.save(tmp_path / "frame.npy", CELSIUS)
    tiff = write_thermal(tmp_path / "frame", thermal)
    for image in (
        CELSIUS,
        CELSIUS[..., None],
        np.dstack([CELSIUS] * 3),
        jnp.asarray(CELSIUS),
        Thermal(jnp.asarray(CELSIUS)[..., None], "celsius"),
        Image.fromarray(CELSIUS),
        Image.open(tiff),
        tiff,
        tmp_path / "frame.npy",
    ):
        assert_same_faces(model, image, thermal)
    assert model.detect(np.stack([CELSIUS] * 3)) == [model.detect(thermal)] * 3


def test_a_pil_image_keeps_the_unit_that_its_file_declares(tmp_path):
    thermal = Thermal(CELSIUS + 200, "celsius")
    image = Image.open(write_thermal(tmp_path / "frame", thermal))
    assert_same_faces(create_face_model("thermal"), image, thermal)


def test_8_bit_thermal_inputs_are_display_intensity():
    model = create_face_model("thermal")
    false_color = colorize_fractions(GRAY / 255, "turbo")
    for image in (GRAY, GRAY_AS_RGB / 255, Image.fromarray(GRAY), false_color, false_color / 255):
        assert_same_faces(model, image, Thermal(GRAY.astype(np.float32), "display"))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (GRAY / 255, r"states no unit.*Thermal\(values"),
        (CELSIUS + 273.15, "states no unit"),
        (GRAY, "holds display intensity, but the model was trained on °C"),
        (GRAY.astype(np.uint16) + 30000, r"--scale=K.*SOURCE:scale=K.*ReadOptions\(scale=K\)"),
        (RGB, "no known thermal palette"),
        (Thermal(CELSIUS, "kelvin"), "unit is 'kelvin'"),
        (Thermal(RGB, "display"), r"one \(height, width\) image"),
        (Thermal(np.where(GRAY > 250, np.nan, CELSIUS), "celsius"), "NaN"),
    ],
)
def test_invalid_thermal_inputs_name_the_remedy(image, message):
    with pytest.raises(UserError, match=message):
        create_face_model("thermal", CELSIUS_ENCODING).detect(image)


def test_a_model_of_both_views_rejects_only_ambiguous_images(tmp_path):
    model = create_face_model("both")
    thermal = Thermal(CELSIUS, "celsius")
    np.save(tmp_path / "frame.npy", CELSIUS)
    for image in (RGB / 255, Image.fromarray(RGB)):
        assert_same_faces(model, image, RGB)
    for image in (CELSIUS, Image.fromarray(CELSIUS), tmp_path / "frame.npy"):
        assert_same_faces(model, image, thermal)
    for image in (GRAY, Image.fromarray(GRAY), tmp_path / "face.png"):
        with pytest.raises(UserError, match=r"read_picture.*read_thermal"):
            model.embed(image)


@pytest.mark.parametrize("method", ["locate", "classify", "embed"])
@pytest.mark.parametrize(
    ("image", "faces", "message"),
    [
        (RGB, FACES[0], "list of dictionaries"),
        (RGB, [[4, 2, 20, 18]], "list of dictionaries"),
        (RGB, [{"box": [4, 2, 20]}], "x0, y0, x1, y1"),
        (RGB, [{"box": "face"}], "x0, y0, x1, y1"),
        (RGB, [{"box": [20, 2, 8, 8]}], "x0 <= x1"),
        ([RGB, RGB], [FACES], "list of 2 lists"),
        ([RGB], FACES, "one such list for each image"),
    ],
)
def test_invalid_faces_raise_a_user_error(method, image, faces, message):
    with pytest.raises(UserError, match=message):
        call_face_method(create_face_model(), method, image, faces)


def test_embed_defaults_to_one_face_and_validates_landmarks():
    model = create_face_model()
    np.testing.assert_equal(model.embed(RGB), model.embed(RGB, [{}]))
    (aligned,) = model.embed(RGB, [{"landmarks": EYE_LANDMARKS}])
    assert not np.allclose(aligned["embedding"], model.embed(RGB)[0]["embedding"])
    with pytest.raises(UserError, match=r"\[x, y\] pairs"):
        model.embed(RGB, [{"landmarks": [1, 2, 3, 4, 5]}])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, False), ({"tasks": ["detect"]}, True), ({"uses_tiling": True}, True)],
)
def test_metadata_determines_tiling(changes, expected):
    tile_counts = []

    def count_tiles(batch):
        tile_counts.append(len(batch["frame"]))
        return predict_faces(batch)

    FaceModel.create(create_metadata() | changes, count_tiles, np.asarray).detect(RGB)
    assert (tile_counts[0] > 1) == expected


def test_thermal_converts_to_an_array_and_has_a_short_repr():
    thermal = Thermal(CELSIUS, "celsius", generated=True)
    assert np.asarray(thermal) is CELSIUS and thermal.shape == (24, 32)
    assert not np.shares_memory(np.array(thermal), CELSIUS)
    assert np.asarray(thermal, np.float64).dtype == np.float64
    assert repr(thermal) == (
        "Thermal(shape=(24, 32), unit='celsius', min=20, max=35.938, generated=True)"
    )


def test_thermal_has_a_png_preview():
    np.testing.assert_array_equal(decode_png(Thermal(CELSIUS, "celsius")._repr_png_()), GRAY)
    np.testing.assert_array_equal(decode_png(Thermal(GRAY // 2, "display")._repr_png_()), GRAY // 2)
    with_nan = Thermal(np.array([[np.nan, 20, 30]]), "celsius")
    assert decode_png(with_nan._repr_png_()).tolist() == [[0, 0, 255]]
    assert decode_png(Thermal(np.zeros((6, 3000)), "counts")._repr_png_()).shape == (2, 1000)


def test_a_photograph_has_a_png_preview_and_behaves_as_an_array(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "photo.png")
    image = thermojax.read_picture(tmp_path / "photo.png")
    np.testing.assert_array_equal(decode_png(image[2:9]._repr_png_()), RGB[2:9])
    assert repr(image) == "ImageArray(shape=(24, 32, 3), dtype=uint8)"
    assert repr(image[0, 0]) == repr(RGB[0, 0]) and image[0]._repr_png_() is None
    assert type(image / 255) is type(np.stack([image])) is np.ndarray
    assert type(image.max()) is np.uint8 and type(image.mean()) is np.float64
    for result in (
        jax.jit(lambda x: x)(image),
        cv2.resize(image, (32, 24)),
        pickle.loads(pickle.dumps(image)),
    ):
        np.testing.assert_array_equal(result, RGB)


def test_align_face_accepts_each_image_type():
    expected = thermojax.align_face(RGB, EYE_LANDMARKS, 20)
    assert decode_png(expected._repr_png_()).shape == (20, 20, 3)
    for image in (Image.fromarray(RGB), jnp.asarray(RGB)):
        np.testing.assert_array_equal(thermojax.align_face(image, EYE_LANDMARKS, 20), expected)
    aligned = thermojax.align_face(Thermal(CELSIUS, "celsius", simulated=True), EYE_LANDMARKS, 20)
    assert aligned.unit == "celsius" and aligned.simulated
    np.testing.assert_array_equal(aligned, thermojax.align_face(CELSIUS, EYE_LANDMARKS, 20))
    with pytest.raises(UserError, match=r"\[x, y\] pairs"):
        thermojax.align_face(RGB, FACES)


def test_photographs_are_not_annotated_with_a_thermal_model(monkeypatch):
    monkeypatch.setattr(photographs, "load_face_model", lambda *_: create_face_model("thermal"))
    with pytest.raises(UserError, match="runs/detector takes thermal images"):
        photographs.create_annotator("runs/detector")


def test_file_functions_accept_one_path_and_reject_arrays(tmp_path):
    path = tmp_path / "photo.png"
    for inputs in (path, str(path), [path]):
        assert [str(found) for found in list_inputs(inputs, {".png"})] == [str(path)]
    with pytest.raises(UserError, match="load_translator"):
        thermojax.translate(tmp_path, [RGB], tmp_path / "out")


@pytest.mark.parametrize(
    "overrides",
    [
        {"train.steps": 5},
        {"train": {"steps": np.int64(5)}},
        {"train.steps": "5", "train.epochs": None},
        "train.steps=5",
    ],
)
def test_override_forms_are_equivalent(overrides):
    expected = thermojax.load_config("favtgan:paper", ["train.steps=5"])
    assert thermojax.load_config("favtgan:paper", overrides).to_dict() == expected.to_dict()


def test_mapping_overrides_take_none_booleans_and_paths(tmp_path):
    overrides = {
        "train": {"steps": None, "max_minutes": 2, "learning_rate": 1 / 3},
        "eval.perceptual": True,
        "data.source": tmp_path / "a=b c",
        "init_from": None,
    }
    config = thermojax.load_config("favtgan", overrides)
    assert config.train.steps is None and config.train.max_minutes == 2
    assert config.train.learning_rate == 1 / 3 and config.eval.perceptual is True
    assert config.data.source == str(tmp_path / "a=b c") and config.init_from == ""
    epochs = thermojax.load_config("favtgan:paper").train.epochs
    assert epochs
    assert thermojax.load_config("favtgan:paper", {"train.steps": None}).train.epochs == epochs


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.step": 5}, "Did you mean train.steps"),
        ({"train.steps": 2.5}, "Cannot set train.steps"),
        ({"train.steps": True}, "Cannot set train.steps"),
        ({"seed": None}, "Cannot set seed to None"),
        ({"data.test_subjects": ["a", "b"]}, "takes a string"),
        ([("train.steps", 5)], "Invalid override"),
        (5, "Invalid override"),
    ],
)
def test_invalid_overrides_raise_a_user_error(overrides, message):
    with pytest.raises(UserError, match=message):
        thermojax.load_config("favtgan", overrides)


def test_an_added_key_changes_the_identity_only_when_it_is_not_the_default():
    assert settings.get_identity_settings({"seed": 1, "loss.gan_mode": "lsgan"}) == {"seed": 1}
    assert settings.get_identity_settings({"loss.gan_mode": "hinge"}) == {"loss.gan_mode": "hinge"}


def test_a_config_without_a_train_section_names_its_command():
    with pytest.raises(UserError, match="thermojax synthesize --config"):
        settings.validate_config(thermojax.load_config("synthesize"))


def test_find_header_prefers_the_highest_score_and_then_the_earliest_line():
    def count_columns(names):
        return len({"skin", "oral"} & set(names))

    text = "Skin\nSkin,Oral\n35,37\nOral,Skin\n"
    assert tables.find_header(text, "a.csv", str.lower, count_columns) == (",", 2, ["skin", "oral"])
    assert tables.find_header("a,b\n", "a.csv", str.lower, count_columns) is None


def test_dir_and_type_checking_imports_list_the_exports():
    imports = {
        alias.asname: node.module.removeprefix("thermojax.")
        for node in ast.walk(ast.parse(Path(thermojax.__file__).read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("thermojax.")
        for alias in node.names
        if alias.name == alias.asname
    }
    assert imports == thermojax._EXPORT_MODULES
    assert {name for name in dir(thermojax) if not name.startswith("_")} == set(imports)


def test_importing_the_package_and_previewing_load_no_large_library():
    script = (
        "import sys, thermojax; dir(thermojax); assert 'numpy' not in sys.modules; import numpy;"
        "assert thermojax.Thermal(numpy.eye(4), 'celsius')._repr_png_();"
        "assert not {'jax', 'cv2', 'PIL', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
