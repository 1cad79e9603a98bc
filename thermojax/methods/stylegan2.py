"""StyleGAN2 (Karras et al., 2020), with adaptive augmentation for small datasets."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from thermojax.data.frames import CHANNELS
from thermojax.data.sampling.portraits import Portraits
from thermojax.data.sources.entries import VIEWS
from thermojax.errors import validate_choice, validate_ranges
from thermojax.evaluation.generation import Sampling
from thermojax.layers.augmentation import augment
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
from thermojax.models.generators.stylegan2 import Codes, Discriminator, Generator, list_widths
from thermojax.models.weights.pretrained import Checkpoint, convert_torch_weights
from thermojax.runtime.scanning import Crop

_PATH_INTERVAL = 4
_MIXING_PROBABILITY = 0.9
# Augmentation increases while the mean sign of D's logits on real images exceeds this.
_TARGET_REAL_SIGN = 0.6


@struct.dataclass
class StyleGan2(Plain):
    """See `contract.Method`.

    Attributes:
        path_weight: Weight of the path length penalty; None disables it.
        augment_images: Number of images over which the augmentation probability can rise from
            zero to one; None disables augmentation.
    """

    tasks: ClassVar[tuple[str, ...]] = ("generate",)
    generator: Generator = struct.field(pytree_node=False)
    discriminator: Discriminator = struct.field(pytree_node=False)
    sampler: Portraits = struct.field(pytree_node=False)
    evaluator: Sampling = struct.field(pytree_node=False)
    learning_rate: float
    ema_decay: float
    r1_weight: float
    path_weight: float | None
    augment_images: float | None

    def get_phase(self, step: int) -> Hashable:
        return step % R1_INTERVAL == 0, self.path_weight is not None and step % _PATH_INTERVAL == 0

    def init_state(self, key: PRNGKeyArray, batch: Batch, weights: PyTree | None = None) -> PyTree:
        g_key, d_key = jax.random.split(key)
        g = weights or self.generator.init(g_key, jnp.zeros((1, self.generator.latent)))
        d = self.discriminator.init(d_key, batch["image"])["params"]
        state = {"g": g["params"], "d": d}
        state |= {f"{net}_adam": adversarial.create_lazy_adam(0).init(state[net]) for net in "gd"}
        state |= {"g_average": g["params"], "noises": g["noises"]}
        # The augmentation probability, and the moving average of the path length.
        return state | {"chance": jnp.zeros(()), "path": jnp.zeros(())}

    def map_to_codes(self, weights: PyTree, z: Float[Array, "n latent"]) -> Codes:
        w: Any = self.generator.apply(weights, z, method="map_to_w")
        return jnp.repeat(w[:, None], self.generator.rows, 1)

    def create_seeded_batch(self, seeds: Sequence[int], truncation: float) -> dict[str, np.ndarray]:
        """Returns the batch from which `predict_batch` generates each seed's face."""
        validate_ranges(
            {"truncation": truncation, "seed": min(seeds)},
            {"truncation": (0, 2), "seed": (0, 2**63)},
        )
        z = [
            np.random.default_rng(s).standard_normal(self.generator.latent, np.float32)
            for s in seeds
        ]
        return {"z": np.stack(z), "truncation": np.full(len(z), truncation, np.float32)}

    def compute_mean_code(self, weights: PyTree) -> Codes:
        z = jax.random.normal(jax.random.key(0), (4096, self.generator.latent))
        return self.map_to_codes(weights, z).mean(0, keepdims=True)

    def synthesize_images(self, weights: PyTree, codes: Codes, **options: Any) -> Any:
        return self.generator.apply(weights, codes, method="synthesize_images", **options)

    def _sample_mixed_codes(self, weights: PyTree, count: int, key: PRNGKeyArray) -> Codes:
        z_key, crossover_key, mix_key = jax.random.split(key, 3)
        z = jax.random.normal(z_key, (2 * count, self.generator.latent))
        first, second = jnp.split(self.map_to_codes(weights, z), 2)
        crossover = jax.random.randint(crossover_key, (count, 1, 1), 1, self.generator.rows)
        mixed = jax.random.bernoulli(mix_key, _MIXING_PROBABILITY, crossover.shape)
        return jnp.where(
            mixed & (jnp.arange(self.generator.rows)[:, None] >= crossover), second, first
        )

    def _compute_path_lengths(self, weights: PyTree, codes: Codes, key: PRNGKeyArray) -> Array:
        """Returns eq. 4's norm: the codes' gradient of a random projection of the image."""
        images, pull_back = jax.vjp(lambda w: self.synthesize_images(weights, w, key=key), codes)
        (code_gradients,) = pull_back(jax.random.normal(key, images.shape) / images.shape[1])
        return jnp.sqrt(jnp.square(code_gradients).sum(2).mean(1) + 1e-12)

    def step(
        self, state: PyTree, frozen: PyTree, batch: Batch, key: PRNGKeyArray, phase: Any
    ) -> tuple[PyTree, LossTerms]:
        with_r1, with_path = phase
        real = batch["image"]
        dtype = get_training_dtype()
        code_key, noise_key, path_key, *augment_keys = jax.random.split(key, 6)

        def generate_fakes(g: PyTree) -> tuple[Any, Array]:
            weights = {"params": g, "noises": state["noises"]}
            codes = self._sample_mixed_codes(weights, len(real), code_key)
            fake = self.synthesize_images(weights, codes.astype(dtype), key=noise_key)
            if not with_path:
                return (fake, jnp.zeros(())), state["path"]
            lengths = self._compute_path_lengths(weights, codes[: max(1, len(real) // 2)], path_key)
            mean_length = jax.lax.stop_gradient(0.99 * state["path"] + 0.01 * lengths.mean())
            return (fake, jnp.square(lengths - mean_length).mean()), mean_length

        def compute_logits(d: PyTree, images: Array, key_index: int) -> Any:
            if self.augment_images is not None:
                images = augment(images, state["chance"], augment_keys[key_index])
            return self.discriminator.apply({"params": d}, images.astype(dtype))

        outputs, pull_back, mean_length = jax.vjp(generate_fakes, state["g"], has_aux=True)
        fake, path_penalty = outputs

        def compute_d_loss(d: PyTree) -> tuple[Array, LossTerms]:
            real_logits = compute_logits(d, real, 0)
            terms = {
                "d_loss": compute_nonsaturating_loss(real_logits)
                + compute_nonsaturating_loss(-compute_logits(d, fake, 1))
            }
            total = terms["d_loss"]
            terms["sure_of_reals"] = jnp.sign(real_logits).mean()
            if with_r1:
                terms["r1"] = adversarial.compute_r1_penalty(
                    lambda x: compute_logits(d, x, 0).sum(), real
                )
                total += self.r1_weight / 2 * R1_INTERVAL * terms["r1"]
            return total, terms

        d_gradients, terms = jax.grad(compute_d_loss, has_aux=True)(state["d"])
        new_state = adversarial.update_network(
            adversarial.create_lazy_adam(self.learning_rate, R1_INTERVAL), state, "d", d_gradients
        )
        terms["g_loss"], fake_gradients = jax.value_and_grad(
            lambda x: compute_nonsaturating_loss(compute_logits(new_state["d"], x, 2))
        )(fake)
        path_weight = _PATH_INTERVAL * self.path_weight if with_path else 0.0  # type: ignore[operator]
        (g_gradients,) = pull_back((fake_gradients, jnp.float32(path_weight)))
        new_state |= adversarial.update_network(
            adversarial.create_lazy_adam(self.learning_rate), state, "g", g_gradients
        )
        new_state["g_average"] = update_ema(
            new_state["g"], state["g_average"], self.ema_decay, new_state["g_adam"]
        )
        if self.augment_images is not None:
            # Use the excess, not its sign: on single batches, only the excess is unbiased.
            change = (
                4 * (terms["sure_of_reals"] - _TARGET_REAL_SIGN) * len(real) / self.augment_images
            )
            terms["augmented"] = new_state["chance"] = (state["chance"] + change).clip(0, 0.8)
        return state | new_state | {"path": mean_length}, terms | (
            {"path": path_penalty} if with_path else {}
        )

    def get_inference_weights(self, state: PyTree) -> PyTree:
        return {"params": state["g_average"], "noises": state["noises"]}

    def predict_batch(self, weights: PyTree, batch: Batch, key: PRNGKeyArray) -> Any:
        """Generates from `codes` in W+ or from `z`. `truncation` scales them about their mean."""
        codes = batch["codes"] if "codes" in batch else self.map_to_codes(weights, batch["z"])
        if "truncation" in batch:
            mean = self.compute_mean_code(weights)
            codes = mean + batch["truncation"][:, None, None] * (codes - mean)
        return {"image": self.synthesize_images(weights, codes), "codes": codes}

    def import_weights(self, like: PyTree, checkpoint: Checkpoint) -> PyTree:
        """Converts a generator's checkpoint, or the EMA generator in a training checkpoint."""
        if checkpoint.tensor("g_ema.input.input") is not None:
            checkpoint = checkpoint.select_prefix("g_ema.")
        return convert_torch_weights(like, checkpoint)


@dataclasses.dataclass(frozen=True)
class StyleGan2Options:
    """The validated settings of this method. `widths` are the channels at each resolution."""

    view: str
    crop: Crop
    widths: tuple[int, ...]
    mapping_layers: int
    use_noise: bool
    r1_weight: float
    path_weight: float | None
    learning_rate: float
    ema_decay: float
    augment_images: float | None


def parse_options(settings: Mapping[str, Any]) -> StyleGan2Options:
    adversarial.validate_settings(settings)
    validate_ranges(settings, {"model.mapping_layers": (1, 32), "model.budget": (16, 2**20)})
    validate_ranges(settings, {"train.augment_images": (0, 1e9)})
    size = settings["data.size"]
    return StyleGan2Options(
        view=validate_choice(settings, "data.view", VIEWS),
        crop=Crop(size, settings["data.context"]),
        widths=list_widths(size, settings["model.width"], settings["model.budget"]),
        mapping_layers=settings["model.mapping_layers"],
        use_noise=settings["model.noise"],
        r1_weight=settings["loss.r1_weight"],
        path_weight=settings["loss.path_weight"] or None,
        learning_rate=settings["train.learning_rate"],
        ema_decay=settings["train.average"],
        augment_images=settings["train.augment_images"] or None,
    )


def build(settings: Mapping[str, Any], labels: LabelCounts) -> StyleGan2:
    options = parse_options(settings)
    generator = Generator(
        options.widths, options.mapping_layers, CHANNELS[options.view], options.use_noise
    )
    sampler = Portraits(options.view, options.crop)
    return StyleGan2(
        generator=generator,
        discriminator=Discriminator(options.widths),
        sampler=sampler,
        evaluator=Sampling(sampler, generator.latent),
        learning_rate=options.learning_rate,
        ema_decay=options.ema_decay,
        r1_weight=options.r1_weight,
        path_weight=options.path_weight,
        augment_images=options.augment_images,
    )
