"""ANU-Net (Li et al., 2020): a nested U-Net whose skips pass through attention gates."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from thermojax.layers.blocks import ConvNorm, Images, apply_batch_norm, apply_max_pool
from thermojax.layers.conv import Conv


class AttentionGate(nn.Module):
    """Eqs. 36 to 38: the gating signal `g` weights each pixel of the features `f`."""

    @nn.compact
    def __call__(self, f: Images, g: Images, train: bool) -> Images:
        inner = max(1, f.shape[-1] // 2)
        projected_f, projected_g = (
            apply_batch_norm(Conv(inner, 1, use_bias=False)(x), train) for x in (f, g)
        )
        return f * nn.sigmoid(Conv(1, 1)(nn.relu(projected_f + projected_g)))


class AnuNet(nn.Module):
    """Outputs the mean features of each top node X(0, j) after the first, for deep supervision.

    Attributes:
        width: Channels of the top row; they double with each level.
        depth: Levels below the top row. The published network has four.
        stride: Stride of the first convolution. The published network's is 1.
    """

    width: int
    depth: int
    stride: int

    @nn.compact
    def __call__(self, x: Images, train: bool) -> list[Float[Array, "n width"]]:
        def apply_block(x: Images, level: int, stride: int = 1) -> Images:
            width = self.width * 2**level
            return ConvNorm(width)(ConvNorm(width, 3, stride)(x, train), train)

        rows = [[apply_block(x, 0, self.stride)]]
        for level in range(1, self.depth + 1):
            rows.append([apply_block(apply_max_pool(rows[-1][0]), level)])
            for i in reversed(range(level)):  # Eq. 39.
                upsampled = Conv(self.width * 2**i, 2, 2, transposed=True)(rows[i + 1][-1])
                gated = [AttentionGate()(node, upsampled, train) for node in rows[i]]
                rows[i].append(apply_block(jnp.concatenate([*gated, upsampled], -1), i))
        return [node.mean((1, 2)) for node in rows[0][1:]]
