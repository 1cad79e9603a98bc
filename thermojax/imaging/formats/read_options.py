"""Options that supply or override the metadata of thermal files."""

import dataclasses
import typing
from typing import Any

from thermojax.errors import UserError, format_suggestion, validate_ranges

UNITS = ("celsius", "fahrenheit", "kelvin", "counts", "display")
ROTATIONS = (90, 180, 270)


def _create_option_field(help: str, *value_range: float) -> Any:
    return dataclasses.field(default=None, metadata={"help": help, "range": value_range})


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Flags of `thermojax read`, and `:key=value` options of a source. None keeps the file's."""

    unit: str | None = _create_option_field(
        f"the unit of values whose file declares none: {', '.join(UNITS)}"
    )
    palette: str | None = _create_option_field(
        "the false-colour palette, instead of the best-fitting one; black_hot inverts grey"
    )
    scale: float | None = _create_option_field(
        "kelvin per count: 0.01 Lepton, Boson; 0.04 Tau", 1e-6, 10
    )
    offset: float | None = _create_option_field("°C at zero counts (default -273.15)", -1e5, 1e5)
    emissivity: float | None = _create_option_field(
        "the object's emissivity; skin has 0.98", 0.01, 1
    )
    distance_m: float | None = _create_option_field(
        "the distance to the object, in metres", 0, 10_000
    )
    air_celsius: float | None = _create_option_field("the air temperature, in °C", -90, 200)
    reflected_celsius: float | None = _create_option_field(
        "the reflected apparent temperature, in °C", -200, 2000
    )
    humidity_percent: float | None = _create_option_field(
        "the relative humidity, in percent", 0, 100
    )
    window_celsius: float | None = _create_option_field(
        "the temperature of an external window or lens, in °C", -200, 2000
    )
    window_transmission: float | None = _create_option_field(
        "the transmission of an external window or lens; 1 if there is none", 0.01, 1
    )
    air_paths: int | None = _create_option_field(
        "for FLIR files: 1 as in FLIR Tools (default), or 2 half paths as in Thermimage", 1, 2
    )
    rotate: int | None = _create_option_field("the clockwise rotation in degrees: 90, 180 or 270")
    fps: float | None = _create_option_field(
        "the frame rate of a sequence without timestamps", 1e-6, 100_000
    )

    def __post_init__(self) -> None:
        if self.unit not in (None, *UNITS):
            raise UserError(
                f"There is no unit {self.unit!r}. {format_suggestion(str(self.unit), UNITS)}"
            )
        if self.rotate not in (None, *ROTATIONS):
            raise UserError(f"rotate is {self.rotate!r}, but must be 90, 180 or 270 (clockwise).")
        if self.offset is not None and self.scale is None:
            raise UserError("An offset needs a scale: °C = scale * counts + offset.")
        ranges = {field.name: field.metadata["range"] for field in dataclasses.fields(self)}
        validate_ranges(
            vars(self), {name: value_range for name, value_range in ranges.items() if value_range}
        )

    def get_stated_options(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


OPTION_HELP = {f.name: f.metadata["help"] for f in dataclasses.fields(ReadOptions)}
OPTION_TYPES: dict[str, type] = {
    f.name: typing.get_args(f.type)[0] for f in dataclasses.fields(ReadOptions)
}
