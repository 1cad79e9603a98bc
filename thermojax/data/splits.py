"""Training, validation and test splits that keep each subject in one split."""

import collections
from collections.abc import Collection, Iterable, Sequence

from thermojax.data.sources.entries import AUGMENTATION_SUFFIX, SPLITS, RecordMetadata
from thermojax.errors import UserError, format_item_list
from thermojax.storage import compute_digest

SPLIT_UNITS = ("subject", "session", "frame")
_HELD_OUT_FRACTIONS = {"test": 0.15, "val": 0.1}


def select_held_out_groups(
    groups: Iterable[str], split: str, min_held_out_groups: int = 1
) -> set[str]:
    """Returns the groups that are assigned to `split`.

    It selects at least `min_held_out_groups`, limited to a third of the groups, and never none.
    Each group's own hash decides, so adding data seldom reassigns an existing group.
    """
    draws = sorted(
        (int(compute_digest([split, group]), 16) / 16**16, group) for group in set(groups)
    )
    count = sum(draw < _HELD_OUT_FRACTIONS[split] for draw, _ in draws)
    return {
        group for _, group in draws[: max(1, min(max(count, min_held_out_groups), len(draws) // 3))]
    }


def _link_groups(items: Sequence[RecordMetadata], keys: Sequence[Sequence[str]]) -> list[str]:
    """Returns a group name for each item.

    Items with equal pixels or a common key, and augmented copies of one image, form a group.
    """
    parents: dict[str, str] = {}

    def find_root(key: str) -> str:
        while parents.setdefault(key, key) != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    # Pixel digests sort after keys, so a group is named for a key where it has one.
    links = [
        [f"\U0010ffff{item.pixels}", *item_keys]
        + ([item.sequence] if item.sequence.endswith(AUGMENTATION_SUFFIX) else [])
        for item, item_keys in zip(items, keys, strict=True)
    ]
    for linked in links:
        roots = [find_root(key) for key in linked]
        parents.update(dict.fromkeys(roots, min(roots)))
    return [find_root(linked[0]) for linked in links]


def _select_training_groups(groups: Sequence[str], splits: Sequence[str]) -> set[str]:
    return {group for group, split in zip(groups, splits, strict=True) if split == "train"}


def list_keys(item: RecordMetadata, split_by: str) -> tuple[str, ...]:
    """Returns the names that must not occur in two splits."""
    return {"subject": item.subjects, "session": (item.session,), "frame": ()}[split_by]


def inherit_declared_splits(items: Sequence[RecordMetadata], split_by: str) -> list[RecordMetadata]:
    """Gives each item without a split the split that another item of its group declares."""
    groups = _link_groups(items, [list_keys(item, split_by) for item in items])
    declared = {g: item.split for g, item in zip(groups, items, strict=True) if item.split}
    return [
        item._replace(split=item.split or declared.get(group, ""))
        for item, group in zip(items, groups, strict=True)
    ]


def assign_splits(
    items: Sequence[RecordMetadata],
    source: str,
    split_by: str = "subject",
    test_subjects: Collection[str] = (),
    min_train_groups: int = 0,
    min_held_out_groups: int = 1,
) -> list[str]:
    """Returns each item's split. Declared splits are kept unless `test_subjects` matches an item.

    Args:
        source: Identifies the items in error messages.
        min_train_groups: With fewer training groups, the validation split is selected by image.
        min_held_out_groups: The minimum size of a split that is created here, where possible.

    Raises:
        UserError: If there are too few training groups to create a missing split.
    """
    keys = [list_keys(item, split_by) for item in items]
    groups = _link_groups(items, keys)
    splits = [item.split or "train" for item in items]
    if test_groups := {
        g for g, i in zip(groups, items, strict=True) if {*i.subjects} & {*test_subjects}
    }:
        splits = ["test" if group in test_groups else "train" for group in groups]
    for split in _HELD_OUT_FRACTIONS:
        if split in splits:
            continue
        training_groups = _select_training_groups(groups, splits)
        if split == "val" and len(training_groups) < min_train_groups:
            keys = [()] * len(items)
            groups = _link_groups(items, keys)
            training_groups = _select_training_groups(groups, splits)
        if len(training_groups) < 2:
            kind = f"{split_by}s" if any(keys) else "images"
            remedy = ", or split by image with --config.data.split_by=frame" if any(keys) else ""
            raise UserError(
                f"{source} has too few training {kind} to hold out a {split} split. "
                f"Add data{remedy}."
            )
        held_out_groups = select_held_out_groups(training_groups, split, min_held_out_groups)
        splits = [
            split if s == "train" and group in held_out_groups else s
            for group, s in zip(groups, splits, strict=True)
        ]
    return splits


def list_keys_in_several_splits(key_split_pairs: Iterable[tuple[str, str]]) -> list[str]:
    """Returns each key that occurs in several splits, formatted with those splits."""
    splits_by_key = collections.defaultdict(set)
    for key, split in key_split_pairs:
        splits_by_key[key].add(split or "train")
    return [
        f"{key} ({' and '.join(s for s in SPLITS if s in key_splits)})"
        for key, key_splits in sorted(splits_by_key.items())
        if len(key_splits) > 1
    ]


def reject_leaks(key_split_pairs: Iterable[tuple[str, str]], split_by: str) -> None:
    if leaks := list_keys_in_several_splits(key_split_pairs):
        raise UserError(
            format_item_list(
                f"These {split_by}s are in more than one split, which would inflate every score. "
                "Fix the splits, or name the test people with --config.data.test_subjects. If "
                "equal names in two sources are different people, write one of them as "
                "SOURCE:population=NAME. To accept the overlap, use --config.data.split_by=frame:",
                leaks,
            )
        )
