"""Records as network input arrays."""

from collections.abc import Sequence

import numpy as np

from thermojax.data.references import RecordReference
from thermojax.data.sampling.plans import Example
from thermojax.imaging.color import RgbImage, normalize_rgb
from thermojax.imaging.images import resize_image
from thermojax.imaging.thermal import Encoding

_MAX_CACHE_BYTES = 1 << 30


class Examples:
    """Pairs resized to a square: `visible` [size, size, 3], `thermal` [size, size, 1], `sensor`.

    Both are float32, and [-1, 1] is their encoding's range. A sensor that is not one of `sensors`
    gets the first label. Up to a gigabyte of resized pairs is kept in memory.
    """

    def __init__(
        self,
        references: Sequence[RecordReference],
        size: int,
        encoding: Encoding,
        sensors: Sequence[str],
    ) -> None:
        self.references = references
        self.size = size
        self.encoding = encoding
        self.labels = {sensor: label for label, sensor in enumerate(sensors)}
        self.sensor_labels = np.array(
            [self.labels.get(reference.sensor, 0) for reference in references], np.int32
        )
        self._cache: dict[int, tuple[RgbImage, np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self.references)

    def __getitem__(self, index: int) -> Example:
        visible, thermal = self._cache.get(index) or self._read_pair(index)
        label = self.sensor_labels[index, ...]
        return {"visible": normalize_rgb(visible), "thermal": thermal, "sensor": label}

    def read_view(self, view: str, index: int) -> np.ndarray:
        visible, thermal = self._cache.get(index) or self._read_pair(index)
        return thermal if view == "thermal" else normalize_rgb(visible)

    def _read_pair(self, index: int) -> tuple[RgbImage, np.ndarray]:
        record = self.references[index].read()
        assert record.visible is not None and record.thermal
        values = resize_image(
            self.encoding.convert_values(record.thermal, record.source), self.size, self.size
        )
        if self.encoding.unit == "display":
            values = values.clip(0, 255)  # Bicubic resizing overshoots.
        pair = (
            resize_image(record.visible, self.size, self.size),
            self.encoding.encode(values)[..., None],
        )
        if len(self._cache) * sum(view.nbytes for view in pair) < _MAX_CACHE_BYTES:
            self._cache[index] = pair
        return pair
