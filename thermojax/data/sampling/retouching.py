"""Photometric augmentation, sampled on the host and applied on the device."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.random import Generator

from thermojax.data.sampling.augmentation import draw_log_uniform
from thermojax.imaging.geometry import Shape

DeviceImage = Float[Array, "h w c"]

_NOISE_OFFSET_COUNT = 1 << 16


class Tone(NamedTuple):
    """A tone curve that simulates another gain setting or ambient temperature."""

    gamma: np.ndarray
    gain: np.ndarray
    offset: np.ndarray


class Retouching(NamedTuple):
    """A tone curve, blur and noise that simulate another camera."""

    tone: Tone
    sigma_px: np.ndarray
    noise_scale: np.ndarray
    noise_offset: np.ndarray


def draw_tone(random: Generator, shape: Shape) -> Tone:
    return Tone(
        gamma=draw_log_uniform(random, 0.7, 1.4, shape),
        gain=draw_log_uniform(random, 0.75, 1.25, shape),
        offset=random.uniform(-0.15, 0.15, shape),
    )


def draw_retouching(random: Generator, shape: Shape) -> Retouching:
    return Retouching(
        draw_tone(random, shape),
        sigma_px=np.where(random.random(shape) < 0.2, random.uniform(0.4, 1, shape), 0),
        noise_scale=random.uniform(0, 0.01, shape),
        noise_offset=random.integers(_NOISE_OFFSET_COUNT, size=shape),
    )


def _slice_noise(offset: np.ndarray, shape: Shape) -> DeviceImage:
    """Returns standard normal noise from a fixed table, since generating it is slow on a CPU."""
    size = math.prod(shape)
    table = np.random.default_rng(0).standard_normal(size + _NOISE_OFFSET_COUNT, np.float32)
    return jax.lax.dynamic_slice(table, (offset,), (size,)).reshape(shape)


def apply_gaussian_blur(image: DeviceImage, sigma_px: Array | np.ndarray) -> DeviceImage:
    """Blurs a square image, over the pixels inside it. A `sigma_px` of 0 leaves it unchanged."""
    pixels = jnp.arange(len(image), dtype=jnp.float32)
    weights = jnp.exp(jnp.square(pixels[:, None] - pixels) * (-0.5 / (sigma_px**2 + 1e-6)))
    totals = weights.sum(1)
    planes = weights @ jnp.moveaxis(image, 2, 0) @ weights
    return jnp.moveaxis(planes / totals / totals[:, None], 0, 2)


def apply_tone(image: DeviceImage, tone: Tone) -> DeviceImage:
    """Applies a tone curve to an image whose values are normalized to [-1, 1]."""
    levels = jnp.exp(tone.gamma * jnp.log((image * 0.5 + 0.5).clip(0)))
    return (levels - 0.5) * (2 * tone.gain) + tone.offset


def apply_retouching(image: DeviceImage, retouching: Retouching) -> DeviceImage:
    blurred = apply_gaussian_blur(apply_tone(image, retouching.tone), retouching.sigma_px)
    noise = _slice_noise(retouching.noise_offset, image.shape)
    return blurred + retouching.tone.gain * retouching.noise_scale * noise
