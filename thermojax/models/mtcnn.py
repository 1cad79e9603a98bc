"""MTCNN's three networks (Zhang et al., 2016), with facenet-pytorch's names."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Int

from thermojax.layers.blocks import Images, PRelu
from thermojax.layers.conv import Conv

# Each network's input side; its layers as (features, kernel, pooling); and its dense width.
STAGES = {
    "pnet": (12, ((10, 3, 2), (16, 3, 0), (32, 3, 0)), 0),
    "rnet": (24, ((28, 3, 3), (48, 3, 3), (64, 2, 0)), 128),
    "onet": (48, ((32, 3, 3), (64, 3, 3), (64, 3, 2), (128, 2, 0)), 256),
}


class Stage(nn.Module):
    """One network. It outputs face `scores`, box `offsets` and, for `onet`, five `points`."""

    kind: str

    @nn.compact
    def __call__(self, x: Images, filled: Int[Array, "n 2"] | None = None) -> dict[str, Array]:
        """Runs the network. `filled` is each image's height and width before any padding."""
        _, layers, dense = STAGES[self.kind]
        for index, (features, kernel, pooling) in enumerate(layers, 1):
            x = PRelu(name=f"prelu{index}")(Conv(features, kernel, name=f"conv{index}")(x))
            if index == 1 and filled is not None:
                rows, columns = (
                    jnp.arange(x.shape[1 + i]) < filled[:, i, None] - 2 for i in (0, 1)
                )
                x = jnp.where(rows[:, :, None, None] & columns[:, None, :, None], x, -1e4)
            if pooling:  # The output size rounds up, as with PyTorch's ceil_mode.
                padding = [(0, (side - pooling) % 2) for side in x.shape[1:3]]
                x = nn.max_pool(x, (pooling, pooling), (2, 2), padding)
        last_index = len(layers) + 1
        if dense:
            x = nn.Dense(dense, name=f"dense{last_index}")(x.swapaxes(1, 2).reshape(len(x), -1))
            x = PRelu(name=f"prelu{last_index}")(x)
        sizes = {"scores": 2, "offsets": 4} | ({"points": 10} if self.kind == "onet" else {})
        heads = {
            name: nn.Dense(size, name=f"dense{last_index + 1}_{n}")(x)
            if dense
            else Conv(size, 1, name=f"conv{last_index}_{n}")(x)
            for n, (name, size) in enumerate(sizes.items(), 1)
        }
        return heads | {"scores": nn.softmax(heads["scores"])[..., 1]}
