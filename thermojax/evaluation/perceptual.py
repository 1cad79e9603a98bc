"""FID, KID and LPIPS of any generator's images, each with a 95% bootstrap interval."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from tqdm import tqdm

from thermojax.errors import UserError
from thermojax.evaluation.distributions import compute_fid, compute_kid
from thermojax.layers.platforms import jit_precisely
from thermojax.models.backbones import inception, vgg
from thermojax.models.weights import pretrained
from thermojax.models.weights.torch_files import read_state_dict
from thermojax.stats import intervals
from thermojax.storage import PathLike

Image = Float[np.ndarray, "h w channels"]

# FID and KID are at least quadratic in the image count, and are recomputed for each resample.
MAX_IMAGE_COUNT = 2000


@jit_precisely
def extract_pooled_features(weights: Any, images: Float[Array, "n h w 3"]) -> Any:
    """Returns InceptionV3 features. Resizing is bilinear without antialiasing, as pytorch-fid's."""
    shape = len(images), inception.SIZE, inception.SIZE, 3
    resized = jax.image.resize(images, shape, "bilinear", antialias=False)
    return inception.InceptionV3().apply(weights, resized)


@jit_precisely
def compute_pair_distance(
    weights: Any, channels: Any, pair: Float[Array, "2 h w 3"]
) -> Float[Array, ""]:
    features: Any = vgg.Vgg16().apply(weights, pair)
    return vgg.compute_feature_distance(
        [t[:1] for t in features], [t[1:] for t in features], channels
    )[0]


@functools.cache
def load_networks() -> tuple[Any, Any]:
    return jax.device_put((
        pretrained.load_pretrained(inception.InceptionV3(), pretrained.INCEPTION, inception.SIZE),
        pretrained.load_pretrained(vgg.Vgg16(), pretrained.VGG, 32),
    ))  # fmt: skip


def read_channel_weights(path: PathLike) -> list[np.ndarray]:
    """Reads LPIPS's `weights/v0.1/vgg.pth`, and returns the channel weights of each VGG layer."""
    arrays = read_state_dict(path)
    channel_weights = [
        arrays.get(f"lin{layer}.model.1.weight", np.zeros(0)).ravel() for layer in range(5)
    ]
    if tuple(map(len, channel_weights)) != vgg.WIDTHS:
        raise UserError(f"{path} does not hold LPIPS's channel weights for VGG; use its vgg.pth.")
    return channel_weights


class Perceptual:
    """Loads the networks, so that a missing file is reported before any long work."""

    def __init__(self, lpips: PathLike | None = None) -> None:
        self._inception, self._vgg = load_networks()
        self._channels = read_channel_weights(lpips) if lpips else None
        self.distance_name = "lpips" if lpips else "vgg_distance"

    def compute_distance(self, pair: tuple[Image, Image]) -> float:
        return float(compute_pair_distance(self._vgg, self._channels, _stack_as_rgb(pair)))

    def _extract_features(self, pair: tuple[Image, Image]) -> np.ndarray:
        return np.asarray(extract_pooled_features(self._inception, _stack_as_rgb(pair)))

    def __call__(self, pairs: Iterable[tuple[Image, Image]]) -> Iterator[tuple[str, Any]]:
        """Yields metrics for (real, generated) pairs in [-1, 1], of one or three channels."""
        measured = [
            (self._extract_features(pair), self.compute_distance(pair))
            for pair in _track_progress(pairs)
        ]
        yield from _compute_set_distances([features for features, _ in measured])
        distances = [distance for _, distance in measured]
        yield from _list_interval_entries(
            self.distance_name, intervals.compute_mean_interval(distances), len(distances)
        )

    def compare_sets(
        self, real: Iterable[Image], generated: Iterable[Image]
    ) -> Iterator[tuple[str, Any]]:
        """Yields FID and KID of unpaired images, truncating the larger set."""
        return _compute_set_distances(
            [*map(self._extract_features, _track_progress(zip(real, generated, strict=False)))]
        )


def _track_progress(pairs: Iterable[tuple[Image, Image]]) -> Iterable[tuple[Image, Image]]:
    return tqdm(pairs, "Perceptual metrics", leave=False, delay=1)


def _stack_as_rgb(pair: tuple[Image, Image]) -> Array:
    return jnp.broadcast_to(np.stack(pair).clip(-1, 1), (2, *pair[0].shape[:2], 3))


def _list_interval_entries(
    name: str, interval: intervals.Interval, image_count: int
) -> Iterator[tuple[str, Any]]:
    yield from zip((name, f"{name}_low", f"{name}_high"), interval, strict=True)
    yield f"{name}_weights", pretrained.INCEPTION if name in ("fid", "kid") else pretrained.VGG
    yield f"{name}_images", image_count


def _compute_set_distances(features: list[np.ndarray]) -> Iterator[tuple[str, Any]]:
    if len(features) < 2:
        raise UserError("FID and KID need at least two test images.")
    indices = np.linspace(0, len(features) - 1, min(len(features), MAX_IMAGE_COUNT), dtype=int)
    real, generated = np.stack(features, 1)[:, indices]
    for name, distance in (("fid", compute_fid), ("kid", compute_kid)):
        yield from _list_interval_entries(
            name, intervals.compute_statistic_interval(distance, real, generated), len(real)
        )
