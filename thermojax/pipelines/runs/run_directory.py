"""A run directory: its identity, and the checks that decide whether training may resume in it."""

import dataclasses
from typing import Any

from thermojax import storage
from thermojax.errors import UserError, format_item_list
from thermojax.pipelines.runs.superseded import SUPERSEDED
from thermojax.pipelines.settings import (
    ADDED_DEFAULTS,
    FORMAT_VERSION,
    Settings,
    get_identity_settings,
    nest_settings,
    read_settings,
)
from thermojax.storage import Path, PathLike

_DIGEST_LABELS = {
    "data": "the data (its content, splits or weights)",
    "init": "the model of init_from",
    "uses": "a model under uses",
}
_IMAGE_OUTPUTS = ("report.html", "samples.png")
_PRIVATE_OUTPUTS = (*_IMAGE_OUTPUTS, "checkpoints", "model", SUPERSEDED, "stages.safetensors")
_OUTPUTS = (*_PRIVATE_OUTPUTS, "config.json", "metrics.json", "stages.json")


def _read_identity_settings(path: Path) -> Settings | None:
    """Returns the settings that identify a run, or None if `path` is not a run's config."""
    try:
        return get_identity_settings(read_settings(path))
    except (UserError, OSError):
        return None


def list_version_1_digests(
    workdir: PathLike | None, runs_directory: PathLike, settings: Settings
) -> list[str]:
    """Returns the data digests of runs with these settings that were split by version 1."""
    root = storage.resolve_path(workdir or runs_directory)
    if workdir or not root.is_dir():
        candidates = [root]
    else:
        candidates = [p for p in root.iterdir() if p.name.startswith(f"{settings['name']}-")]
    records = [
        storage.read_json(path / "run.json", FORMAT_VERSION)
        for path in candidates
        if _read_identity_settings(path / "config.json") == get_identity_settings(settings)
        and (path / "run.json").exists()
    ]
    return [record["data"] for record in records if record.get("split_version", 1) == 1]


@dataclasses.dataclass(frozen=True)
class RunDirectory:
    """`digests` identify the data and the initial and auxiliary models; `run.json` stores them."""

    path: Path
    settings: Settings
    digests: dict[str, str | None]

    @classmethod
    def create(
        cls,
        workdir: PathLike | None,
        runs_directory: PathLike,
        settings: Settings,
        digests: dict[str, str | None],
    ) -> "RunDirectory":
        """Returns `workdir`, or else a child of `runs_directory` named by the run's hash."""
        run_hash = storage.compute_digest([get_identity_settings(settings), digests])[:8]
        default_path = f"{runs_directory}/{settings['name']}-{run_hash}"
        return cls(storage.resolve_path(workdir or default_path), settings, digests)

    def read_record(self) -> dict[str, Any]:
        """Returns the content of `run.json`, which is empty for a new run.

        Raises:
            UserError: If the directory holds another run, or files that training would replace.
        """
        if not (self.path / "run.json").exists():
            existing = [name for name in _OUTPUTS if (self.path / name).exists()]
            if _read_identity_settings(self.path / "config.json") == get_identity_settings(
                self.settings
            ):
                existing.remove("config.json")  # It is written first, or is this run's --config.
            if existing:
                raise UserError(
                    f"{self.path} is no run, and training would replace its "
                    f"{', '.join(existing)}. Choose another --workdir."
                )
            return {}
        record = storage.read_json(self.path / "run.json", FORMAT_VERSION)
        stored = ADDED_DEFAULTS | get_identity_settings(read_settings(self.path / "config.json"))
        current = ADDED_DEFAULTS | get_identity_settings(self.settings)
        changes = [
            f"{key}: {stored.get(key)!r} there, {current.get(key)!r} now"
            for key in sorted(stored | current)
            if stored.get(key) != current.get(key)
        ]
        changes += [
            f"{label} differs"
            for key, label in _DIGEST_LABELS.items()
            if record.get(key) != self.digests.get(key)
        ]
        if changes:
            heading = f"{self.path} holds another run. Choose a new --workdir, or undo:"
            raise UserError(format_item_list(heading, changes))
        return record

    def is_finished(self) -> bool:
        """Returns whether the run was trained and evaluated with these settings and limits."""
        return (
            bool(self.read_record().get("finished"))
            and ADDED_DEFAULTS | read_settings(self.path / "config.json")
            == ADDED_DEFAULTS | self.settings
            and all(
                (self.path / name).exists() for name in ("metrics.json", "model", "report.html")
            )
        )

    def restrict_outputs(self) -> None:
        """Makes the files that show faces private, even in a directory that others can read."""
        events = self.path.glob("events.out.tfevents.*")
        for path in (*(self.path / name for name in _PRIVATE_OUTPUTS), *events):
            storage.restrict_to_owner(path)

    def remove_withdrawn_images(self) -> None:
        """Deletes earlier images that may show subjects whom `report.subjects` now excludes."""
        subjects = self.settings["report.subjects"]
        if not (subjects and self.read_record()):
            return
        is_changed = read_settings(self.path / "config.json")["report.subjects"] != subjects
        if is_changed or subjects.strip().lower() == "none":
            from thermojax.training.writers import remove_images

            remove_images(self.path)
        for name in _IMAGE_OUTPUTS if is_changed else ():
            (self.path / name).unlink(missing_ok=True)

    def write_record(self, thread_count: int, split_version: int, *, finished: bool) -> None:
        """Writes `config.json` and `run.json`.

        The order ensures that an interruption never pairs `finished` with unreached limits.
        """
        record = {"format_version": FORMAT_VERSION, **self.digests, "cpu_threads": thread_count}
        files = {
            "config.json": {"format_version": FORMAT_VERSION, **nest_settings(self.settings)},
            "run.json": record | {"split_version": split_version, "finished": finished},
        }
        for name in sorted(files, reverse=(self.path / "run.json").exists()):
            storage.write_json(self.path / name, files[name])
