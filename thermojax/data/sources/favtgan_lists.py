"""Selection of the favtGAN paper's image pairs by the file lists that its authors published."""

import collections
import dataclasses
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import IMAGE_PATTERN, Tree, read_image_rows, subsample_pairs
from thermojax.errors import UserError, format_item_list
from thermojax.storage import Path

REPOSITORY = "https://github.com/umbc-sanjaylab/favtGAN"

# Each maps the name pattern of a list to its split. An empty split keeps the builder's.
EURECOM_ADAS_LISTS = {r"train_EA_files\.txt": "train", r"test_EA_files\.txt": "test"}
IRIS_LISTS = {r"(?:EI|IO)_s\.csv": ""}

_log = logging.getLogger(__name__)


def select_paper_pairs(
    tree: Tree,
    entries: Sequence[Entry],
    list_splits: Mapping[str, str],
    stem_pattern: str,
    format_stem: Callable[[Entry], str],
    **paper_counts: int,
) -> list[Entry]:
    """Returns the pairs that the lists in `tree` name, or evenly spaced pairs without the lists.

    Args:
        entries: The dataset's entries, whose order is kept.
        list_splits: `EURECOM_ADAS_LISTS` or `IRIS_LISTS`.
        stem_pattern: Matches this dataset's stems in a list, which also has another dataset's.
        format_stem: Returns the stem that the lists use for a pair.
        paper_counts: The number of pairs in each of the paper's splits.

    Raises:
        UserError: If the lists are incomplete or inconsistent, or a listed stem does not identify
            exactly one pair.
    """
    if not entries:
        return []
    paths = {pattern: [path for _, path in tree.match(pattern)] for pattern in list_splits}
    list_names = " and ".join(str(path) for copies in paths.values() for path in copies)
    if not list_names:
        _log.info(f"{tree.root} has no favtGAN file list, so evenly spaced pairs are used.")
        return subsample_pairs(entries, **paper_counts)
    splits = dict[str, str]()
    for pattern, split in list_splits.items():
        if not paths[pattern]:
            missing_name = pattern.replace("\\", "")
            raise UserError(f"{list_names} also requires {missing_name}. Get it from {REPOSITORY}.")
        stems = _read_common_stems(paths[pattern], stem_pattern)
        if repeated_stems := sorted(stems & splits.keys()):
            heading = f"Both {list_names} list these images. Get them again from {REPOSITORY}:"
            raise UserError(format_item_list(heading, repeated_stems))
        splits |= dict.fromkeys(stems, split)

    pairs = collections.defaultdict(list)
    for entry in entries:
        if entry.visible and entry.thermal:
            pairs[format_stem(entry).casefold()].append(entry)
    problems = [
        f"{stem}: matches {' and '.join(str(pair.thermal) for pair in pairs[stem])}"
        if stem in pairs
        else f"{stem}: its visible or thermal image is missing"
        for stem in sorted(splits)
        if len(pairs.get(stem, ())) != 1
    ]
    if problems:
        heading = (
            f"Each image in {list_names} must be one pair in {tree.root}. Extract the dataset "
            "again, or remove the lists to use evenly spaced pairs:"
        )
        raise UserError(format_item_list(heading, problems))
    _log.info(f"Using the {len(splits)} pairs that are listed in {list_names}.")
    return [
        dataclasses.replace(pair, split=splits[stem] or pair.split)
        for stem, (pair, *_) in pairs.items()
        if stem in splits
    ]


def _read_common_stems(paths: Iterable[Path], stem_pattern: str) -> set[str]:
    """Returns the case-folded stems that match `stem_pattern`, which `paths` must agree on."""
    expression = re.compile(f"({stem_pattern}){IMAGE_PATTERN}", re.IGNORECASE)
    paths_by_stems = dict[frozenset[str], Path]()
    for path in paths:
        matches = (expression.fullmatch(cells[0]) for _, cells in read_image_rows(path))
        stems = frozenset(match[1].casefold() for match in matches if match)
        if not stems:
            raise UserError(
                f"{path} lists no image of this dataset. Get it again from {REPOSITORY}."
            )
        paths_by_stems[stems] = path
    if len(paths_by_stems) > 1:
        names = " and ".join(map(str, paths_by_stems.values()))
        raise UserError(f"{names} list different images. Keep only one of them.")
    return set(*paths_by_stems)
