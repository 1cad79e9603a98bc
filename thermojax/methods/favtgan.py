"""favtGAN (Ordun et al., 2021): pix2pix with an auxiliary sensor label, in four variants.

Losses follow the released code where the paper is silent; docs/favtgan.md lists the differences.
"""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from thermojax.data.sampling.samplers import Pairs
from thermojax.errors import UserError, format_suggestion, validate_choice, validate_ranges
from thermojax.evaluation.translation import Translation
from thermojax.layers.losses import compute_structure_loss
from thermojax.methods.common.generators import GeneratorSpec, build_generator
from thermojax.methods.common.optimization import apply_gradients, update_ema
from thermojax.methods.contract import (
    Batch,
    LabelCounts,
    LossTerms,
    Plain,
    get_training_dtype,
)
from thermojax.models.backbones.vgg import Vgg16, compute_feature_distance
from thermojax.models.generators.favtgan import Discriminator
from thermojax.models.weights.pretrained import VGG, load_pretrained

GAN_MODES = ("lsgan", "vanilla", "hinge")
# The discriminator's targets in each adversarial term, with one-sided label smoothing.
_TARGETS = {"g": 0.9, "d_real": 0.9, "d_fake": 0.0}
# The VGG loss compares one random window of each batch, using only the first stages.
_VGG = Vgg16(stages=3)
_VGG_WINDOW = 64
_SETTING_RANGES = {
    "model.width": (1, 512),
    "model.channels": (1, 3),
    "model.dropout": (0, 0.99),
    "label_noise": (0, 1),
    "noise_scale": (0, 100),
    "train.average": (0, 0.99999),
    "data.crop_margin": (0, 2048),
    "loss.l1_weight": (0, 1e9),
    "loss.structure_weight": (0, 1e9),
    "loss.vgg_weight": (0, 1e9),
}


class Variant(NamedTuple):
    uses_label: bool = True
    random_label: bool = False  # G is given a random label c_f in place of the true one, c_r.
    d_sees_label: bool = False
    gaussian: bool = False
    adversarial_weight: float = 1.0
    auxiliary_weight: float = 1.0
    g_scale: float = 1.0


VARIANTS = {
    "baseline": Variant(random_label=True, d_sees_label=True),
    "no_noise": Variant(d_sees_label=True, adversarial_weight=0.8, auxiliary_weight=0.2),
    "noisy_labels": Variant(random_label=True, g_scale=0.5),
    "gaussian": Variant(gaussian=True, g_scale=0.5),
    "pix2pix": Variant(uses_label=False),
}


class RandomInputs(NamedTuple):
    """The random inputs of one step."""

    label: Int[Array, " n"]
    noise: Float[Array, "n h w 3"]
    dropout: PRNGKeyArray
    window: PRNGKeyArray


def compute_adversarial_loss(patches: Array, term: str, gan_mode: str) -> Float[Array, ""]:
    """Returns one adversarial term, averaged over the discriminator's patches.

    Args:
        patches: The discriminator's raw scores.
        term: `g` or `d_fake` for the scores of generated images, or `d_real` for real images.
        gan_mode: `lsgan` (least squares, as in the paper), `vanilla` (binary cross-entropy, which
            is non-saturating for G) or `hinge` (which has no targets to smooth).
    """
    if gan_mode == "lsgan":
        return jnp.square(patches - _TARGETS[term]).mean()
    if gan_mode == "vanilla":
        targets = jnp.full_like(patches, _TARGETS[term])
        return optax.sigmoid_binary_cross_entropy(patches, targets).mean()
    if term == "g":
        return -patches.mean()
    return nn.relu(1 - patches if term == "d_real" else 1 + patches).mean()


@struct.dataclass
class FavtGan(Plain):
    """See `contract.Method`.

    Attributes:
        generator: G, which follows the contract of `generators.GeneratorSpec`.
        discriminator: D. None trains G on its fidelity losses only.
        channels: The number of channels that G outputs.
        gan_mode: One of `GAN_MODES`.
        dtype: The activation dtype in training. None selects the platform's default.
        label_noise: The probability that a variant with random labels draws one; the paper's is 1.
        noise_scale: The standard deviation of the Gaussian variant's noise; the paper's is 1.
        ema_decay: The decay of the exponential moving average (EMA) of G's weights, which
            inference uses. None disables the EMA.
    """

    tasks: ClassVar[tuple[str, ...]] = ("translate",)
    variant: Variant = struct.field(pytree_node=False)
    generator: nn.Module = struct.field(pytree_node=False)
    discriminator: Discriminator | None = struct.field(pytree_node=False)
    sensor_count: int = struct.field(pytree_node=False, default=2)
    channels: int = struct.field(pytree_node=False, default=3)
    gan_mode: str = struct.field(pytree_node=False, default="lsgan")
    dtype: Any = struct.field(pytree_node=False, default=None)
    sampler: Pairs = struct.field(pytree_node=False, default=Pairs())
    evaluator: Translation = struct.field(pytree_node=False, default=Translation())
    learning_rate: float = 2e-4
    l1_weight: float = 100.0
    label_noise: float = 1.0
    noise_scale: float = 1.0
    ema_decay: float | None = None
    structure_weight: float | None = None
    vgg_weight: float | None = None

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate, b1=0.5 if self.discriminator else 0.9, b2=0.999)

    def load_frozen_weights(self) -> PyTree:
        return {} if self.vgg_weight is None else load_pretrained(_VGG, VGG, _VGG_WINDOW)

    def init_state(self, key: PRNGKeyArray, batch: Batch, weights: PyTree | None = None) -> PyTree:
        g_key, d_key = jax.random.split(key)
        visible = batch["visible"]
        label = batch["sensor"]
        g = weights or self.generator.init(g_key, visible, label, visible)["params"]
        state = {"g": g, "g_adam": self.optimizer.init(g)}
        if self.discriminator:
            d = self.discriminator.init(d_key, self._get_target(batch), visible, label)["params"]
            state |= {"d": d, "d_adam": self.optimizer.init(d)}
        return state if self.ema_decay is None else state | {"g_average": g}

    def _get_target(self, batch: Batch) -> Float[Array, "n h w channels"]:
        return jnp.repeat(batch["thermal"], self.channels, -1)

    def draw(self, batch: Batch, key: PRNGKeyArray) -> RandomInputs:
        label_key, flip_key, noise_key, dropout_key, window_key = jax.random.split(key, 5)
        label = batch["sensor"]
        if self.variant.random_label:
            random_label = jax.random.randint(label_key, label.shape, 0, self.sensor_count)
            is_replaced = jax.random.bernoulli(flip_key, self.label_noise, label.shape)
            label = jnp.where(is_replaced, random_label, label)
        noise = self.noise_scale * jax.random.normal(noise_key, batch["visible"].shape)
        return RandomInputs(label, noise, dropout_key, window_key)

    def compute_fidelity_losses(
        self, fake: Array, real: Array, frozen_weights: PyTree, key: PRNGKeyArray
    ) -> tuple[Array, LossTerms]:
        """Returns the paper's λ·L1 plus the two terms that `best` adds, and each raw term."""
        terms = {"g_l1": jnp.abs(fake - real).mean()}
        total = self.l1_weight * terms["g_l1"]
        if self.structure_weight is not None:
            terms["g_structure"] = compute_structure_loss(fake, real)
            total += self.structure_weight * terms["g_structure"]
        if self.vgg_weight is not None:
            window_size = min(_VGG_WINDOW, fake.shape[1])
            top, left = jax.random.randint(key, (2,), 0, fake.shape[1] - window_size + 1)
            window = (0, top, left, 0), (len(fake), window_size, window_size, 1)
            features: Any = [
                _VGG.apply(frozen_weights, jax.lax.dynamic_slice(x, *window)) for x in (fake, real)
            ]
            terms["g_vgg"] = compute_feature_distance(*features).mean()
            total += self.vgg_weight * terms["g_vgg"]
        return total, terms

    def losses(
        self,
        g: PyTree,
        d: PyTree,
        batch: Batch,
        random_inputs: RandomInputs,
        frozen_weights: PyTree = None,
    ) -> LossTerms:
        """Returns L_G, L_D and their terms, which share one pass of G and of D on G's output."""
        dtype = self.dtype or get_training_dtype()
        variant = self.variant
        visible = batch["visible"].astype(dtype)
        real = self._get_target(batch)
        fake: Any = self.generator.apply(
            {"params": g},
            visible,
            random_inputs.label,
            random_inputs.noise,
            train=True,
            rngs={"dropout": random_inputs.dropout},
        )
        fidelity_loss, terms = self.compute_fidelity_losses(
            fake, real, frozen_weights, random_inputs.window
        )
        discriminator = self.discriminator
        if discriminator is None:
            return terms | {"g_loss": fidelity_loss}

        def compute_discriminator_losses(thermal: Array, label: Array, *names: str) -> list[Array]:
            """Returns the adversarial loss plus the sensor cross-entropy, for each named term."""
            patches, logits = discriminator.apply(
                {"params": d}, thermal.astype(dtype), visible, label
            )
            totals = []
            for name in names:
                adversarial_loss = compute_adversarial_loss(patches, name, self.gan_mode)
                terms[f"{name}_adversarial"] = adversarial_loss
                totals.append(variant.adversarial_weight * adversarial_loss)
                if logits is not None:
                    label_losses = optax.softmax_cross_entropy_with_integer_labels(logits, label)
                    terms[f"{name}_auxiliary"] = label_losses.mean()
                    totals[-1] += variant.auxiliary_weight * terms[f"{name}_auxiliary"]
            return totals

        g_gan_loss, d_fake_loss = compute_discriminator_losses(
            fake, random_inputs.label, "g", "d_fake"
        )
        (d_real_loss,) = compute_discriminator_losses(real, batch["sensor"], "d_real")
        return terms | {
            "g_loss": variant.g_scale * (g_gan_loss + fidelity_loss),
            "d_loss": (d_real_loss + d_fake_loss) / 2,
        }

    def step(
        self,
        state: PyTree,
        frozen_weights: PyTree,
        batch: Batch,
        key: PRNGKeyArray,
        phase: Hashable = None,
    ) -> tuple[PyTree, LossTerms]:
        random_inputs = self.draw(batch, key)
        networks = "gd" if self.discriminator else "g"

        def compute_losses(g: PyTree, d: PyTree) -> tuple[LossTerms, LossTerms]:
            terms = self.losses(g, d, batch, random_inputs, frozen_weights)
            return {network: terms[f"{network}_loss"] for network in networks}, terms

        _, compute_vjp, terms = jax.vjp(compute_losses, state["g"], state.get("d"), has_aux=True)
        new_state = {}
        for index, network in enumerate(networks):
            gradients = compute_vjp({loss: jnp.float32(loss == network) for loss in networks})[
                index
            ]
            new_state[network], new_state[f"{network}_adam"] = apply_gradients(
                self.optimizer, state[network], gradients, state[f"{network}_adam"]
            )
        if self.ema_decay is not None:
            new_state["g_average"] = update_ema(
                new_state["g"], state["g_average"], self.ema_decay, new_state["g_adam"]
            )
        return new_state, terms

    def get_inference_weights(self, state: PyTree) -> PyTree:
        return state.get("g_average", state["g"])

    def predict_batch(
        self, weights: PyTree, batch: Batch, key: PRNGKeyArray
    ) -> Float[Array, "n h w 1"]:
        """Translates with the true label, no dropout, and the same noise for every image."""
        visible = batch["visible"]
        noise = self.noise_scale * jax.random.normal(key, visible.shape[1:])
        noise = jnp.broadcast_to(noise, visible.shape)
        fake: Any = self.generator.apply({"params": weights}, visible, batch["sensor"], noise)
        return fake.mean(-1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class FavtGanOptions:
    """favtGAN's settings; docs/favtgan.md documents their keys."""

    variant: Variant
    architecture: str
    width: int
    channels: int
    dropout: float
    size: int
    crop_margin: int
    is_adversarial: bool
    gan_mode: str
    l1_weight: float
    structure_weight: float
    vgg_weight: float
    label_noise: float
    noise_scale: float
    learning_rate: float
    ema_decay: float
    as_published: bool


def parse_options(settings: Mapping[str, Any]) -> FavtGanOptions:
    settings = {"loss.gan_mode": "lsgan", **settings}  # Older runs lack this key.
    if (name := settings["variant"]) not in VARIANTS:
        raise UserError(f"favtGAN has no variant {name!r}. {format_suggestion(name, VARIANTS)}")
    validate_ranges(settings, _SETTING_RANGES)
    return FavtGanOptions(
        variant=VARIANTS[name],
        architecture=settings["model.architecture"],
        width=settings["model.width"],
        channels=settings["model.channels"],
        dropout=settings["model.dropout"],
        size=settings["data.size"],
        crop_margin=settings["data.crop_margin"],
        is_adversarial=settings["loss.adversarial"],
        gan_mode=validate_choice(settings, "loss.gan_mode", GAN_MODES),
        l1_weight=settings["loss.l1_weight"],
        structure_weight=settings["loss.structure_weight"],
        vgg_weight=settings["loss.vgg_weight"],
        label_noise=settings["label_noise"],
        noise_scale=settings["noise_scale"],
        learning_rate=settings["train.learning_rate"],
        ema_decay=settings["train.average"],
        as_published=settings["eval.as_published"],
    )


def build(settings: Mapping[str, Any], labels: LabelCounts) -> FavtGan:
    options = parse_options(settings)
    variant = options.variant
    sensor_count = max(2, labels.sensors)  # The released networks have two classes for any data.
    spec = GeneratorSpec(
        size=options.size,
        width=options.width,
        channels=options.channels,
        dropout=options.dropout,
        sensor_count=sensor_count if variant.uses_label else 0,
        uses_noise=variant.gaussian,
        settings=settings,
    )
    discriminator = Discriminator(options.width, spec.sensor_count, variant.d_sees_label)
    return FavtGan(
        variant=variant,
        generator=build_generator(options.architecture, spec),
        discriminator=discriminator if options.is_adversarial else None,
        sensor_count=sensor_count,
        channels=options.channels,
        gan_mode=options.gan_mode,
        sampler=Pairs(options.size, options.crop_margin),
        evaluator=Translation(options.as_published),
        learning_rate=options.learning_rate,
        l1_weight=options.l1_weight,
        label_noise=options.label_noise,
        noise_scale=options.noise_scale,
        ema_decay=options.ema_decay or None,
        structure_weight=options.structure_weight or None,
        vgg_weight=options.vgg_weight or None,
    )
