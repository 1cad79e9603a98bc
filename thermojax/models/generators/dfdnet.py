"""Face restoration after DFDNet (Li et al., 2020): detail comes from dictionaries of clean parts.

Faces are aligned by their eyes, so each part has a fixed position.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from thermojax.layers.blocks import HE, Images, upsample_nearest
from thermojax.layers.conv import Conv

# The center (x, y) and side of each eye, the nose and the mouth, as fractions of the crop.
_PARTS = ((0.36, 0.4, 0.25), (0.64, 0.4, 0.25), (0.5, 0.57, 0.19), (0.5, 0.74, 0.31))


def _apply_conv(x: Images, features: int, init_deviation: float | None = None) -> Images:
    init = HE if init_deviation is None else nn.initializers.normal(init_deviation)
    return Conv(features, 3, padding=1, kernel_init=init)(x)


def _apply_conv_pair(x: Images, features: int) -> Images:
    """Applies two convolutions. Their initial output is near zero, as suits a residual branch."""
    return _apply_conv(nn.leaky_relu(_apply_conv(x, features), 0.2), features, 0.01)


def _standardize_channels(x: Images) -> tuple[Images, Images, Images]:
    mean = x.mean((1, 2), keepdims=True)
    deviation = jnp.sqrt(jnp.square(x - mean).mean((1, 2), keepdims=True) + 1e-5)
    return (x - mean) / deviation, mean, deviation


def update_k_means(
    atoms: Float[Array, "k d"], counts: Float[Array, " k"], rows: Float[Array, "n d"]
) -> tuple[Array, Array]:
    """Runs a step of mini-batch k-means (Sculley, 2010). The first `k` rows seed the centers."""
    row_indices = counts.sum().astype(int) + jnp.arange(len(rows))
    nearest = (jnp.square(atoms).sum(1) - 2 * rows @ atoms.T + 1e9 * (counts == 0)).argmin(1)
    assignments = nn.one_hot(jnp.where(row_indices < len(atoms), row_indices, nearest), len(atoms))
    new_counts = assignments.sum(0)[:, None]
    counts = counts + assignments.sum(0)
    return atoms + (assignments.T @ rows - new_counts * atoms) / counts.clip(1)[:, None], counts


class _Transfer(nn.Module):
    """Transfers one part's nearest clean atom, with the part's statistics and a learned gate."""

    atoms: int

    @nn.compact
    def __call__(self, part: Images, clean: Images | None) -> Images:
        _, mean, deviation = _standardize_channels(part_float32 := part.astype(jnp.float32))
        atoms = self.variable("batch_stats", "atoms", jnp.zeros, (self.atoms, part[0].size))
        counts = self.variable("batch_stats", "counts", jnp.zeros, (self.atoms,))
        # The inner product with each atom, after the atom takes the part's mean and deviation.
        best = (((part_float32 - mean) * deviation).reshape(len(part), -1) @ atoms.value.T).argmax(
            1
        )
        atom = (atoms.value[best].reshape(part.shape) * deviation + mean).astype(part.dtype)
        if clean is not None:
            rows = _standardize_channels(clean.astype(jnp.float32))[0].reshape(len(clean), -1)
            atoms.value, counts.value = update_k_means(atoms.value, counts.value, rows)
        return atom * _apply_conv_pair(atom - part, part.shape[-1])


class _Guided(nn.Module):
    """Adds each part's transferred atom to one level's features."""

    atoms: int

    @nn.compact
    def __call__(self, x: Images, clean: Images | None) -> Images:
        guided = x
        size = x.shape[1]
        for center_x, center_y, fraction in _PARTS:
            side = max(2, round(fraction * size))
            top, left = (
                min(size - side, round(center * size - side / 2)) for center in (center_y, center_x)
            )
            window = (slice(None), slice(top, top + side), slice(left, left + side))
            added = _Transfer(self.atoms)(x[window], None if clean is None else clean[window])
            margins = (top, size - top - side), (left, size - left - side)
            guided += jnp.pad(added, ((0, 0), *margins, (0, 0)))
        return guided


class Restorer(nn.Module):
    """Restores faces. `encoder` is frozen, so that the dictionaries of its features stay valid."""

    encoder: nn.Module
    atoms: int

    def extract_features(self, images: Images) -> Sequence[Images]:
        return self.encoder(images)[1:]

    @nn.compact
    def __call__(self, crops: Images, clean: Images | None = None) -> Images:
        """Returns the restored crops. If `clean` is given, it also updates the dictionaries."""
        feature_maps = jax.lax.stop_gradient(self.extract_features(crops))
        clean_feature_maps = (
            [None] * len(feature_maps)
            if clean is None
            else jax.lax.stop_gradient(self.extract_features(clean))
        )
        x = feature_maps[-1] + _apply_conv_pair(feature_maps[-1], feature_maps[-1].shape[-1])
        for level in reversed(range(len(feature_maps))):
            guide = _Guided(self.atoms)(feature_maps[level], clean_feature_maps[level])
            width = feature_maps[level].shape[-1]
            x = _apply_conv(x, width) * (1 + _apply_conv_pair(guide, width)) + _apply_conv_pair(
                guide, width
            )
            x = upsample_nearest(nn.leaky_relu(_apply_conv(x, width // 2), 0.2))
        x += _apply_conv(crops, x.shape[-1])
        for _ in range(2):
            x += _apply_conv_pair(x, x.shape[-1])
        return crops + _apply_conv(x, 3, 0.001).astype(jnp.float32)
