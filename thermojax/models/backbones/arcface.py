"""ArcFace's IR-SE network (Deng et al., 2019). Layers are named as in StyleCLIP's checkpoint."""

import flax.linen as nn
from jax import lax
from jaxtyping import Array, Float

from thermojax.layers.blocks import Images, PRelu, apply_batch_norm
from thermojax.layers.conv import Conv

_REDUCTION = 16


class _Unit(nn.Module):
    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Images:
        def apply_conv(
            x: Images, name: str, features: int, kernel: int = 1, stride: int = 1
        ) -> Images:
            return Conv(features, kernel, stride, kernel // 2, use_bias=False, name=name)(x)

        y = apply_conv(apply_batch_norm(x, train, "res_layer.0"), "res_layer.1", self.features, 3)
        y = apply_conv(PRelu(name="res_layer.2")(y), "res_layer.3", self.features, 3, self.stride)
        y = apply_batch_norm(y, train, "res_layer.4")
        pooled = y.mean((1, 2), keepdims=True)
        squeezed = nn.relu(
            apply_conv(pooled, "res_layer.5.fc1", max(2, self.features // _REDUCTION))
        )
        y *= nn.sigmoid(apply_conv(squeezed, "res_layer.5.fc2", self.features))
        x = lax.slice(x, (0,) * 4, x.shape, (1, self.stride, self.stride, 1))
        if x.shape[-1] != self.features:
            x = apply_batch_norm(
                apply_conv(x, "shortcut_layer.0", self.features), train, "shortcut_layer.1"
            )
        return x + y


class IrSe(nn.Module):
    """IR-SE50 has a width of 64, blocks of 3, 4, 14 and 3 units, and a first stride of 1.

    The last feature map is flattened, not pooled, so each feature keeps its position in the face.
    """

    width: int
    blocks: tuple[int, ...]
    stride: int
    features: int
    dropout: float

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Float[Array, "n features"]:
        x = Conv(self.width, 3, self.stride, 1, use_bias=False, name="input_layer.0")(x)
        x = PRelu(name="input_layer.2")(apply_batch_norm(x, train, "input_layer.1"))
        units = [(stage, unit) for stage, count in enumerate(self.blocks) for unit in range(count)]
        for index, (stage, unit) in enumerate(units):
            x = _Unit(self.width * 2**stage, 1 if unit else 2, name=f"body.{index}")(x, train)
        x = nn.Dropout(self.dropout, deterministic=not train)(
            apply_batch_norm(x, train, "output_layer.0")
        )
        x = nn.Dense(self.features, name="output_layer.3")(
            x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        )
        return apply_batch_norm(x, train, "output_layer.4")
