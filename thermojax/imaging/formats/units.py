"""The unit of stored values. They are °C only if the file, an option or their range says so."""

import dataclasses
import re
from collections.abc import Iterable

import numpy as np

from thermojax.errors import UserError, format_suggestion
from thermojax.imaging import images, palettes, planck
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.telemetry import remove_telemetry_rows
from thermojax.imaging.thermal import ZERO_CELSIUS, Thermal

CONDITION_NAMES = frozenset(field.name for field in dataclasses.fields(planck.Conditions))

_TO_CELSIUS = {"celsius": (1, 0), "kelvin": (1, -ZERO_CELSIUS), "fahrenheit": (5 / 9, -160 / 9)}
_MIN_CELSIUS = -100
_MAX_CELSIUS = 2000
_MAX_VALUE = np.float64(1e30)  # Any scale keeps smaller values finite in float32.
_PALETTE_NAMES = palettes.PALETTES + palettes.GRAY_PALETTES

# The unit that follows a number in a cell.
UNIT_SUFFIX = re.compile(r"(?<=\d)\s?(?:[°º]\s?[CFK]|[℃℉]|K\b)")

_DEGREES = r"(?:[°º˚]|\bdeg(?:rees?)?\.?|(?:\bunits?|[单單]位)\W*)[ _]?"
_UNIT_PATTERNS = {
    "celsius": rf"celsius|centigrade|℃|[摄攝摂]氏|{_DEGREES}C\b|[(\[]C[)\]]",
    "fahrenheit": rf"fahrenheit|℉|[华華]氏|{_DEGREES}F\b|[(\[]F[)\]]",
    "kelvin": rf"kelvin|[开開](?:氏|尔文|爾文)|克耳文|(?:{_DEGREES}|\bin )K\b|[(\[]K[)\]]",
}
_SETTING_NAME = r"(?:refl|atmos|ambient|background|window|optic|反射|[环環]境|大[气氣]|背景)"
_SETTING_VALUE = (
    r"\d{1,6}(?:[.,]\d{1,6})?[\s,;|\"]{0,4}"
    r"(?:(?:[°º]|deg(?:rees?)?)? ?(?:[CFK]\b|celsius|fahrenheit|kelvin)|[℃℉])"
)
# A camera's setting has a unit of its own, and a path may hold any word.
_UNRELATED_TEXT = re.compile(
    rf"{_SETTING_VALUE} {_SETTING_NAME}(?![^\d\n]{{0,80}}\d)"
    rf"|{_SETTING_NAME}(?:(?!\ball\b|\bvalues\b)[^\d\n])*(?:{_SETTING_VALUE})?"
    r"|(?:\b[A-Z]:)?\\[^,;\t|\n]*|(?<!\d)/[^\s/]+/\S*",
    re.IGNORECASE,
)
_FAHRENHEIT_HINT = re.compile(
    rf"{_UNIT_PATTERNS['fahrenheit']}|(?:\bin |temp(?:erature)?s?[\W_]*|\d )F\b", re.IGNORECASE
)


def parse_declared_unit(lines: Iterable[str], origin: object, options: ReadOptions) -> str:
    """Returns the unit that the text around a grid declares for it, or an empty string.

    >>> parse_declared_unit(["All values °F, ambient 21 °C"], "a.csv", ReadOptions())
    'fahrenheit'
    """
    text = "\n".join(lines)
    related_text = _UNRELATED_TEXT.sub(" ", text)
    units = [u for u, p in _UNIT_PATTERNS.items() if re.search(p, related_text, re.IGNORECASE)]
    if len(units) > 1:
        raise UserError(f"{origin} names both {' and '.join(units)}. Remove the wrong one.")
    # The range of values excludes kelvin, but a cool scene in °F passes for °C.
    if not (units or options.unit or options.scale) and (hint := _FAHRENHEIT_HINT.search(text)):
        raise UserError(
            f"{origin} mentions {hint[0].strip()!r}, but does not say that it is the unit of its "
            "pixels. State --unit=fahrenheit or --unit=celsius."
        )
    return units[0] if units else ""


def interpret_values(
    stored: np.ndarray, origin: object, options: ReadOptions, unit: str = ""
) -> Thermal:
    """Assigns a unit to stored values, and converts temperatures to °C.

    uint8 is display intensity. Otherwise the file's `unit` applies, then `options`, then
    `_infer_unit`. Telemetry rows are removed.

    Raises:
        UserError: If `stored` is not one finite image, or its unit is unknown or contradictory.
    """
    if conditions := [name for name in CONDITION_NAMES if getattr(options, name) is not None]:
        raise UserError(
            f"{origin} has no Planck constants, so {min(conditions)} cannot apply to it."
        )
    if options.palette not in (None, *_PALETTE_NAMES):
        hint = format_suggestion(str(options.palette), _PALETTE_NAMES)
        raise UserError(f"There is no palette {options.palette!r}. {hint}")
    if unit == "celsius" and not options.scale and options.unit is None and _is_plausible(stored):
        return Thermal(remove_telemetry_rows(stored).astype(np.float32), "celsius")
    stored = _extract_single_image(stored, origin)
    if stored.dtype == np.uint8:
        if options.scale or options.unit not in (None, "display"):
            raise UserError(
                f"{origin} is an 8-bit display image, which holds no temperatures or counts. "
                "Use the camera's radiometric or 16-bit files."
            )
        intensity = palettes.convert_to_intensity(stored, origin, options.palette or "")
        return Thermal(intensity, "display")

    stored = remove_telemetry_rows(stored)
    if unit and (
        options.unit not in (None, "display", unit) or (options.scale and unit != "counts")
    ):
        raise UserError(f"{origin} says that it holds {unit}; give it no other unit or scale.")
    if options.scale:
        if options.unit in _TO_CELSIUS:
            raise UserError("A scale converts counts to °C; give either a scale or a unit.")
        scale = options.scale
        offset = -ZERO_CELSIUS if options.offset is None else options.offset
    else:
        unit = unit or options.unit or _infer_unit(stored, origin)
        if unit not in _TO_CELSIUS:
            return Thermal(stored.astype(np.float32), "counts")
        scale, offset = _TO_CELSIUS[unit]
    celsius = np.empty(stored.shape, np.float32)
    for rows in images.split_rows(stored.shape):
        celsius[rows] = stored[rows].astype(np.float64) * scale + offset
    if not (_is_plausible(celsius) or _MIN_CELSIUS < np.median(celsius) < _MAX_CELSIUS):
        raise UserError(
            f"{origin} would have a median of {np.median(celsius):.0f} °C. Check its unit or scale."
        )
    return Thermal(celsius, "celsius")


def _is_plausible(celsius: np.ndarray) -> bool:
    """Returns whether this is one float image wholly in range, which spares the slower checks."""
    return bool(
        celsius.ndim == 2
        and celsius.dtype.kind == "f"
        and 0 < celsius.size <= images.MAX_PIXELS
        and celsius.min() > _MIN_CELSIUS
        and celsius.max() < _MAX_CELSIUS
    )


def _extract_single_image(stored: np.ndarray, origin: object) -> np.ndarray:
    """Returns one finite (h, w) channel, or uint8 RGB."""
    if stored.ndim == 3 and len(stored) == 1 and stored.shape[2] > 4:
        stored = stored[0]
    if stored.ndim == 3 and 0 < stored.shape[2] <= 3 and (stored == stored[..., :1]).all():
        stored = stored[..., 0]
    is_rgb = stored.ndim == 3 and stored.shape[2] == 3 and stored.dtype == np.uint8
    if stored.dtype.kind not in "uif" or not (stored.ndim == 2 or is_rgb):
        raise UserError(
            f"{origin} holds {stored.dtype} in the shape {stored.shape}. A thermal image is one "
            "grid of numbers."
        )
    images.validate_pixel_count(stored.shape, origin)
    # NaN fails both comparisons.
    if (
        stored.dtype.kind == "f"
        and not -_MAX_VALUE < float(stored.min()) <= float(stored.max()) < _MAX_VALUE
    ):
        invalid_count = np.count_nonzero(~(np.abs(stored) < _MAX_VALUE))
        raise UserError(
            f"{origin} has {invalid_count} pixels that are NaN, infinite or beyond "
            f"{_MAX_VALUE:g}. Fill or crop them."
        )
    return stored


def _is_standardized(stored: np.ndarray) -> bool:
    """Returns whether values look centred, or standardized by an image's or a dataset's moments.

    ImageNet's moments map black to -2.1.
    """
    mean = abs(stored.mean(dtype=np.float64))
    deviation = stored.std(dtype=np.float64)
    return bool((mean <= 2.2 and deviation <= 2) or mean < 1e-4 * deviation)


def _infer_unit(stored: np.ndarray, origin: object) -> str:
    """Infers counts from integers and large whole floats, and °C from plausible temperatures."""
    if stored.dtype.kind != "f":
        return "counts"
    low, median, high = np.quantile(stored, (0.01, 0.5, 0.99))
    if median > 1000 and not (stored % 1).any():
        return "counts"
    if not -40 <= median <= 60 or high > 150 or max(-low, high) <= 1 or _is_standardized(stored):
        raise UserError(
            f"{origin} states no unit, and values from {stored.min():.6g} to {stored.max():.6g} "
            "are not evidently °C. State celsius, fahrenheit, kelvin, counts or display, with "
            "--unit=UNIT or SOURCE:unit=UNIT. In Python, use ReadOptions(unit=UNIT) for a file, "
            'and Thermal(values, "celsius") or Thermal(values, "display") for an array; '
            "display values are 0 to 255."
        )
    return "celsius"
