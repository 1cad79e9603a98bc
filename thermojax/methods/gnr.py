"""GANs N' Roses (Chong and Forsyth, 2021): unpaired translation, separating content from style.

Its losses and their weights follow the released code; docs/generators.md has the paper's.
"""

import dataclasses
import functools
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, PRNGKeyArray, PyTree

from thermojax.data.sampling.portraits import TwoDomains
from thermojax.data.sources.entries import VIEWS
from thermojax.errors import UserError, validate_ranges
from thermojax.evaluation.generation import Styling
from thermojax.layers.blocks import append_edge_channel
from thermojax.methods.common import adversarial
from thermojax.methods.common.adversarial import R1_INTERVAL, compute_nonsaturating_loss
from thermojax.methods.common.optimization import update_ema
from thermojax.methods.contract import (
    Batch,
    LabelCounts,
    LossTerms,
    Plain,
    get_training_dtype,
)
from thermojax.models.backbones.vgg import Vgg16, compute_feature_distance
from thermojax.models.generators.gnr import (
    STYLES,
    Decoder,
    Encoder,
    ImageDiscriminator,
    StyleDiscriminator,
)
from thermojax.models.weights.pretrained import VGG, load_pretrained
from thermojax.runtime.scanning import Crop

_OTHER_VIEW = {"visible": "thermal", "thermal": "visible"}
# Each adversarial loss, and the prefix of its discriminator's checkpoint key.
_DISCRIMINATORS = {"adversarial": "judge", "latent": "latent"}
_LOSS_NAMES = (*_DISCRIMINATORS, "consistency", "cycle", "vgg", "style", "identity", "paired")


@struct.dataclass
class Gnr(Plain):
    """See `contract.Method`. Each view has an encoder, a decoder and a discriminator.

    Attributes:
        channels: Channels of its thermal images; the published networks take three.
        halving_steps: Steps after which the learning rate halves.
        loss_weights: The nonzero loss weights, by term.
    """

    tasks: ClassVar[tuple[str, ...]] = ("translate", "style")
    width: int = struct.field(pytree_node=False)
    levels: int = struct.field(pytree_node=False)
    channels: int = struct.field(pytree_node=False)
    sharpen: bool = struct.field(pytree_node=False)
    skips: bool = struct.field(pytree_node=False)
    halving_steps: int = struct.field(pytree_node=False)
    sampler: TwoDomains = struct.field(pytree_node=False)
    evaluator: Styling = struct.field(pytree_node=False)
    loss_weights: dict[str, float]
    r1_weight: float | None
    learning_rate: float
    momentum: float
    ema_decay: float

    def get_network(self, name: str) -> Any:
        kind, _, view = name.partition("_")
        return {
            "encoder": Encoder(self.width, self.levels, self.sharpen, self.skips),
            "decoder": Decoder(self.channels if view == "thermal" else 3, self.levels),
            "judge": ImageDiscriminator(self.width, self.levels, self.sharpen),
            "latent": StyleDiscriminator(4 * self.width),
        }[kind]

    def _apply_network(
        self, params: PyTree, name: str, x: PyTree, *inputs: Array, dtype: Any = None
    ) -> Any:
        x = optax.tree.cast(x, dtype or get_training_dtype())
        return self.get_network(name).apply({"params": params[name]}, x, *inputs)

    def _expand_channels(self, images: Array) -> Array:
        return jnp.repeat(images, self.channels, -1) if images.shape[-1] == 1 else images

    def _compute_learning_rate(self, step: Array) -> Array:
        return self.learning_rate * 0.5 ** (step // self.halving_steps)

    def _create_optimizer(
        self, regularization_interval: float = jnp.inf
    ) -> optax.GradientTransformation:
        return adversarial.create_lazy_adam(
            self._compute_learning_rate, regularization_interval, self.momentum
        )

    def load_frozen_weights(self) -> PyTree:
        return load_pretrained(Vgg16(), VGG, 32) if "vgg" in self.loss_weights else {}

    def get_phase(self, step: int) -> Hashable:
        return self.r1_weight is not None and step % R1_INTERVAL == 0

    def init_state(self, key: PRNGKeyArray, batch: Batch, weights: PyTree | None = None) -> PyTree:
        keys = iter(jax.random.split(key, 7))
        styles = jnp.zeros((len(batch["visible"]), STYLES))

        def init_network(name: str, *inputs: Array) -> dict[str, PyTree]:
            return {name: self.get_network(name).init(next(keys), *inputs)["params"]}

        g = dict[str, PyTree]()
        d = init_network("latent", styles)
        for view in VIEWS:
            images = self._expand_channels(batch[view])
            g |= init_network(f"encoder_{view}", images)
            g |= init_network(
                f"decoder_{view}", self._apply_network(g, f"encoder_{view}", images)[0], styles
            )
            d |= init_network(f"judge_{view}", images)
        state = {"g": weights or g, "d": d, "g_average": weights or g}
        return state | {f"{net}_adam": self._create_optimizer().init(state[net]) for net in "gd"}

    def _run_generator(self, g: PyTree, frozen: PyTree, batch: Batch, key: PRNGKeyArray) -> Any:
        """Runs the generator in both directions.

        Returns:
            `((fakes, total), terms)`: the discriminators' inputs by name, and the weighted sum
            and the terms of the non-adversarial losses.
        """
        real_styles = {
            v: self._apply_network(g, f"encoder_{v}", self._expand_channels(batch[v]))[1]
            for v in VIEWS
        }
        fakes = {}
        terms = dict.fromkeys(sorted(self.loss_weights.keys() - _DISCRIMINATORS), jnp.zeros(()))
        for view, view_key in zip(VIEWS, jax.random.split(key), strict=True):
            target = _OTHER_VIEW[view]
            prior_key, choice_key, shuffle_key = jax.random.split(view_key, 3)
            source = self._expand_channels(batch[f"{view}_source"])
            content, styles = self._apply_network(g, f"encoder_{view}", source)
            choices = jnp.concatenate(
                [jax.random.normal(prior_key, styles.shape), real_styles[target]]
            )
            target_styles = jax.random.permutation(choice_key, choices)[: len(styles)]
            fake = fakes[f"judge_{target}"] = self._apply_network(
                g, f"decoder_{target}", content, target_styles
            )
            fake_content, fake_styles = self._apply_network(g, f"encoder_{target}", fake)
            cycled = self._apply_network(
                g, f"decoder_{view}", fake_content, jax.random.permutation(shuffle_key, styles)
            )
            losses = {
                # The batch holds augmented copies of one image, so its styles should be equal.
                "consistency": styles.var(0).sum(),
                "cycle": jnp.square(cycled - source).mean(),
                "style": jnp.square(fake_styles - target_styles).mean(),
            }
            if "vgg" in terms:
                features: Any = [Vgg16().apply(frozen, x) for x in (cycled, source)]
                losses["vgg"] = compute_feature_distance(*features).mean()
            terms = {name: total + losses.get(name, 0) for name, total in terms.items()}
        # Reconstruct the thermal image from its own grayscale copy, and from its visible pair.
        for name, view in (("identity", "thermal"), ("paired", "visible")):
            if name in terms:
                encoder_input = jnp.broadcast_to(batch[view], batch["visible"].shape)
                content, _ = self._apply_network(g, "encoder_visible", encoder_input)
                # Half get the mean style, so that everything in the input is encoded as content.
                styles = real_styles["thermal"] * (jnp.arange(len(encoder_input))[:, None] % 2)
                decoded = self._apply_network(g, "decoder_thermal", content, styles)
                error = append_edge_channel(decoded) - append_edge_channel(
                    self._expand_channels(batch["thermal"])
                )
                terms[name] = jnp.square(error).mean()
        total = sum((self.loss_weights[name] * term for name, term in terms.items()), jnp.zeros(()))
        fakes |= {f"latent_{view}": real_styles[view] for view in VIEWS}
        prefixes = tuple(
            kind for loss, kind in _DISCRIMINATORS.items() if loss in self.loss_weights
        )
        return ({name: x for name, x in fakes.items() if name.startswith(prefixes)}, total), terms

    def _compute_logits(self, d: PyTree, name: str, x: Array) -> list[Array]:
        """Returns the logits of each head of the discriminator `name`."""
        if "latent" in name:
            return self._apply_network(d, "latent", x, dtype="float32")
        return self._apply_network(d, name, x)

    def _compute_mean_logit(self, d: PyTree, name: str, head: int, x: Array) -> Array:
        return self._compute_logits(d, name, x)[head].mean()

    def step(
        self, state: PyTree, frozen: PyTree, batch: Batch, key: PRNGKeyArray, phase: Hashable
    ) -> tuple[PyTree, LossTerms]:
        """Updates D, and then G through the updated D. Both use one forward pass of G."""
        g_key, prior_key = jax.random.split(key)
        (fakes, _), pull_back, terms = jax.vjp(
            lambda g: self._run_generator(g, frozen, batch, g_key), state["g"], has_aux=True
        )
        priors = jax.random.normal(prior_key, (2, len(batch["visible"]), STYLES))
        reals = {f"judge_{view}": self._expand_channels(batch[view]) for view in VIEWS}
        reals |= {f"latent_{view}": prior for view, prior in zip(VIEWS, priors, strict=True)}

        def compute_d_loss(d: PyTree) -> tuple[Array, LossTerms]:
            loss = penalty = jnp.zeros(())
            for name, fake in fakes.items():
                real = reals[name]
                real_logits, fake_logits = (self._compute_logits(d, name, x) for x in (real, fake))
                loss += sum(
                    compute_nonsaturating_loss(a) + compute_nonsaturating_loss(-b)
                    for a, b in zip(real_logits, fake_logits, strict=True)
                )
                if phase:
                    for head in range(len(real_logits)):
                        discriminate = functools.partial(self._compute_mean_logit, d, name, head)
                        penalty += adversarial.compute_r1_penalty(discriminate, real)
            total = (
                loss
                if self.r1_weight is None
                else loss + self.r1_weight / 2 * R1_INTERVAL * penalty
            )
            return total, {"d_loss": loss} | ({"r1": penalty} if phase else {})

        d_gradients, d_terms = jax.grad(compute_d_loss, has_aux=True)(state["d"])
        new_state = adversarial.update_network(
            self._create_optimizer(R1_INTERVAL), state, "d", d_gradients
        )

        def compute_g_loss(fakes: dict[str, Array]) -> tuple[Array, LossTerms]:
            loss_by_network = {
                n: jnp.stack(
                    [*map(compute_nonsaturating_loss, self._compute_logits(new_state["d"], n, x))]
                ).mean()
                for n, x in fakes.items()
            }
            losses = {
                loss: loss_by_network[f"{kind}_visible"] + loss_by_network[f"{kind}_thermal"]
                for loss, kind in _DISCRIMINATORS.items()
                if loss in self.loss_weights
            }
            return sum((self.loss_weights[n] * x for n, x in losses.items()), jnp.zeros(())), losses

        fake_gradients, g_terms = jax.grad(compute_g_loss, has_aux=True)(fakes)
        (g_gradients,) = pull_back((fake_gradients, jnp.ones(())))
        new_state |= adversarial.update_network(self._create_optimizer(), state, "g", g_gradients)
        new_state["g_average"] = update_ema(
            new_state["g"], state["g_average"], self.ema_decay, new_state["g_adam"][0]
        )
        return new_state, terms | d_terms | g_terms

    def get_inference_weights(self, state: PyTree) -> PyTree:
        return state["g_average"]

    def predict_batch(self, weights: PyTree, batch: Batch, key: PRNGKeyArray) -> Array:
        """Translates in the style of the batch's `reference` image, its `style`, or `key`."""
        content, style = self._apply_network(
            weights, "encoder_visible", batch["visible"], dtype="float32"
        )
        if "reference" in batch:
            reference = self._expand_channels(batch["reference"])
            _, style = self._apply_network(weights, "encoder_thermal", reference, dtype="float32")
        else:
            style = batch.get(
                "style", jnp.broadcast_to(jax.random.normal(key, (STYLES,)), style.shape)
            )
        thermal = self._apply_network(weights, "decoder_thermal", content, style, dtype="float32")
        return thermal.mean(-1, keepdims=True).clip(-1, 1)


@dataclasses.dataclass(frozen=True)
class GnrOptions:
    """The validated settings of this method. `Gnr` describes the fields."""

    crop: Crop
    width: int
    levels: int
    channels: int
    sharpen: bool
    skips: bool
    loss_weights: dict[str, float]
    r1_weight: float | None
    batch_size: int
    learning_rate: float
    halving_steps: int
    momentum: float
    ema_decay: float


def parse_options(settings: Mapping[str, Any]) -> GnrOptions:
    adversarial.validate_settings(settings)
    size = settings["data.size"]
    validate_ranges(settings, {"model.levels": (1, size.bit_length() - 4)})
    validate_ranges(settings, {"train.halving_steps": (1, 2**31 - 1), "train.momentum": (0, 0.99)})
    options = GnrOptions(
        crop=Crop(size, settings["data.context"]),
        width=settings["model.width"],
        levels=settings["model.levels"],
        channels=settings["model.channels"],
        sharpen=settings["model.sharpen"],
        skips=settings["model.skips"],
        loss_weights={
            name: weight for name in _LOSS_NAMES if (weight := settings[f"loss.{name}_weight"])
        },
        r1_weight=settings["loss.r1_weight"] or None,
        batch_size=settings["train.batch_size"],
        learning_rate=settings["train.learning_rate"],
        halving_steps=settings["train.halving_steps"],
        momentum=settings["train.momentum"],
        ema_decay=settings["train.average"],
    )
    if options.channels not in ((3,) if "vgg" in options.loss_weights else (1, 3)):
        raise UserError(
            f"model.channels is {options.channels}, but must be 1 or 3, "
            "and 3 if loss.vgg_weight is not 0."
        )
    return options


def build(settings: Mapping[str, Any], labels: LabelCounts) -> Gnr:
    options = parse_options(settings)
    return Gnr(
        width=options.width,
        levels=options.levels,
        channels=options.channels,
        sharpen=options.sharpen,
        skips=options.skips,
        halving_steps=options.halving_steps,
        sampler=TwoDomains(options.crop, options.batch_size, "paired" in options.loss_weights),
        evaluator=Styling(options.crop, STYLES),
        loss_weights=options.loss_weights,
        r1_weight=options.r1_weight,
        learning_rate=options.learning_rate,
        momentum=options.momentum,
        ema_decay=options.ema_decay,
    )
