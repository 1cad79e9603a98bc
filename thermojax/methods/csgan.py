"""CS-GAN: a CycleGAN that preserves the positions of a face's landmarks.

X is thermal and Y is visible. docs/papers.md lists what the paper leaves open.
"""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, PRNGKeyArray, PyTree

from thermojax.data.sampling.tiles import Tiles
from thermojax.errors import UserError, validate_choice, validate_ranges
from thermojax.evaluation.visualization import VisualizationEvaluator
from thermojax.imaging.landmarks import get_five_point_weights
from thermojax.methods.common.optimization import update_ema
from thermojax.methods.common.trained import AuxiliaryModel, Frozen
from thermojax.methods.contract import (
    Batch,
    LabelCounts,
    LossTerms,
    Plain,
    get_training_dtype,
)
from thermojax.models.backbones.vgg import Vgg16
from thermojax.models.generators.cyclegan import BLOCKS, Generator, PatchDiscriminator
from thermojax.models.weights.pretrained import VGG, load_pretrained
from thermojax.runtime.scanning import Crop

_VGG = Vgg16(stages=3)
_REPLAY_POOL_SIZE = 50
_GATE_THRESHOLD = 0.5  # t_feat.
_LOSS_NAMES = ("cycle", "perceptual", "feature", "detector")


def feature_loss(fake: dict[str, Array], real: dict[str, Array], mix: Any) -> tuple[Array, Array]:
    """Returns eq. 2 as a mean distance over points, with and without its gate.

    Args:
        fake: The `landmarks` [n, points, 2] and `confidence` [n, points] of generated images.
        real: The `landmarks` of the real images.
        mix: [scored points, points] weights that combine the landmarks into the scored points.
            Distances are in pixels times the scale of these weights.
    """
    errors = mix @ (fake["landmarks"] - jax.lax.stop_gradient(real["landmarks"]))
    distances = jnp.sqrt(jnp.square(errors).sum(-1) + 1e-6).mean(1)
    detected = fake["confidence"].mean(1) > 0.5
    gated = (
        (1 - detected.mean() < _GATE_THRESHOLD)
        * (distances * detected).sum()
        / detected.sum().clip(1)
    )
    return gated, distances.mean()


def update_replay_pool(
    pool: Array, fakes: Array, step: Array, key: PRNGKeyArray
) -> tuple[Array, Array]:
    """Returns the updated pool and D's fakes, half of them replayed once the pool is full."""
    slot_key, swap_key = jax.random.split(key)
    image_indices = step * len(fakes) + jnp.arange(len(fakes))
    filling = image_indices < len(pool)
    slots = jnp.where(
        filling.any(),
        image_indices % len(pool),
        jax.random.permutation(slot_key, len(pool))[: len(fakes)],
    )
    swapped = (~filling & jax.random.bernoulli(swap_key, 0.5, filling.shape))[:, None, None, None]
    stored = jnp.where(swapped | filling[:, None, None, None], fakes, pool[slots])
    return pool.at[slots].set(stored), jnp.where(swapped, pool[slots], fakes)


@struct.dataclass
class CsGan(Plain):
    """See `contract.Method`. `generators` are G_Y and G_X; weights are keyed by output view.

    Attributes:
        loss_weights: The nonzero λs, by term.
        use_vgg: Whether the perceptual loss uses VGG-16, not the landmark network.
        use_five_points: Whether the feature loss uses five points, not all.
    """

    tasks: ClassVar[tuple[str, ...]] = ("visualise",)
    generators: tuple[Generator, Generator] = struct.field(pytree_node=False)
    discriminator: PatchDiscriminator = struct.field(pytree_node=False)
    sampler: Tiles = struct.field(pytree_node=False)
    evaluator: VisualizationEvaluator = struct.field(pytree_node=False)
    landmarks: AuxiliaryModel = struct.field(pytree_node=False)
    use_vgg: bool = struct.field(pytree_node=False)
    use_five_points: bool = struct.field(pytree_node=False)
    plateau_steps: int = struct.field(pytree_node=False)
    loss_weights: dict[str, float]
    learning_rate: float
    ema_decay: float

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate, b1=0.5, b2=0.999)

    @property
    def plateau_schedule(self) -> optax.GradientTransformationExtraArgs:
        """Halves the learning rate whenever the landmark error stops decreasing."""
        return optax.contrib.reduce_on_plateau(
            0.5, 5, accumulation_size=self.plateau_steps, min_scale=0.01
        )

    def load_frozen_weights(self) -> PyTree:
        frozen: dict[str, Any] = {"landmarks": self.landmarks.frozen}
        if "detector" in self.loss_weights:
            frozen["detector"] = self.evaluator.detector.frozen
        if self.use_vgg and "perceptual" in self.loss_weights:
            frozen["vgg"] = load_pretrained(_VGG, VGG, self.sampler.crop.size)
        return frozen

    def _get_real_images(self, batch: Batch) -> dict[str, Array]:
        thermal = jnp.repeat(batch["crop"], self.generators[1].channels, -1)
        return {"visible": batch["visible"], "thermal": thermal}

    def _generate_images(self, g: PyTree, view: str, source: Array) -> Any:
        return self.generators[view == "thermal"].apply({"params": g[view]}, source)

    def init_state(self, key: PRNGKeyArray, batch: Batch, weights: PyTree | None = None) -> PyTree:
        reals = self._get_real_images(batch)
        keys = iter(jax.random.split(key, 4))
        sources = zip(reals, self.generators, list(reals.values())[::-1], strict=True)
        g = weights or {view: net.init(next(keys), x)["params"] for view, net, x in sources}
        d = {view: self.discriminator.init(next(keys), x)["params"] for view, x in reals.items()}
        return {
            "g": g,
            "g_adam": self.optimizer.init(g),
            "g_average": g,
            "d": d,
            "d_adam": self.optimizer.init(d),
            "decay": self.plateau_schedule.init(g)._replace(best_value=jnp.float32(1e9)),  # type: ignore[union-attr]
            "pools": {
                v: jnp.zeros((max(_REPLAY_POOL_SIZE, len(x)), *x.shape[1:]))
                for v, x in reals.items()
            },
        }

    def _compute_perceptual_loss(self, frozen: PyTree, fake: Array, real: Array) -> Array:
        def extract_features(x: Array) -> Any:
            color = jnp.broadcast_to(x, (*x.shape[:3], 3))
            return (
                _VGG.apply(frozen["vgg"], color)
                if self.use_vgg
                else frozen["landmarks"].extract_features(color)
            )

        distances = jax.tree.map(
            lambda a, b: jnp.abs(a - b).mean(), extract_features(fake), extract_features(real)
        )
        return jnp.stack(jax.tree.leaves(distances)).mean().astype(jnp.float32)

    def _compute_lsgan_loss(self, d: PyTree, view: str, images: Array, target: float) -> Array:
        patches: Any = self.discriminator.apply(
            {"params": d[view]}, images.astype(get_training_dtype())
        )
        return jnp.square(patches - target).mean()

    def generator_losses(
        self, g: PyTree, d: PyTree, frozen: PyTree, batch: Batch
    ) -> tuple[Array, Any]:
        """Returns eq. 1, with its terms and the generated images."""
        reals = self._get_real_images(batch)
        dtype = get_training_dtype()
        other_view = {"visible": "thermal", "thermal": "visible"}
        fakes = {
            view: self._generate_images(g, view, reals[other_view[view]].astype(dtype))
            for view in reals
        }
        cycled = {
            view: self._generate_images(g, view, fakes[other_view[view]].astype(dtype))
            for view in reals
        }
        terms: dict[str, Any] = {
            "adversarial": sum(self._compute_lsgan_loss(d, view, fakes[view], 1) for view in reals),
            "cycle": sum(jnp.abs(cycled[view] - reals[view]).mean() for view in reals),
        }
        if "perceptual" in self.loss_weights:
            terms["perceptual"] = sum(
                self._compute_perceptual_loss(frozen, fakes[v], reals[v]) for v in reals
            )
        landmark_model: Frozen = frozen["landmarks"]
        points = landmark_model.method.network.points
        mix = (
            get_five_point_weights(points)
            if self.use_five_points
            else np.eye(points, dtype=np.float32)
        )
        predictions = (landmark_model(crop=images["visible"]) for images in (fakes, reals))
        # In fractions of the side: in pixels, at the paper's weight, it would dominate the total.
        feature, terms["landmark_error"] = feature_loss(*predictions, mix / landmark_model.size)  # type: ignore[call-arg]
        terms["feature"] = feature
        if "detector" in self.loss_weights:
            face_scores = frozen["detector"](frame=fakes["visible"])["scores"].max(1)
            terms["detector"] = -jnp.log(face_scores + 1e-6).mean()
        total = terms["adversarial"] + sum(w * terms[name] for name, w in self.loss_weights.items())
        return total, (terms, fakes)

    def step(
        self, state: PyTree, frozen: PyTree, batch: Batch, key: PRNGKeyArray, phase: Hashable = None
    ) -> tuple[PyTree, LossTerms]:
        compute_gradients = jax.grad(self.generator_losses, has_aux=True)
        g_gradient, (terms, fakes) = compute_gradients(state["g"], state["d"], frozen, batch)
        pools = {}
        step_count = optax.tree.get(state["g_adam"], "count")
        reals = self._get_real_images(batch)
        for view, view_key in zip(reals, jax.random.split(key), strict=True):
            pools[view], fakes[view] = update_replay_pool(
                state["pools"][view], fakes[view], step_count, view_key
            )

        def compute_d_loss(d: PyTree) -> Any:
            return (
                sum(
                    self._compute_lsgan_loss(d, v, reals[v], 1)
                    + self._compute_lsgan_loss(d, v, fakes[v], 0)
                    for v in reals
                )
                / 2
            )

        terms["discriminator"], d_gradient = jax.value_and_grad(compute_d_loss)(state["d"])
        new_state = {"pools": pools}
        # The schedule scales both networks' updates, so they cannot be applied one at a time.
        updates = {}
        for net, gradient in (("g", g_gradient), ("d", d_gradient)):
            updates[net], new_state[f"{net}_adam"] = self.optimizer.update(
                gradient, state[f"{net}_adam"]
            )
        updates, new_state["decay"] = self.plateau_schedule.update(
            updates, state["decay"], value=terms["landmark_error"]
        )
        new_state |= optax.apply_updates({net: state[net] for net in "gd"}, updates)
        new_state["g_average"] = update_ema(
            new_state["g"], state["g_average"], self.ema_decay, new_state["g_adam"]
        )
        return new_state, terms

    def get_inference_weights(self, state: PyTree) -> PyTree:
        return state["g_average"]

    def predict_batch(self, weights: PyTree, batch: Batch, key: PRNGKeyArray) -> dict[str, Array]:
        """Runs G_Y on one channel. The input channels are equal, so their kernels are summed."""
        params = weights["visible"]
        first_layer = params["Conv_0"] | {
            "kernel": params["Conv_0"]["kernel"].sum(2, keepdims=True)
        }
        folded = {"visible": params | {"Conv_0": first_layer}}
        return {"visible": self._generate_images(folded, "visible", batch["crop"])}


@dataclasses.dataclass(frozen=True)
class CsGanOptions:
    """The validated settings of this method. `CsGan` and `Generator` describe the fields."""

    crop: Crop
    width: int
    block_count: int
    block_type: str
    inner_width: int
    thermal_channels: int
    landmarks_run: str
    judge_run: str
    detector_run: str
    use_vgg: bool
    use_five_points: bool
    loss_weights: dict[str, float]
    plateau_steps: int
    learning_rate: float
    ema_decay: float


def parse_options(settings: Mapping[str, Any]) -> CsGanOptions:
    validate_ranges(
        settings, {"model.width": (1, 512), "model.inner": (1, 2048), "model.blocks": (0, 100)}
    )
    validate_ranges(settings, {"model.channels": (1, 3), "train.plateau_steps": (1, 10**9)})
    validate_ranges(settings, {"data.context": (1, 10), "train.average": (0, 0.99999)})
    validate_ranges(settings, {f"loss.{name}_weight": (0, 1e6) for name in _LOSS_NAMES})
    network = validate_choice(settings, "loss.perceptual_network", ("landmarks", "vgg16"))
    options = CsGanOptions(
        crop=Crop(settings["data.size"], settings["data.context"]),
        width=settings["model.width"],
        block_count=settings["model.blocks"],
        block_type=validate_choice(settings, "model.block", BLOCKS),
        inner_width=settings["model.inner"],
        thermal_channels=settings["model.channels"],
        landmarks_run=settings["uses.landmarks"],
        judge_run=settings["uses.judge"],
        detector_run=settings["uses.detector"],
        use_vgg=network == "vgg16",
        use_five_points=validate_choice(settings, "loss.points", ("all", "five")) == "five",
        loss_weights={
            name: weight for name in _LOSS_NAMES if (weight := settings[f"loss.{name}_weight"])
        },
        plateau_steps=settings["train.plateau_steps"],
        learning_rate=settings["train.learning_rate"],
        ema_decay=settings["train.average"],
    )
    if options.crop.size % 32:
        raise UserError(f"data.size is {options.crop.size}, but must be a multiple of 32.")
    if options.thermal_channels == 2:
        raise UserError("model.channels is 2, but must be 1 or 3.")
    if options.judge_run and options.judge_run == options.landmarks_run:
        raise UserError(
            "uses.judge must differ from uses.landmarks, which the generator is optimized against."
        )
    return options


def build(settings: Mapping[str, Any], labels: LabelCounts) -> CsGan:
    options = parse_options(settings)
    shape = options.width, options.block_count, options.block_type, options.inner_width
    sampler = Tiles(options.crop)
    judge = AuxiliaryModel("judge", options.judge_run, "landmarks", "visible")
    detector = AuxiliaryModel("detector", options.detector_run, "detect", "visible")
    return CsGan(
        generators=(Generator(3, *shape), Generator(options.thermal_channels, *shape)),
        discriminator=PatchDiscriminator(options.width),
        sampler=sampler,
        evaluator=VisualizationEvaluator(sampler, judge, detector),
        landmarks=AuxiliaryModel("landmarks", options.landmarks_run, "landmarks", "visible"),
        use_vgg=options.use_vgg,
        use_five_points=options.use_five_points,
        plateau_steps=options.plateau_steps,
        loss_weights=options.loss_weights,
        learning_rate=options.learning_rate,
        ema_decay=options.ema_decay,
    )
