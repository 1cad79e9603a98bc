"""The earlier models of an extended run, which galleries and other runs may still require."""

from thermojax import storage
from thermojax.storage import Path, PathLike

SUPERSEDED = "superseded"


def archive_model(run_directory: Path, step: int, digest: str) -> None:
    """Copies `model/`, which has this step and digest, before it is replaced."""
    storage.create_private_directory(run_directory / SUPERSEDED)
    target = run_directory / SUPERSEDED / f"step{step}-{digest}"
    for name in ("weights.safetensors", "model.json"):
        storage.write_atomically(target / name, (run_directory / "model" / name).read_bytes())


def find_superseded_model(run: PathLike, digest: str) -> Path | None:
    """Returns the archived model with `digest`, if any. `run` is a run directory or `model/`."""
    path = storage.resolve_path(run)
    directory = (path.parent if path.name == "model" else path) / SUPERSEDED
    children = directory.iterdir() if directory.is_dir() else ()
    return next((child for child in children if child.name.endswith(f"-{digest}")), None)
