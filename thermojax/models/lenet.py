"""LeNet-5 as a two-stage face detector (the ANU-Net paper, §3.4 and Table 1)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from thermojax.imaging import boxes
from thermojax.layers.blocks import ConvNorm, Images, apply_max_pool
from thermojax.layers.conv import Conv
from thermojax.models.yolo import Candidates

# LeNet-5 takes 32 pixels, so the frame is downsampled until a face is about that size.
SIZE = 64
_PATCH_SIZE = 32
PROPOSALS = 12
_RATIOS = np.sqrt([[1.0, 1.0], [0.5, 2.0], [2.0, 0.5]])
ANCHORS = boxes.create_anchor_grid(
    SIZE // 4, 4, np.concatenate([s * _RATIOS for s in (16, 32, 48)])
)


class LeNet5(nn.Module):
    """LeNet-5's three convolutions. Without padding, they map 32x32 pixels to one vector."""

    padded: bool

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Images:
        for width in (6, 16):
            x = apply_max_pool(ConvNorm(width, 5, padded=self.padded)(x, train))
        return ConvNorm(120, 5, padded=self.padded)(x, train)


def _select_proposals(regions: Float[Array, "anchors 4"], logits: Array) -> tuple[Array, Array]:
    """Returns the regions that greedy non-maximum suppression (NMS) keeps, and their logits."""

    def select_best(remaining_logits: Array, _: None) -> tuple[Array, Array]:
        best = remaining_logits.argmax()
        return jnp.where(
            boxes.compute_iou(regions, regions[best]) > 0.5, -jnp.inf, remaining_logits
        ), best

    _, indices = jax.lax.scan(select_best, logits, length=PROPOSALS)
    return regions[indices], logits[indices]


def _extract_patches(frames: Float[Array, "n h w"], regions: Float[Array, "n k 4"]) -> Images:
    """Crops each region with a margin, resampling bilinearly by two matrix products."""
    steps = 1.3 * ((np.arange(_PATCH_SIZE) + 0.5) / _PATCH_SIZE - 0.5)
    positions = (
        boxes.compute_centers(regions)[..., None] + boxes.compute_sizes(regions)[..., None] * steps
    )
    distances = jnp.abs(positions.clip(0.5, SIZE - 0.5)[..., None] - (np.arange(SIZE) + 0.5))
    column_weights, row_weights = jnp.moveaxis(nn.relu(1 - distances).astype(frames.dtype), 2, 0)
    return jnp.einsum("nkih,nhw,nkjw->nkij", row_weights, frames, column_weights).reshape(
        -1, _PATCH_SIZE, _PATCH_SIZE, 1
    )


class ProposalDetector(nn.Module):
    """Proposes regions, and scores the best of them with LeNet-5. Boxes are in frame pixels."""

    @nn.compact
    def __call__(self, frames: Images, train: bool) -> tuple[Candidates, Candidates, Array]:
        """Returns the proposals, the rescored regions, and those regions' proposal logits."""
        count = len(frames)
        factor = frames.shape[1] // SIZE
        downsampled = frames.reshape(count, SIZE, factor, SIZE, factor, -1).mean((2, 4, 5))
        x = nn.relu(Conv(32, 3, padding=1)(LeNet5(padded=True)(downsampled[..., None], train)))
        small_init = nn.initializers.normal(0.01)
        proposed = Candidates.create(factor * ANCHORS, Conv(9 * 5, 1, kernel_init=small_init)(x))

        regions, logits = jax.vmap(_select_proposals)(
            *jax.lax.stop_gradient((proposed.boxes, proposed.logits))
        )
        x = LeNet5(padded=False)(_extract_patches(downsampled, regions / factor), train)
        x = nn.relu(nn.Dense(84)(x.reshape(count, PROPOSALS, -1)))
        raw = nn.Dense(5, kernel_init=small_init)(x)
        return proposed, Candidates(regions, raw[..., 4], raw[..., :4]), logits
