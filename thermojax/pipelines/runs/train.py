"""Training a config, or resuming it, and then evaluating and reporting."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Sequence

import jax
from ml_collections import ConfigDict

from thermojax import storage
from thermojax.data.dataset import SPLIT_VERSION, Dataset
from thermojax.data.people import group_by_person
from thermojax.data.sources.entries import list_required_views
from thermojax.data.sources.source import parse_sources
from thermojax.errors import UserError, format_item_list
from thermojax.evaluation.perceptual import Perceptual
from thermojax.evaluation.specs import serialize_evaluator
from thermojax.imaging.thermal import Encoding
from thermojax.methods.common.trained import build_method_from_model
from thermojax.methods.contract import LabelCounts, Method, Sampler, SupportsPerceptualMetrics
from thermojax.methods.registry import build_method
from thermojax.models.weights.store import Model, load_model
from thermojax.pipelines.reports import hints
from thermojax.pipelines.reports.run_report import get_primary_metrics, write_run_report
from thermojax.pipelines.runs.auxiliary_configs import create_auxiliary_config
from thermojax.pipelines.runs.evaluate import (
    Metrics,
    digest_all_keys,
    load_examples,
    open_dataset,
    recover_seen_keys,
    score_model,
    select_unseen_records,
)
from thermojax.pipelines.runs.options import TrainOptions, parse_train_options
from thermojax.pipelines.runs.run_directory import RunDirectory, list_version_1_digests
from thermojax.pipelines.runs.stage_context import create_stage_context
from thermojax.pipelines.runs.superseded import archive_model
from thermojax.pipelines.runs.training_data import (
    sample_records,
    select_display_records,
    validate_dataset,
)
from thermojax.pipelines.settings import (
    ADDED_DEFAULTS,
    Settings,
    compute_step_limit,
    flatten_settings,
    get_auxiliary_runs,
    get_identity_settings,
    validate_config,
)
from thermojax.storage import Path, PathLike
from thermojax.training import backend, loop, sharding
from thermojax.training.checkpoints import Checkpoints
from thermojax.training.cluster import Cluster
from thermojax.training.stepper import Stepper

_MAX_VALIDATION_EXAMPLES = 256
_VALIDATION_RECORDS_PER_SUBJECT = 10

_log = logging.getLogger(__name__)


def train(
    config: ConfigDict, workdir: PathLike | None = None, cluster: Cluster | None = None
) -> Metrics:
    """Trains or resumes a run, evaluates the checkpoint that validation selected, and reports it.

    Returns:
        The content of the run's `metrics.json`, with the run directory under the key `workdir`.
    """
    return _run_training("runs", config, workdir, cluster)


def _run_training(
    runs_directory: PathLike,
    config: ConfigDict,
    workdir: PathLike | None,
    cluster: Cluster | None = None,
) -> Metrics:
    """Implements `train`. Without `workdir`, the run directory is a child of `runs_directory`."""
    settings = resolve_setting_paths(validate_config(config))
    options = parse_train_options(settings)
    is_first_host = cluster is None or cluster.join() == 0
    # Building the method validates its settings before any data is read.
    method = build_method(settings, LabelCounts())
    if options.uses_perceptual_metrics and not isinstance(
        method.evaluator, SupportsPerceptualMetrics
    ):
        raise UserError("eval.perceptual scores generated images, and this method makes none.")
    sampler = method.sampler
    required_fields = sampler.required_fields
    parent = load_model(options.init_from) if options.init_from else None
    dataset, split_version = _open_recorded_dataset(
        settings, required_fields, workdir, runs_directory
    )
    if "thermal" in list_required_views(required_fields):
        encoding = _select_encoding(dataset, parent)
    else:
        encoding = Encoding("display")
    notes = validate_dataset(dataset, required_fields, options.data)
    if workdir:
        auxiliary_directory = storage.resolve_path(workdir).parent / "helpers"
    else:
        auxiliary_directory = storage.resolve_path(runs_directory)
    settings |= train_auxiliary_models(
        settings, auxiliary_directory, is_multi_host=cluster is not None
    )
    run = RunDirectory.create(
        workdir, runs_directory, settings, _compute_input_digests(settings, dataset, parent)
    )
    _log.info(f"Run directory: {hints.shorten_path(run.path)}")

    if is_first_host:
        storage.create_private_directory(run.path)
    with storage.lock_directory(run.path) if is_first_host else contextlib.nullcontext():
        thread_count = run.read_record().get("cpu_threads") or backend.count_cpu_threads()
        backend.start_backend(thread_count)
        model = _create_initial_model(settings, encoding, dataset, split_version, parent, sampler)
        method = build_method_from_model(model, len(group_by_person(dataset.select_split("train"))))
        # These calls raise now the errors that would otherwise occur after training.
        select_unseen_records(model, method, dataset.references)
        select_display_records(dataset, required_fields, options.report_subjects, "test")
        _validate_initial_weights(model, method)
        (is_unfinished,) = sharding.reduce_max_across_hosts(not run.is_finished())
        if is_first_host:
            run.remove_withdrawn_images()
            run.restrict_outputs()
        if is_unfinished:
            if is_first_host:
                run.write_record(thread_count, split_version, finished=False)
            metrics = _train_model(run, model, method, dataset, options, notes)
            if is_first_host:
                run.write_record(thread_count, split_version, finished=True)
        else:
            _log.info("This run is finished. Raise a limit to extend it.")
            metrics = storage.read_json(run.path / "metrics.json")
    return {"workdir": os.fspath(run.path), **metrics}


def _compute_input_digests(
    settings: Settings, dataset: Dataset, parent: Model | None
) -> dict[str, str | None]:
    """Returns the digests of a run's data, initial model and auxiliary models."""
    digests = {
        "data": dataset.compute_digest(),
        "init": parent.compute_digest() if parent else None,
    }
    if paths := get_auxiliary_runs(settings).values():
        digests["uses"] = storage.compute_digest(
            [load_model(path).compute_digest() for path in paths]
        )
    return digests


def _create_initial_model(
    settings: Settings,
    encoding: Encoding,
    dataset: Dataset,
    split_version: int,
    parent: Model | None,
    sampler: Sampler,
) -> Model:
    """Returns the model at step 0. It inherits the weights and seen records of `parent`."""
    references = dataset.select_split("train", "val")
    seen = {reference.item.pixels for reference in references}
    seen_keys = digest_all_keys(references)
    return Model(
        settings,
        encoding,
        ["any"] if sampler.reads == "views" else dataset.sensors,
        simulated=dataset.simulated and (parent is None or parent.simulated),
        step=0,
        weights=parent.weights if parent else {},
        baseline={},
        seen=sorted(seen.union(parent.seen if parent else ())),
        classes=dataset.classes if "attributes" in sampler.required_fields else [],
        points=dataset.count_landmarks() if "landmarks" in sampler.required_fields else 0,
        fitted={},
        seen_keys=sorted(seen_keys.union(recover_seen_keys(parent) if parent else ())),
        split_version=split_version,
    )


def _open_recorded_dataset(
    settings: Settings,
    required_fields: Sequence[str],
    workdir: PathLike | None,
    runs_directory: PathLike,
) -> tuple[Dataset, int]:
    """Returns the dataset and its split version, which an existing run keeps."""
    if digests := list_version_1_digests(workdir, runs_directory, settings):
        with contextlib.suppress(UserError):  # The data has changed, so this is a new run.
            dataset = open_dataset(settings, required_fields, version=1)
            if dataset.compute_digest() in digests:
                return dataset, 1
    return open_dataset(settings, required_fields), SPLIT_VERSION


def _save_model(run_directory: Path, model: Model) -> None:
    """Writes `model/`, after archiving an existing model that has different weights."""
    if (run_directory / "model" / "model.json").exists():
        previous = load_model(run_directory)
        if previous.compute_digest() != model.compute_digest():
            archive_model(run_directory, previous.step, previous.compute_digest())
    storage.create_private_directory(run_directory / "model")
    model.save(run_directory / "model")


def resolve_setting_paths(settings: Settings) -> Settings:
    """Makes paths absolute, so that a run's `config.json` is valid in any working directory."""
    keys = "data.manual_dir", "init_from", *get_auxiliary_runs(settings)
    paths = {key: settings[key] for key in keys if settings.get(key)}
    return settings | {
        "data.source": ",".join(map(str, parse_sources(settings["data.source"]))),
        **{key: os.fspath(storage.resolve_path(path)) for key, path in paths.items()},
    }


def train_auxiliary_models(
    settings: Settings, runs_directory: Path, is_multi_host: bool = False
) -> Settings:
    """Trains or reuses a small run for each empty `uses.*` key, and returns their directories."""
    run_directories = {}
    for key, path in get_auxiliary_runs(settings).items():
        if path:
            continue
        if is_multi_host:
            raise UserError(f"On several hosts, name a trained run in --config.{key}.")
        config = create_auxiliary_config(key.removeprefix("uses."), settings)
        _log.info(f"{key} is empty, so a small {config.method} network is used as the default.")
        # The runs of a sweep share their auxiliary models.
        with storage.lock_directory(runs_directory / f".{key}", wait=True):
            run_directories[key] = _run_training(runs_directory, config, None)["workdir"]
    return run_directories


def _select_encoding(dataset: Dataset, parent: Model | None) -> Encoding:
    """Returns the encoding of `parent` if its range covers the dataset, or else the dataset's."""
    encoding = dataset.compute_encoding()
    inherited = parent.encoding if parent else encoding
    is_covered = inherited.low <= encoding.low and encoding.high <= inherited.high
    return inherited if inherited.unit == encoding.unit and is_covered else encoding


def _validate_initial_weights(model: Model, method: Method) -> None:
    """Raises `UserError` if the weights from `init_from` have another architecture."""
    if not model.weights:
        return
    batch = method.sampler.create_zero_batch(1)
    expected_weights = method.get_inference_weights(
        jax.eval_shape(method.init_state, jax.random.key(0), batch)
    )
    stored, expected = (
        {path: array.shape for path, array in flatten_settings(weights).items()}
        for weights in (model.weights, expected_weights)
    )
    mismatches = [
        f"{path}: {stored.get(path)} there, {expected.get(path)} now"
        for path in sorted(stored | expected)
        if stored.get(path) != expected.get(path)
    ]
    if mismatches:
        heading = (
            "init_from names another architecture. Use the preset, variant, model.* and "
            "data.size that it was trained with, and as many classes or landmarks:"
        )
        raise UserError(format_item_list(heading, mismatches[:5]))


def _select_hparams(settings: Settings) -> Settings:
    """Returns the settings that cannot change on resume, because HParams keeps the first values."""
    keys = {*get_identity_settings(settings), *ADDED_DEFAULTS}
    return {key: value for key, value in settings.items() if key in keys and value is not None}


def _train_model(
    run: RunDirectory,
    model: Model,
    method: Method,
    dataset: Dataset,
    options: TrainOptions,
    notes: Sequence[str],
) -> Metrics:
    """Runs the method's stages and the training loop, then writes the model, metrics and report."""
    # These import TensorFlow and Grain, which takes seconds, so they follow input validation.
    from thermojax.training.batches import Feed
    from thermojax.training.monitor import Monitor
    from thermojax.training.writers import Events, read_curves

    directory = run.path
    settings = model.settings
    is_first_host = jax.process_index() == 0
    batch_size = options.batch_size
    mesh = sharding.create_data_mesh(batch_size)
    perceptual = Perceptual() if options.uses_perceptual_metrics else None

    stages = method.fit_stages(create_stage_context(directory, model, method, dataset, options))
    model = stages.model
    method = stages.method
    load_records = functools.partial(load_examples, model, method)
    training = dataset.select_split("train")
    required_fields = method.sampler.required_fields
    select_displayed = functools.partial(
        select_display_records, dataset, required_fields, options.report_subjects
    )
    sampling_weights = [reference.packaged.source.weight for reference in training]
    draw = method.sampler.draw(
        load_records(training, training=True), sampling_weights, options.seed
    )
    step_limit = compute_step_limit(settings, sum(sampling_weights))
    schedule = loop.Schedule(step_limit, options.max_minutes, options.validate_every)
    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(
            contextlib.closing(Checkpoints(directory / "checkpoints"))
        )
        events = stack.enter_context(contextlib.closing(Events(directory, is_first_host)))
        run.restrict_outputs()
        if checkpoints.get_latest_step():
            _log.info(f"Resuming from step {checkpoints.get_latest_step()}.")
        sources = ",".join(dict.fromkeys(reference.source for reference in training))
        # HParams merges runs with equal values, so the run's name is one of them.
        events.write_settings(
            {"run": directory.name, "data.source": sources, **_select_hparams(settings)}
        )

        feed = Feed(draw, batch_size, mesh)
        initial_weights = (
            None
            if checkpoints.get_latest_step()
            else model.weights or method.load_pretrained_weights()
        )
        stepper = Stepper(
            method, mesh, options.seed, feed.read_chunks, initial_weights, checkpoints
        )
        validation = load_records(
            sample_records(
                dataset.select_split("val"),
                required_fields,
                _MAX_VALIDATION_EXAMPLES,
                _VALIDATION_RECORDS_PER_SUBJECT,
            )
        )
        displayed_examples = load_records(select_displayed("val"))
        monitor = Monitor(
            method, mesh, schedule, events, validation, displayed_examples, stepper.progress
        )
        with contextlib.closing(monitor):
            step, weights = loop.run_training_loop(stepper, schedule, checkpoints, monitor)

        baseline = method.evaluator.fit_baseline(load_records(dataset.select_split("train", "val")))
        model = dataclasses.replace(
            model, step=step, weights=jax.device_get(weights), baseline=baseline
        )
        predict = sharding.create_predictor(method, weights, mesh)
        progress = stepper.progress
        metrics = score_model(model, method, predict, dataset.references, perceptual)
        validation_metrics = method.evaluator(predict, validation)
        metrics |= {
            f"val/{k}": v for k, v in validation_metrics if "/" not in k and isinstance(v, float)
        }
        metrics |= serialize_evaluator(method.evaluator)
        tables = [name for name, value in metrics.items() if isinstance(value, list)]
        events.write(
            progress.step, {name: metrics[name] for name in get_primary_metrics(metrics) + tables}
        )
        metrics |= {
            "notes": " ".join(filter(None, [metrics["notes"], *notes])),
            "caption": method.evaluator.caption,
            "train/steps": progress.step,
            "train/chosen_step": step,
            "train/minutes": progress.seconds / 60,
            "train/images_per_second": progress.step * batch_size / progress.seconds,
            "train/data_wait_share": progress.waited / progress.seconds,
            "train/devices": mesh.size,
            **stages.metrics,
        }
        displayed_records = select_displayed("test")
        sample_grid = (
            method.evaluator.draw_sample_grid(predict, load_records(displayed_records))
            if displayed_records
            else None
        )
    if is_first_host:
        _save_model(directory, model)
        storage.write_json(directory / "metrics.json", metrics)
        write_run_report(directory, settings, metrics, read_curves(directory), sample_grid)
    return metrics
