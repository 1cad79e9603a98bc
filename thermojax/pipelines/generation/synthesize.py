"""Building a synthetic thermal face database, one identity at a time."""

import dataclasses
import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from thermojax import storage
from thermojax.data.sources.writing import UNFINISHED
from thermojax.errors import UserError
from thermojax.imaging import tables
from thermojax.imaging.color import RgbImage, denormalize_rgb
from thermojax.imaging.formats.thermal_files import write_generated
from thermojax.imaging.images import IMAGE_SUFFIXES, read_picture
from thermojax.imaging.landmarks import align_face
from thermojax.imaging.thermal import Thermal
from thermojax.models.weights.store import load_model
from thermojax.parallel import map_in_threads
from thermojax.pipelines.generation.synthesis_options import SynthesisOptions, parse_options
from thermojax.pipelines.generation.synthesis_stages import AttributeImages, Stages
from thermojax.pipelines.inference.photographs import create_annotator
from thermojax.pipelines.runs.train import resolve_setting_paths, train_auxiliary_models
from thermojax.pipelines.settings import flatten_settings, get_auxiliary_runs
from thermojax.runtime.inputs import list_inputs
from thermojax.storage import Path, PathLike
from thermojax.training import backend

FORMAT_VERSION = 1
_COLUMNS = ("visible", "thermal", "subject", "attribute")


def _write_metadata(directory: Path, options: SynthesisOptions, photographs: list[Path]) -> None:
    """Writes the settings and digests that identify the database, and marks it unfinished.

    Raises:
        UserError: If `directory` has a database with other values.
    """
    metadata = {
        "format_version": FORMAT_VERSION,
        "seed": options.seed,
        "prompts": options.prompts,
        "editing": options.editing_method,
        "styles": options.style_count,
        "tries": options.max_attempts,
        "candidates": options.max_candidates,
        "truncation": options.truncation,
        **{key: load_model(run).compute_digest() for key, run in options.runs.items()},
        "photographs": storage.compute_digest(
            [(path.name, storage.get_file_size(path)) for path in photographs]
        ),
    }
    path = directory / "synthesis.json"
    stored = storage.read_json(path, FORMAT_VERSION) if path.exists() else metadata
    if changed := [key for key in metadata if stored.get(key) != metadata[key]]:
        raise UserError(f"{directory} was made with another {changed[0]}. Choose a new --out.")
    storage.write_atomically(directory / UNFINISHED, "synthesize")
    storage.write_json(path, metadata)


def _select_candidate(
    stages: Stages, options: SynthesisOptions, index: int, projected_codes: np.ndarray | None
) -> tuple[dict[str, AttributeImages], dict[str, list[int]]]:
    """Synthesizes candidates for one identity until one has every style of every attribute.

    Returns:
        The candidate with the most images, and each attribute's counts of accepted and attempted
        images over all candidates.
    """
    candidates = []
    counts = {name: [0, 0] for name in stages.prompts}
    for candidate_index in range(options.max_candidates):
        random = np.random.default_rng([options.seed, index, candidate_index])
        codes = projected_codes
        if codes is None:
            seed = int(random.integers(2**62))
            codes = stages.generator.sample([seed], options.truncation)["codes"]
        candidate = stages.synthesize_identity(codes, random)
        candidates.append(candidate)
        for name in stages.prompts:
            counts[name][0] += len(candidate[name].thermal)
            counts[name][1] += candidate[name].attempt_count
        if all(len(candidate[name].thermal) == stages.style_count for name in stages.prompts):
            break
    best = max(candidates, key=lambda candidate: sum(len(x.thermal) for x in candidate.values()))
    return best, counts


def _write_images(
    directory: Path, subject: str, candidate: dict[str, AttributeImages], stages: Stages
) -> Iterator[list[str]]:
    """Writes one identity's images, and yields their manifest rows."""

    def write_image(stem: str, image: RgbImage | Thermal) -> str:
        return stem + write_generated(directory / stem, image, stages.simulated).suffix

    for index, (attribute, images) in enumerate(candidate.items()):
        if not images.thermal:
            continue
        name = f"{subject}/{index}_" + re.sub(r"\W", "_", attribute or "unedited")
        visible_path = write_image(f"visible/{name}", denormalize_rgb(images.visible))
        for style, image in enumerate(images.thermal):
            thermal = Thermal(stages.encoding.decode(image[..., 0]), stages.encoding.unit)
            thermal_path = write_image(f"thermal/{name}_{style}", thermal)
            yield [visible_path, thermal_path, subject, attribute]


def _write_manifest(
    directory: Path, records: Iterable[tuple[dict[str, Any], bool]], stages: Stages
) -> dict[str, Any]:
    """Writes `manifest.csv` atomically, and returns the database's statistics.

    `records` yields each identity's record, and whether this call generated its images.
    """
    start_time = time.perf_counter()
    totals = {name: np.zeros(2) for name in stages.prompts}
    image_count = new_image_count = complete_count = 0
    partial_path = directory / ".manifest.partial"
    with partial_path.open("wb") as manifest:
        manifest.write(tables.format_csv([_COLUMNS]).encode())
        for record, is_new in records:
            rows = record["rows"]
            manifest.write(tables.format_csv(rows).encode())
            image_count += len(rows)
            if is_new:
                new_image_count += len(rows)
            # A complete identity also has the unedited image.
            if len(rows) > len(stages.prompts) * stages.style_count:
                complete_count += 1
            for name in totals:
                totals[name] += record["kept_and_tried"][name]
    partial_path.replace(directory / "manifest.csv")
    return {
        "complete_identities": complete_count,
        "images": image_count,
        "acceptance": {
            name: round(accepted / attempted, 3) for name, (accepted, attempted) in totals.items()
        },
        "images_per_second": round(new_image_count / (time.perf_counter() - start_time), 1),
    }


def synthesize(config: ConfigDict, out: PathLike) -> dict[str, Any]:
    """Creates or resumes the database. Models that `config.uses` omits are trained in `out`."""
    settings = flatten_settings(config)
    directory = storage.resolve_path(out)
    if settings["method"] != "synthesize":
        raise UserError(f"{config.name} trains a model. This command takes the config synthesize.")
    options = parse_options(settings)
    photographs = (
        list(list_inputs([options.photographs], IMAGE_SUFFIXES)) if options.photographs else []
    )
    if not (directory.is_dir() and (directory / "synthesis.json").exists()):
        storage.validate_output_directory(directory, ignored_names=("stages",))
    with storage.lock_directory(directory):
        settings = resolve_setting_paths(settings)
        settings |= train_auxiliary_models(settings, directory / "stages")
        options = dataclasses.replace(options, runs=get_auxiliary_runs(settings))
        backend.start_backend()
        stages = Stages.load(options)
        annotate = create_annotator(options.detector) if options.detector else None
        _write_metadata(directory, options, photographs)

        def project_photograph(path: Path) -> np.ndarray:
            image = read_picture(path)
            if annotate:
                points = annotate(image, os.fspath(path)).landmarks
                image = align_face(image, np.array(points), stages.generator.size)
            return stages.generator.project(stages.generator.fit_image(image))

        def create_identity(index: int) -> tuple[dict[str, Any], bool]:
            """Returns the identity's record, and whether it is new."""
            subject = f"id{index:06}"
            # The record is written after the images, so an identity that has one is complete.
            record_path = directory / "records" / f"{subject}.json"
            if record_path.exists():
                return storage.read_json(record_path), False
            codes = project_photograph(photographs[index]) if photographs else None
            candidate, counts = _select_candidate(stages, options, index, codes)
            rows = list(_write_images(directory, subject, candidate, stages))
            record = {"rows": rows, "kept_and_tried": counts}
            storage.write_json(record_path, record)
            return record, True

        count = len(photographs) or options.identity_count
        records = tqdm(map_in_threads(create_identity, range(count)), "Identities", count, delay=1)
        statistics = _write_manifest(directory, records, stages)
        (directory / UNFINISHED).unlink()
    return {
        "manifest": os.fspath(directory / "manifest.csv"),
        "identities": count,
        **statistics,
        "generated": True,
        "simulated": stages.simulated,
    }
