"""StyleCLIP's loss (Patashnik et al., 2021), its settings, and its training-free methods."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Float, PyTree

from thermojax.data.sampling.captions import list_captions
from thermojax.data.sources.entries import VIEWS
from thermojax.errors import UserError, validate_choice, validate_ranges
from thermojax.layers.platforms import jit_precisely
from thermojax.methods.common.trained import AuxiliaryModel, Frozen
from thermojax.methods.contract import map_in_batches
from thermojax.models.generators.stylegan2 import Codes

Text = Float[Array, "n features"]
Shifts = Float[Array, "n channels"]

TRUNCATION = 0.7
_SHARED_FACE_COUNT = 300
_STATISTICS_FACE_COUNT = 2000
_SHARED_LEARNING_RATE = 0.1
_PER_FACE_LEARNING_RATE = 0.03
# The search grid of global directions: the kind of channel effect, the numbers of channels to
# shift, and the largest shifts in standard deviations.
_DIRECTION_GRID = [
    ("alone", (32, 128), (0.25, 1, 2, 3)),
    ("together", (128, np.inf), (0.5, 1, 1.5, 2, 3, 4)),
]


@struct.dataclass
class Guide:
    """The frozen networks and the λs.

    Attributes:
        window: The central fraction of an image that the identity network receives.
        code_variance: Normalizes distances in W+, so that they compare between generators.
    """

    generator: Frozen
    clip: Frozen
    identity: Frozen | None
    window: float = struct.field(pytree_node=False)
    code_variance: Any
    latent_weight: float
    identity_weight: float

    def synthesize_images(self, codes: Codes, shifts: Shifts | None = None) -> Array:
        method = self.generator.method
        ends = np.cumsum(method.generator.style_widths)[:-1]
        layer_shifts = None if shifts is None else jnp.split(shifts, ends, 1)
        return method.synthesize_images(self.generator.weights, codes, shifts=layer_shifts)

    def _embed_identity(self, images: Array) -> Array:
        assert self.identity
        margin = round(images.shape[1] * (1 - self.window) / 2)
        center = slice(margin, images.shape[1] - margin)
        return self.identity(crop=images[:, center, center])["embedding"]

    def compute_loss_terms(
        self, source: Codes, codes: Codes, text: Text, shifts: Shifts | None = None
    ) -> dict[str, Array]:
        """Returns eq. 1 of StyleCLIP for each face, as `edit_loss`, and its terms."""
        images = self.synthesize_images(codes, shifts)
        terms = {"clip": 1 - (self.clip(crop=images)["visual"] * text).sum(-1)}
        terms["latent"] = jnp.square(codes - source).mean((1, 2)) / self.code_variance
        terms["identity"] = jnp.zeros(len(codes))
        if self.identity:
            embeddings = self._embed_identity(images)
            source_embeddings = self._embed_identity(self.synthesize_images(source))
            terms["identity"] = 1 - (embeddings * source_embeddings).sum(-1)
        penalty = self.latent_weight * terms["latent"] + self.identity_weight * terms["identity"]
        return terms | {"edit_loss": terms["clip"] + penalty}

    def compute_styles(self, codes: Codes) -> Shifts:
        """Returns the scales that the codes give each styled layer's input channels."""
        network = self.generator.method.generator
        options = {"capture_intermediates": lambda layer, _: layer.name == "modulation"}
        _, state = network.apply(
            self.generator.weights, codes, method="synthesize_images", **options
        )
        names = ["conv1", *(f"convs.{n}" for n in range(len(network.style_widths) - 1))]
        return jnp.concatenate(
            [jax.tree.leaves(state["intermediates"][name])[0] for name in names], 1
        )


@jit_precisely
def _optimize_change(
    guide: Guide,
    faces: Float[Array, "batches n rows latent"],
    change: Codes,
    text: Text,
    peak_learning_rate: float,
    steps: int,
) -> Codes:
    """Optimizes a `change` of the codes with Adam, cycling through the batches of `faces`.

    `change` has one row for each face of a batch, or one row for all faces. The learning rate
    warms up for a twentieth of the steps, and decays over the last quarter.
    """

    def compute_learning_rate(step: Array) -> Array:
        t = (step + 0.5) / steps
        decay = jnp.sin(jnp.pi / 2 * jnp.minimum(1, 4 * (1 - t))) ** 2
        return peak_learning_rate * jnp.sqrt(guide.code_variance) * jnp.minimum(1, 20 * t) * decay

    def compute_loss(change: Codes, source: Codes) -> Array:
        return guide.compute_loss_terms(source, source + change, text)["edit_loss"].sum()

    def run_step(step: int, state: PyTree) -> PyTree:
        gradients = jax.grad(compute_loss)(state[0], faces[step % len(faces)])
        update, optimizer_state = adam.update(gradients, state[1])
        return state[0] + update, optimizer_state

    adam = optax.adam(compute_learning_rate)
    return jax.lax.fori_loop(0, steps, run_step, (change, adam.init(change)))[0]


_compute_loss_terms = jit_precisely(Guide.compute_loss_terms)
_synthesize_images = jit_precisely(Guide.synthesize_images)
_compute_styles = jit_precisely(Guide.compute_styles)


@jit_precisely
def _embed_generated_images(guide: Guide, codes: Codes, shifts: Shifts) -> Array:
    return guide.clip(crop=guide.synthesize_images(codes, shifts))["visual"]


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


@dataclasses.dataclass(frozen=True)
class Editor:
    """Applies a `Guide` to NumPy arrays of any length. Its runs are loaded on first use."""

    generator: AuxiliaryModel
    clip: AuxiliaryModel
    identity: AuxiliaryModel | None
    window: float
    latent_weight: float
    identity_weight: float
    _shared_changes: dict[tuple[str, int], Array] = dataclasses.field(
        default_factory=dict, init=False, compare=False
    )

    @functools.cached_property
    def guide(self) -> Guide:
        return Guide(
            generator=self.generator.frozen,
            clip=self.clip.frozen,
            identity=self.identity.frozen if self.identity else None,
            window=self.window,
            code_variance=self.sample(range(256), 1).var(0).mean(),
            latent_weight=self.latent_weight,
            identity_weight=self.identity_weight,
        )

    def _map_in_batches(self, function: Any, **arrays: np.ndarray) -> Any:
        guide = jax.device_put(self.guide)
        return map_in_batches(lambda part: function(guide, **part), arrays)

    def sample(self, seeds: Sequence[int], truncation: float = TRUNCATION) -> np.ndarray:
        """Returns the codes in W+ of each seed's face."""
        batch = self.generator.frozen.method.create_seeded_batch(seeds, truncation)
        return self.generator(**batch)["codes"]

    def embed_text(self, prompt: str, count: int = 1) -> np.ndarray:
        """Returns `count` copies of the embedding. Raises `UserError` for an unknown word."""
        tokenizer = self.clip.frozen.method.create_tokenizer(self.clip.model)
        tokenizer.check(prompt)
        return self.clip(tokens=tokenizer([prompt]))["text"].repeat(count, 0)

    def synthesize_images(self, codes: np.ndarray, **shifts: np.ndarray) -> np.ndarray:
        return self._map_in_batches(_synthesize_images, codes=codes, **shifts)

    def score(
        self, source: np.ndarray, codes: np.ndarray, prompt: str, **shifts: np.ndarray
    ) -> dict:
        """Returns `Guide.compute_loss_terms` for the edit from `source` to `codes`."""
        return self._map_in_batches(
            _compute_loss_terms,
            source=source,
            codes=codes,
            text=self.embed_text(prompt, len(codes)),
            **shifts,
        )

    def optimize_codes(self, codes: np.ndarray, prompt: str, steps: int) -> np.ndarray:
        """Returns `codes` after latent optimization towards `prompt`.

        It starts from a change optimized on many faces, because optimizing one face alone finds
        an adversarial example for CLIP.
        """
        text = self.embed_text(prompt)
        if (prompt, steps) not in self._shared_changes:
            faces = self.sample(range(_SHARED_FACE_COUNT)).reshape(-1, 6, *codes.shape[1:])
            self._shared_changes[prompt, steps] = _optimize_change(
                self.guide, faces, 0 * codes[:1], text, _SHARED_LEARNING_RATE, steps
            )

        def refine_codes(guide: Guide, source: Codes) -> Codes:
            change = self._shared_changes[prompt, steps].repeat(len(source), 0)
            return source + _optimize_change(
                guide, source[None], change, text, _PER_FACE_LEARNING_RATE, -(-steps // 4)
            )

        return self._map_in_batches(refine_codes, source=codes)

    def measure_channel_effects(self, face_count: int = 16) -> dict[str, np.ndarray]:
        """Measures the direction in which each style channel moves CLIP's image embedding.

        Returns:
            `deviation`: [channels] standard deviations.
            `alone`: [channels, features] directions with the other channels fixed, as in the paper.
            `together`: [channels, features] covariances across faces. These suit a narrow
            generator, whose channels are entangled.
        """
        population = self.sample(range(_STATISTICS_FACE_COUNT), 1)
        codes = self.sample(range(face_count))
        styles = self._map_in_batches(_compute_styles, codes=population)
        deviations = styles.std(0)
        embeddings = self._map_in_batches(
            _embed_generated_images, codes=population, shifts=0 * styles
        )
        together = (
            ((styles - styles.mean(0)) / deviations.clip(1e-9)).T @ embeddings / len(embeddings)
        )
        alone = []
        for channel, deviation in enumerate(deviations):
            shifts = np.zeros((2 * face_count, len(deviations)), np.float32)
            shifts[:, channel] = np.repeat((5 * deviation, -5 * deviation), face_count)
            shifted_embeddings = self._map_in_batches(
                _embed_generated_images, codes=np.tile(codes, (2, 1, 1)), shifts=shifts
            )
            alone.append(
                _normalize_vectors(
                    _normalize_vectors(
                        shifted_embeddings[:face_count] - shifted_embeddings[face_count:]
                    ).mean(0)
                )
            )
        return {"deviation": deviations, "alone": np.stack(alone), "together": together}

    def compute_style_shifts(
        self, codes: np.ndarray, prompt: str, neutral: str, effects: dict[str, np.ndarray]
    ) -> np.ndarray:
        """Returns each face's global direction, as a shift in style space.

        The paper sets the neutral text, the threshold and the strength manually. Here a grid search
        minimizes each face's loss, and also tries the face's own embedding as the neutral.
        """
        deviations = effects["deviation"]
        target = self.embed_text(prompt, len(codes))
        trials = []
        neutrals = self.embed_text(neutral), self.clip(crop=self.synthesize_images(codes))["visual"]
        for start, (kind, counts, strengths) in itertools.product(neutrals, _DIRECTION_GRID):
            relevance = (target - start) @ effects[kind].T
            ranks = np.argsort(np.argsort(-np.abs(relevance)))
            direction = relevance / np.abs(relevance).max(1, keepdims=True).clip(1e-9)
            trials += [alpha * direction * (ranks < n) for n in counts for alpha in strengths]
        losses = [
            self.score(codes, codes, prompt, shifts=trial * deviations)["edit_loss"]
            + self.latent_weight * np.square(trial).mean(1)
            for trial in trials
        ]
        return np.stack(trials)[np.argmin(losses, 0), range(len(codes))] * deviations


def build_editor(settings: Mapping[str, Any]) -> Editor:
    """Builds an editor from the `uses.*`, `loss.*` and `data.view` settings, loading no run."""
    validate_ranges(settings, {"loss.latent_weight": (0, 1e6), "loss.identity_weight": (0, 1e6)})
    validate_ranges(settings, {"loss.identity_window": (0.1, 1)})
    view = validate_choice(settings, "data.view", VIEWS)
    identity_weight = settings["loss.identity_weight"]
    identity = AuxiliaryModel("identity", settings["uses.identity"], "embed", view)
    return Editor(
        generator=AuxiliaryModel("generator", settings["uses.generator"], "generate", view),
        clip=AuxiliaryModel("clip", settings["uses.clip"], "caption", view),
        identity=identity if identity_weight else None,
        window=settings["loss.identity_window"],
        latent_weight=settings["loss.latent_weight"],
        identity_weight=identity_weight,
    )


def parse_prompts(text: str) -> dict[str, str]:
    """Returns each attribute's prompt, from entries separated by `;`.

    An entry is `attribute=prompt`, or an attribute alone for its default prompt.

    >>> parse_prompts("smile; beard=a bearded man")
    {'smile': 'a face with a smile', 'beard': 'a bearded man'}
    """
    entries = [
        [side.strip() for side in entry.split("=", 1)] for entry in text.split(";") if entry.strip()
    ]
    prompts = {
        name.casefold(): explicit[0] if explicit else list_captions(name.casefold())[0]
        for name, *explicit in entries
    }
    if not 0 < len(prompts) == len(entries) <= 64:
        raise UserError("prompts must list 1 to 64 different attributes, separated by semicolons.")
    return prompts
