"""The ANU-Net pipeline's preprocessing of a frame."""

import dataclasses

import cv2
import numpy as np
from jaxtyping import Float

from thermojax.imaging.images import resize_image


@dataclasses.dataclass(frozen=True)
class Preparation:
    """Converts to grey, applies a 3x3 median, resizes to `size`, and reconstructs by PCA.

    Attributes:
        basis: The retained principal components, as rows. None skips the reconstruction.
    """

    size: int
    median: bool
    mean: Float[np.ndarray, " pixels"] | None = None
    basis: Float[np.ndarray, "components pixels"] | None = None

    def __call__(self, image: Float[np.ndarray, "h w c"]) -> Float[np.ndarray, "size size 1"]:
        gray = image.mean(-1, np.float32)
        pixels = resize_image(
            cv2.medianBlur(gray, 3) if self.median else gray, self.size, self.size
        )
        if self.basis is not None:  # Eq. 3.
            pixels = self.mean + self.basis @ (pixels.ravel() - self.mean) @ self.basis
        return pixels.reshape(self.size, self.size, 1)
