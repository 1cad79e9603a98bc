"""CycleGAN's layout: `trainA/` and `trainB/`, `train/A/` or `A/train/`. A is the visible view."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence

from thermojax.data.sources.entries import SPLIT_NAMES, VIEWS
from thermojax.data.sources.layout import Layout, normalize_name
from thermojax.imaging.formats.thermal_files import THERMAL_SUFFIXES
from thermojax.storage import Path

_DOMAIN_VIEWS = {"a": "visible", "b": "thermal"}
_JOINED_NAME = re.compile(f"({'|'.join(SPLIT_NAMES)})[ _-]?([ab])")


def _translate_directories(names: Sequence[str], requires_split: bool) -> list[str] | None:
    """Returns `names` with the domain replaced by its view, or None if they name no domain."""
    for index, name in enumerate(names):
        if match := _JOINED_NAME.fullmatch(name):
            return [match[1], _DOMAIN_VIEWS[match[2]], *names[index + 1 :]]
    for index, name in enumerate(names[:2]):
        if name in _DOMAIN_VIEWS and (not requires_split or SPLIT_NAMES.keys() & names[:2]):
            return [*names[:index], _DOMAIN_VIEWS[name], *names[index + 1 :]]
    return None


def translate_domains(
    directory_names: Mapping[Path, list[str]], layout: Layout
) -> dict[Path, list[str]]:
    """Returns the directories of each file in a domain, with views in place of domains.

    The result is empty if the files are in another layout.
    """
    is_stated = layout.format == "cyclegan"
    translated = {
        path: translation
        for path, names in directory_names.items()
        if (translation := _translate_directories(names, requires_split=not is_stated))
    }
    images = {p: n for p, n in directory_names.items() if p.suffix.lower() in THERMAL_SUFFIXES}
    all_names = {name for names in images.values() for name in names}
    if is_stated or not translated:
        return translated
    if layout.format or not all_names.isdisjoint(VIEWS):
        return {}
    if any(map(_JOINED_NAME.fullmatch, all_names)):
        return translated
    # Beside train/C, the directories train/A and train/B are subjects.
    has_only_domains = all(path in translated for path, names in images.items() if names)
    return translated if has_only_domains and all_names >= _DOMAIN_VIEWS.keys() else {}


def get_pair_stem(path: Path) -> str:
    """Returns the normalized stem without a final `_A` or `_B`."""
    return re.sub(r"_[ab]$", "", normalize_name(path.stem))


def _is_enumeration(stems: Collection[str]) -> bool:
    """Returns whether the stems differ only by consecutive numbers."""
    matches = [re.fullmatch(r"(.*?)(\d+)(\D*)", stem) for stem in stems]
    numbers = [int(match[2]) for match in matches if match]
    affixes = {match and (match[1], match[3]) for match in matches}
    return None not in affixes and len(affixes) == 1 and max(numbers) - min(numbers) < len(numbers)


def compare_stems(directory_names: Mapping[Path, list[str]]) -> tuple[bool, bool]:
    """Returns whether both domains have the same stems, and whether that implies pairs.

    Two unrelated collections have the same stems if each is numbered consecutively.
    """
    stems: dict[tuple[str, ...], dict[str, set[str]]] = collections.defaultdict(
        lambda: {view: set() for view in VIEWS}
    )
    for path, names in directory_names.items():
        view = next(name for name in names if name in VIEWS)
        stems[tuple(name for name in names if name != view)][view].add(get_pair_stem(path))
    are_equal = all(views["visible"] == views["thermal"] for views in stems.values())
    return are_equal, are_equal and not all(_is_enumeration(v["visible"]) for v in stems.values())
