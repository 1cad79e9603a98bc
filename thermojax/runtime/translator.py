"""A trained translator as a function from visible images of any size to thermal images."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from jaxtyping import Float

from thermojax.errors import UserError, format_suggestion
from thermojax.imaging.color import RgbImage
from thermojax.imaging.conversion import ImageLike, convert_to_visible, split_batch
from thermojax.imaging.images import resize_image
from thermojax.imaging.thermal import Encoding, Thermal


@dataclasses.dataclass(frozen=True)
class Translator:
    """A translation network with its preprocessing and postprocessing.

    Attributes:
        network: Maps a (size, size, 3) image and a sensor label to values in the encoding's unit.
    """

    network: Callable[[RgbImage, int], Float[np.ndarray, "size size"]]
    size: int
    encoding: Encoding
    sensors: Sequence[str]
    simulated: bool

    def get_sensor_label(self, sensor: str | None) -> int:
        """Returns the index of a case-insensitive sensor name, or 0 for None."""
        if sensor is None:
            return 0
        names = [name.casefold() for name in self.sensors]
        if not isinstance(sensor, str) or sensor.casefold() not in names:
            suggestion = format_suggestion(str(sensor), self.sensors)
            raise UserError(f"The model has no sensor {sensor!r}. {suggestion}")
        return names.index(sensor.casefold())

    @overload
    def __call__(self, picture: ImageLike, sensor: str | None = None) -> Thermal: ...

    @overload
    def __call__(
        self, picture: list[Any] | tuple[Any, ...] | Iterator[Any], sensor: str | None = None
    ) -> list[Thermal]: ...

    def __call__(self, picture: Any, sensor: str | None = None) -> Thermal | list[Thermal]:
        """Returns a thermal image of the input's size, or a list of them for a batch.

        Each image is resized to the trained size and runs alone, so its result does not depend on
        the rest of a batch.

        Args:
            picture: An image that `convert_to_visible` accepts, or a list or stack of them.
            sensor: The name of the sensor to imitate. The default is the first.

        Raises:
            UserError: If an image's type, shape or range is unsupported, or `sensor` is unknown.
        """
        label = self.get_sensor_label(sensor)
        batch = split_batch(picture)
        if batch is None:
            return self._translate_image(convert_to_visible(picture), label)
        return [
            self._translate_image(convert_to_visible(image, f"image {index} of the batch"), label)
            for index, image in enumerate(batch)
        ]

    def _translate_image(self, image: RgbImage, label: int) -> Thermal:
        values = self.network(resize_image(np.asarray(image), self.size, self.size), label)
        values = resize_image(values, *image.shape[:2]).clip(self.encoding.low, self.encoding.high)
        if self.encoding.unit != "celsius":
            values = np.rint(values)
        return Thermal(values, self.encoding.unit, generated=True, simulated=self.simulated)
