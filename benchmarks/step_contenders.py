"""One contender of method_steps.py, in a process of its own.

    python benchmarks/step_contenders.py prepare|pytorch|thermojax DIRECTORY SECONDS CONFIG...

A contender compiles and warms up, and prints a JSON line that describes it. For each line of its
input it then times one round, of SECONDS for each figure, and prints that.
"""

import contextlib
import dataclasses
import functools
import importlib.util
import itertools
import json
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import thermojax
from thermojax import console, storage
from thermojax.pipelines.settings import convert_to_config, flatten_settings, get_auxiliary_runs

SAMPLE_SECONDS = 0.2


def load_settings(config, directory):
    name, *overrides = config.split(",")
    settings = flatten_settings(thermojax.load_config(name, overrides))
    settings |= {
        key: run or f"{directory}/{key}" for key, run in get_auxiliary_runs(settings).items()
    }
    settings |= {"model.pretrained": False} if "model.pretrained" in settings else {}
    return settings | {"data.source": f"{directory}/faces"}


def use_random_pretrained_weights():
    """Random weights cost the same, and need no download."""
    import jax

    from thermojax.models.weights import pretrained

    def initialize(network, name, size):
        images = np.zeros((1, size, size, 3), np.float32)
        return jax.device_get(jax.jit(network.init)(jax.random.key(0), images))

    pretrained.load_pretrained = initialize


def create_empty_model(settings, data):
    from thermojax.models.weights.store import Model

    return Model(
        settings, data.compute_encoding(), data.sensors, True, 0, {}, {}, [], data.classes, 68, {}
    )


def write_untrained_models(settings, source):
    """Writes a model of small random weights for each of `uses` that does not exist."""
    import jax

    from thermojax.data.dataset import Dataset
    from thermojax.methods.common.trained import build_method_from_model
    from thermojax.pipelines.runs.auxiliary_configs import create_auxiliary_config

    random = np.random.default_rng(0)

    def draw_weights(path, leaf):
        offset = jax.tree_util.keystr(path[-1:], simple=True) in ("scale", "var")
        return offset + 0.05 * random.standard_normal(leaf.shape, np.float32)

    for key, run in get_auxiliary_runs(settings).items():
        if not Path(run).exists():
            auxiliary = flatten_settings(
                create_auxiliary_config(key.removeprefix("uses."), settings)
            )
            model = create_empty_model(auxiliary, Dataset.open(source))
            method = build_method_from_model(model)
            state = jax.eval_shape(
                method.init_state, jax.random.key(0), method.sampler.create_zero_batch(2)
            )
            weights = jax.tree.map_with_path(draw_weights, method.get_inference_weights(state))
            dataclasses.replace(model, weights=weights).save(storage.resolve_path(run))


def write_inputs(directory, configs):
    """Writes simulated faces and, for each config, a batch and the models that it uses."""
    from thermojax.data.dataset import Dataset
    from thermojax.data.people import group_by_person
    from thermojax.data.sampling.rendering import render_examples
    from thermojax.methods.common.trained import build_method_from_model
    from thermojax.pipelines.runs.evaluate import load_examples, open_dataset

    thermojax.write_phantom(directory / "faces", people=40)
    data = Dataset.open(f"{directory}/faces")
    for config in configs:
        settings = load_settings(config, directory)
        write_untrained_models(settings, settings["data.source"])
        model = create_empty_model(settings, data)
        method = build_method_from_model(model)
        references = open_dataset(settings, method.sampler.required_fields).select_split("train")
        examples = load_examples(model, method, references, training=True)
        draw = method.sampler.draw(examples, [1] * len(references), 0)
        batch = render_examples(draw, range(settings["train.batch_size"]))
        np.savez(directory / f"{config}.npz", people=len(group_by_person(references)), **batch)


def measure_step_ms(run_steps, seconds):
    """Returns the median over samples of several steps. `run_steps(count)` waits for them."""
    run_steps(1)  # The first step after the other contender's turn is slower.
    samples = []
    step_count = 1
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        started = time.perf_counter()
        run_steps(step_count)
        samples += [(time.perf_counter() - started) / step_count] * step_count
        step_count = max(1, round(SAMPLE_SECONDS / samples[-1]))
    return 1000 * statistics.median(samples)


def read_peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def create_peer(settings, batch, tuning):
    """Returns the peer's step function and the network whose parameters are counted."""
    import torch
    from torch_csgan import create_csgan_step
    from torch_editing import Clip, Restorer, create_styleclip_step
    from torch_faces import create_supervised_step
    from torch_favtgan import create_favtgan_step
    from torch_styles import create_gnr_step, create_stylegan2_step

    tensors = {key: torch.tensor(value) for key, value in batch.items()}
    tensors = {
        key: tuning.prepare(x.permute(0, 3, 1, 2).contiguous() if x.ndim == 4 else x)
        for key, x in tensors.items()
    }
    create_step = {
        "favtgan": create_favtgan_step,
        "csgan": create_csgan_step,
        "gnr": create_gnr_step,
        "stylegan2": create_stylegan2_step,
        "styleclip": create_styleclip_step,
        "clip": functools.partial(create_supervised_step, networks=lambda s: [Clip(s)]),
        "restorer": functools.partial(create_supervised_step, networks=lambda s: [Restorer(s)]),
    }.get(settings["method"], create_supervised_step)
    return create_step(settings | {"people": int(batch["people"])}, tensors, tuning)


def time_pytorch(settings, batch, seconds, serve):
    import torch
    from torch_tuning import Tuning

    def measure(step, stream=None):
        def run_steps(count):
            for _ in range(count):
                step()
            if device == "cuda":
                torch.cuda.synchronize()

        with torch.cuda.stream(stream):
            return measure_step_ms(run_steps, seconds)

    def warm_up(step, count):
        for _ in range(count):
            step()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    eager_step, network = create_peer(settings, batch, Tuning(device))
    warm_up(eager_step, 2)
    description = {"parameters": sum(parameter.numel() for parameter in network.parameters())}
    description["peer_peak_gb"] = read_peak_gb()
    steps = {"eager_ms": [eager_step]}
    if device == "cpu":
        step, _ = create_peer(settings, batch, Tuning(tuned=True))
        steps["tuned_ms"] = [step]
    else:
        torch._dynamo.config.recompile_limit = 32
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            step, _ = create_peer(settings, batch, Tuning(device, tuned=True, compiled=True))
            warm_up(step, 3)
        steps["compiled_ms"] = [step, stream]
        try:
            with torch.cuda.graph(graph, stream=stream):
                step()
            steps["graph_ms"] = [graph.replay]
        except RuntimeError as error:
            print(f"This step cannot be captured in a CUDA graph: {error}", file=sys.stderr)
    serve(description, lambda: {name: measure(*arguments) for name, arguments in steps.items()})


class TimingFinished(BaseException):
    """Leaves the loop, or skips the evaluation that follows it."""


def measure_loop(run_loop, stepper, monitor, seconds):
    """Times the loop with its sampling and logging, but without validating or saving."""
    from thermojax.training.loop import Schedule

    stepper.run_steps(1)
    progress = stepper.progress
    result = {}
    before = dataclasses.replace(progress)
    started = time.perf_counter()

    def log_steps(*arguments):
        monitor.log_steps(*arguments)
        if (elapsed := time.perf_counter() - started) > 0.9 * seconds:
            result["loop_ms"] = 1000 * elapsed / (progress.step - before.step)
            result["data_wait"] = (progress.waited - before.waited) / elapsed
            raise TimingFinished

    with contextlib.suppress(TimingFinished):
        run_loop(
            stepper, Schedule(validate_every=2**31), mock.Mock(), mock.Mock(log_steps=log_steps)
        )
    return result


def measure_step_alone(stepper, seconds):
    """As in the peer, every step has its batch in memory and none has a lazy regularizer."""
    phase = stepper.method.get_phase(1)
    with (
        mock.patch.object(type(stepper.method), "get_phase", lambda *_: phase),
        mock.patch.object(stepper, "_chunks", itertools.repeat(stepper._chunk)),
    ):
        return {"step_ms": measure_step_ms(stepper.run_steps, seconds)}


def time_thermojax(settings, batch, seconds, serve):
    """Calls `thermojax.train`, and takes over where that would start its loop."""
    use_random_pretrained_weights()
    import jax

    from thermojax.methods.common.adversarial import R1_INTERVAL
    from thermojax.training import loop

    if not importlib.util.find_spec("tensorflow"):  # Then the loop writes no TensorBoard events.
        sys.modules["thermojax.training.writers"] = mock.MagicMock()
    run_loop = loop.run_training_loop

    def serve_rounds(stepper, schedule, checkpoints, monitor):
        state = stepper.state
        parts = state.values() if settings["method"] == "anunet" else [state]
        trained = (
            state.get("g") or state.get("mappers") or [x["variables"]["params"] for x in parts]
        )
        description = {"parameters": sum(leaf.size for leaf in jax.tree.leaves(trained))}
        phases = [stepper.method.get_phase(step) for step in range(R1_INTERVAL)]
        stepper.run_steps(2 + max(map(phases.index, phases)))
        serve(
            description | {"device": jax.devices()[0].device_kind},
            lambda: (
                measure_loop(run_loop, stepper, monitor, seconds)
                | measure_step_alone(stepper, seconds)
                | {"peak_gb": read_peak_gb()}
            ),
        )
        raise TimingFinished

    if settings["method"] == "anunet":
        settings = settings | {"pca.components": 0, "tuning.search": "none"}
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(loop, "run_training_loop", serve_rounds),
        contextlib.suppress(TimingFinished),
    ):
        thermojax.train(convert_to_config(settings), directory)


def main(contender, directory, seconds, *configs):
    output = console.take_stdout()
    directory = Path(directory)
    if contender == "prepare":
        return write_inputs(directory, configs)

    def serve(description, measure_round):
        print(json.dumps(description), file=output, flush=True)
        for _ in sys.stdin:
            print(json.dumps(measure_round()), file=output, flush=True)

    (config,) = configs
    measure = {"pytorch": time_pytorch, "thermojax": time_thermojax}[contender]
    batch = dict(np.load(directory / f"{config}.npz"))
    measure(load_settings(config, directory), batch, float(seconds), serve)


if __name__ == "__main__":
    main(*sys.argv[1:])
