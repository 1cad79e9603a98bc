"""StyleCLIP's mappers: one small network for each prompt, which edits codes in one pass."""

import dataclasses
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from thermojax.data.sampling.samplers import Draw, Example
from thermojax.evaluation.prompts import Edits
from thermojax.layers.equalized import Linear
from thermojax.methods.common.editing import TRUNCATION, Editor, build_editor, parse_prompts
from thermojax.methods.common.optimization import apply_gradients, update_ema
from thermojax.methods.contract import Batch, LabelCounts, LossTerms, Plain
from thermojax.models.generators.stylegan2 import Codes

_EMA_DECAY = 0.98


class Mapper(nn.Module):
    """Four layers each for the coarse, the medium and the fine rows: 4, 4 and 10 of 18."""

    @nn.compact
    def __call__(self, codes: Codes) -> Codes:
        boundaries = [round(codes.shape[1] * fraction) for fraction in (0, 4 / 18, 8 / 18, 1)]
        parts = []
        for start, end in itertools.pairwise(boundaries):
            x = codes[:, start:end]
            x = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-8)
            for _ in range(4):
                x = Linear(codes.shape[-1], rate=0.01)(x)
            parts.append(x)
        return 0.1 * jnp.concatenate(parts, 1)


@dataclasses.dataclass(frozen=True)
class Prompts:
    """Samples only each example's `prompt` index: faces come from the generator, not the data."""

    reads: ClassVar[str] = "frames"
    required_fields: tuple[str, ...]
    count: int

    def create_zero_batch(self, batch_size: int) -> Example:
        return {"prompt": np.zeros(batch_size, np.int32)}

    def draw(self, examples: object, weights: Sequence[float], seed: int) -> Draw:
        return lambda position: {"prompt": np.array(position % self.count, np.int32)}


@struct.dataclass
class StyleClip(Plain):
    """See `contract.Method`. The weights include the `mean` code, to identify the generator."""

    tasks: ClassVar[tuple[str, ...]] = ("edit",)
    editor: Editor = struct.field(pytree_node=False)
    sampler: Prompts = struct.field(pytree_node=False)
    evaluator: Edits = struct.field(pytree_node=False)
    learning_rate: float

    def load_frozen_weights(self) -> PyTree:
        texts = np.concatenate(
            [self.editor.embed_text(prompt) for prompt in self.evaluator.prompts]
        )
        return {"guide": self.editor.guide, "texts": texts}

    def load_pretrained_weights(self) -> PyTree:
        return {"mean": self.editor.sample([0], 0)}

    def init_state(self, key: PRNGKeyArray, batch: Batch, weights: PyTree | None = None) -> PyTree:
        with jax.ensure_compile_time_eval():  # The generator returns NumPy arrays.
            initial_weights = weights or self.load_pretrained_weights()
        keys = jax.random.split(key, self.sampler.count)
        mappers = initial_weights.get("mappers") or jax.vmap(
            lambda k: Mapper().init(k, initial_weights["mean"])["params"]
        )(keys)
        adam = optax.adam(self.learning_rate).init(mappers)
        return {
            "mappers": mappers,
            "average": mappers,
            "adam": adam,
            "mean": initial_weights["mean"],
        }

    def _edit_codes(self, weights: PyTree, codes: Codes, prompt: Int[Array, " n"]) -> Codes:
        centered = codes - weights["mean"]
        changes: Any = jax.vmap(lambda params: Mapper().apply({"params": params}, centered))(
            weights["mappers"]
        )
        return codes + changes[prompt, jnp.arange(len(codes))]

    def step(
        self, state: PyTree, frozen: PyTree, batch: Batch, key: PRNGKeyArray, phase: Hashable = None
    ) -> tuple[PyTree, LossTerms]:
        guide = frozen["guide"]
        prompt = batch["prompt"]
        generator = guide.generator
        z = jax.random.normal(key, (len(prompt), state["mean"].shape[-1]))
        source = generator.method.map_to_codes(generator.weights, z)
        source = state["mean"] + TRUNCATION * (source - state["mean"])

        def compute_loss(mappers: PyTree) -> tuple[Array, LossTerms]:
            codes = self._edit_codes({"mean": state["mean"], "mappers": mappers}, source, prompt)
            terms = jax.tree.map(
                jnp.mean, guide.compute_loss_terms(source, codes, frozen["texts"][prompt])
            )
            return terms["edit_loss"], terms

        gradients, terms = jax.grad(compute_loss, has_aux=True)(state["mappers"])
        optimizer = optax.adam(self.learning_rate)
        mappers, adam = apply_gradients(optimizer, state["mappers"], gradients, state["adam"])
        average = update_ema(mappers, state["average"], _EMA_DECAY, adam)
        return state | {"mappers": mappers, "average": average, "adam": adam}, terms

    def get_inference_weights(self, state: PyTree) -> PyTree:
        return {"mappers": state["average"], "mean": state["mean"]}

    def predict_batch(self, weights: PyTree, batch: Batch, key: PRNGKeyArray) -> dict[str, Array]:
        return {"codes": self._edit_codes(weights, batch["codes"], batch["prompt"])}


def build(settings: Mapping[str, Any], labels: LabelCounts) -> StyleClip:
    editor = build_editor(settings)
    prompts = tuple(parse_prompts(settings["prompts"]).values())
    return StyleClip(
        editor=editor,
        sampler=Prompts((editor.generator.view,), len(prompts)),
        evaluator=Edits(editor, prompts),
        learning_rate=settings["train.learning_rate"],
    )
