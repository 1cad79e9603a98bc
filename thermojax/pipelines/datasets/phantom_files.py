"""Writing the phantom as ordinary files."""

from typing import Any

from thermojax.data.sources import phantom
from thermojax.data.sources.writing import write_source
from thermojax.errors import validate_ranges
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.parallel import map_in_threads
from thermojax.storage import PathLike


def write_phantom(
    out: PathLike,
    people: int = 200,
    images: int = 6,
    scenes: int = 0,
    size: int = 128,
    seed: int = 0,
) -> dict[str, Any]:
    """Writes simulated portraits and streets as a source: PNG, float TIFF in °C and a manifest."""
    arguments = {"people": people, "images": images, "scenes": scenes, "size": size, "seed": seed}
    validate_ranges(arguments, {"people": (0, 100_000), "images": (1, 100), "scenes": (0, 100_000)})
    validate_ranges(arguments, {"size": (32, 2048), "seed": (0, 2**32 - 1)})
    entries = phantom.list_face_entries(people, images, size, seed) + phantom.list_scene_entries(
        scenes, size, seed
    )
    records = map_in_threads(lambda entry: (entry.load(ReadOptions()), ""), entries)
    summary = write_source(out, records, len(entries))
    return summary | {"simulated": True, "phantom_version": phantom.VERSION}
