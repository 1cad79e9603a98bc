"""Differentiable augmentation of discriminator inputs, against overfitting to a small dataset.

The transforms are those of Zhao et al. (2020). Their probability adapts as in Karras et al. (2020).
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from thermojax.layers.blocks import Images


def augment(x: Images, probability: Array, key: PRNGKeyArray) -> Images:
    """Applies each of color jitter, translation and cutout with the given `probability`."""
    count, side = x.shape[:2]
    amounts, uniforms = jax.random.uniform(key, (2, 8, count, 1, 1, 1))
    is_applied = uniforms < probability
    brightness, saturation, contrast, shift_y, shift_x = ((2 * amounts - 1) * is_applied)[:5]
    gray = x.mean(-1, keepdims=True)
    x = gray + (x - gray) * 2**saturation + 0.4 * brightness
    mean = x.mean((1, 2, 3), keepdims=True)
    x = mean + (x - mean) * 2 ** (contrast / 2)

    # A shift is a matrix product, whose gradient needs no scatter.
    pixels = jnp.arange(side)
    rows, columns = (
        (pixels[:, None] == pixels + jnp.round(shift[:, 0] * side / 8)).astype(x.dtype)
        for shift in (shift_y, shift_x)
    )
    for shift_matrix in (rows, columns):
        x = (shift_matrix @ x.reshape(count, side, -1)).reshape(x.shape).swapaxes(1, 2)
    in_cutout = [jnp.abs(pixels - side * amounts[n, :, 0, 0]) < side / 5 for n in (5, 6)]
    return x * ~(is_applied[7] & in_cutout[0][:, :, None, None] & in_cutout[1][:, None, :, None])
