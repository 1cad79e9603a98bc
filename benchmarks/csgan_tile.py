"""Times one 64 px tile through the paper's CS-GAN generator: exported, and in PyTorch.

    python benchmarks/csgan_tile.py

The weights are random. Each side may use every core.
"""

import json
import tempfile
import time

import jax
import numpy as np
import torch
from torch_csgan import create_generator

import thermojax
from thermojax.imaging.thermal import Encoding
from thermojax.methods.common.trained import build_method_from_model
from thermojax.models.weights.store import Model
from thermojax.parallel import count_cores
from thermojax.pipelines.settings import flatten_settings
from thermojax.runtime.exported import load_exported_face_model
from thermojax.storage import resolve_path


def export_untrained_model(directory):
    settings = flatten_settings(thermojax.load_config("csgan:paper"))
    random = np.random.default_rng(0)
    model = Model(settings, Encoding("celsius", 20, 40), [], True, 0, {}, {}, [], [], 0, {})
    method = build_method_from_model(model)
    like = method.get_inference_weights(
        jax.eval_shape(method.init_state, jax.random.key(0), method.sampler.create_zero_batch(1))
    )
    model.weights.update(jax.tree.map(lambda x: random.normal(0, 0.02, x.shape).astype("f"), like))
    model.save(resolve_path(directory))
    return load_exported_face_model(
        thermojax.export(directory, f"{directory}/csgan.onnx")["file"], count_cores()
    )


def measure_ms(function):
    time.sleep(0.5)  # Lets the other side's threads stop spinning.
    times = []
    for _ in range(45):
        started = time.perf_counter()
        function()
        times.append(1000 * (time.perf_counter() - started))
    return times[5:]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, torch.inference_mode():
        ours = export_untrained_model(directory)
        peer = create_generator(3, 3).eval()
        tile = torch.randn(1, 3, 64, 64)
        crop = {"crop": 30 + tile[:, 0, ..., None].numpy()}
        sides = {"pytorch": lambda: peer(tile), "thermojax": lambda: ours.predict(crop)}
        rounds = np.array([[measure_ms(side) for side in sides.values()] for _ in range(3)])
    median, slow = np.quantile(rounds, (0.5, 0.95), axis=(0, 2)).round(1).tolist()
    print(
        json.dumps(
            {
                "sides": [*sides],
                "median_ms": median,
                "95th_ms": slow,
                "ratio": median[0] / median[1],
            }
        )
    )
