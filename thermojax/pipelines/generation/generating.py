"""Inference with a trained generator: sampling faces, and projecting images to its codes."""

import dataclasses
import functools
import io
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from thermojax import storage
from thermojax.errors import validate_ranges
from thermojax.evaluation import fidelity
from thermojax.imaging.color import RgbImage, denormalize_rgb, normalize_rgb
from thermojax.imaging.formats.thermal_files import write_generated
from thermojax.imaging.thermal import Thermal
from thermojax.layers.platforms import jit_precisely
from thermojax.methods.common.trained import build_method_for_task
from thermojax.models.weights.store import Model, load_model
from thermojax.pipelines.inference.faces import Results
from thermojax.pipelines.inference.photographs import process_each_face
from thermojax.runtime.scanning import Image, resize_to_square
from thermojax.storage import Path, PathLike
from thermojax.training import backend, sharding

# Weight of the squared distance from the mean code, in deviations. It keeps the result editable.
_MEAN_CODE_WEIGHT = 0.002
_BATCH_SIZE = 16


@functools.partial(jit_precisely, static_argnames="steps")
def _project_image(method: Any, weights: PyTree, target: Array, steps: int) -> Array:
    """Runs Adam in W+ from the mean code, on the squared error at every scale from 8 px up."""
    mean = method.compute_mean_code(weights)
    z = jax.random.normal(jax.random.key(0), (1024, method.generator.latent))
    deviation = method.map_to_codes(weights, z).std()
    optimizer = optax.adam(optax.cosine_decay_schedule(0.15, steps))

    def compute_loss(offsets: Array) -> Array:
        error = method.synthesize_images(weights, mean + deviation * offsets) - target
        total = _MEAN_CODE_WEIGHT * jnp.square(offsets).mean()
        while (side := error.shape[1] // 2) >= 4:
            total += jnp.square(error).mean()
            error = error.reshape(1, side, 2, side, 2, -1).mean((2, 4))
        return total

    def run_step(_: int, state: PyTree) -> PyTree:
        updates, optimizer_state = optimizer.update(jax.grad(compute_loss)(state[0]), state[1])
        return state[0] + updates, optimizer_state

    start = jnp.zeros_like(mean)
    return (
        mean + deviation * jax.lax.fori_loop(0, steps, run_step, (start, optimizer.init(start)))[0]
    )


@dataclasses.dataclass(frozen=True)
class FaceGenerator:
    """A trained generator. Images are in [-1, 1], and codes are [n, rows, latent] in W+."""

    model: Model
    method: Any
    predict: Callable

    @property
    def size(self) -> int:
        return self.model.settings["data.size"]

    def sample(self, seeds: Sequence[int], truncation: float = 0.7) -> dict[str, np.ndarray]:
        """Returns each seed's `image` and `codes`."""
        return self.predict(self.method.create_seeded_batch(seeds, truncation))

    def fit_image(self, rgb: RgbImage) -> Image:
        """Converts an image to the generator's size, range and channels."""
        image = normalize_rgb(resize_to_square(rgb, self.size))
        return image.mean(-1, keepdims=True) if self.method.generator.channels == 1 else image

    def project(self, image: Image, steps: int = 300) -> np.ndarray:
        """Returns the [1, rows, latent] codes that best reconstruct `image`."""
        validate_ranges({"steps": steps}, {"steps": (1, 10**5)})
        return np.asarray(_project_image(self.method, self.model.weights, image[None], steps))

    def write_image(
        self, stem: Path, image: Image, input_path: Path | None = None
    ) -> dict[str, Any]:
        """Writes an image that is marked as generated, and returns its JSON result.

        `input_path` is the input image, or the run that generated the image from a seed.
        """
        encoding = self.model.encoding
        decoded: RgbImage | Thermal = denormalize_rgb(image)
        if image.shape[-1] == 1:
            values = encoding.decode(image[..., 0].clip(-1, 1))
            decoded = Thermal(
                values if encoding.unit == "celsius" else np.rint(values), encoding.unit
            )
        output = write_generated(stem, decoded, self.model.simulated, input_path)
        return {"output": os.fspath(output), "generated": True, "simulated": self.model.simulated}


def load_generator(run: PathLike) -> FaceGenerator:
    model = load_model(run)
    method = build_method_for_task(model, "generate", run)
    backend.start_backend()
    return FaceGenerator(
        model, method, sharding.create_predictor(method, model.weights, sharding.create_data_mesh())
    )


def generate(
    run: PathLike, out: PathLike, count: int = 16, seed: int = 0, truncation: float = 0.7
) -> Results:
    """Writes the faces of `count` seeds, starting at `seed`."""
    validate_ranges({"count": count}, {"count": (1, 10**6)})
    generator = load_generator(run)
    seeds = range(seed, seed + count)
    for start in range(0, count, _BATCH_SIZE):
        batch_seeds = seeds[start : start + _BATCH_SIZE]
        for image_seed, image in zip(
            batch_seeds, generator.sample(batch_seeds, truncation)["image"], strict=True
        ):
            stem = storage.resolve_path(out) / f"seed{image_seed:06}"
            yield {"seed": image_seed} | generator.write_image(
                stem, image, storage.resolve_path(run)
            )


def project(
    run: PathLike,
    inputs: Sequence[PathLike],
    out: PathLike,
    detector: PathLike | None = None,
    landmarks: PathLike | None = None,
    steps: int = 300,
) -> Results:
    """Writes each input image's `codes` as `.npy`, and the face that they generate."""
    generator = load_generator(run)

    def project_face(rgb: RgbImage, stem: Path, input_path: Path) -> dict[str, Any]:
        target = generator.fit_image(rgb)
        file = io.BytesIO()
        codes = generator.project(target, steps)
        (image,) = generator.predict({"codes": codes})["image"]
        result = generator.write_image(stem, image, input_path)
        path = stem.with_name(f"{stem.name}.codes.npy")
        np.save(file, codes[0])
        storage.write_atomically(path, file.getvalue())
        return result | {
            "codes": os.fspath(path),
            "psnr": round(fidelity.compute_psnr(target, image, 2), 2),
        }

    return process_each_face(inputs, out, detector, landmarks, generator.size, project_face)
