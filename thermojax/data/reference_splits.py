"""Assigns splits across several sources, applies their caps, and rejects leakage."""

from collections.abc import Iterable, Sequence

from thermojax.data import splits
from thermojax.data.references import SPLIT_VERSION, RecordReference, group_by_source
from thermojax.errors import UserError, validate_choice

# With fewer training subjects, a method that learns their annotations validates on frames instead.
_MIN_TRAIN_SUBJECTS = 8
# Recognition metrics on fewer held-out subjects are uninformative.
_MIN_HELD_OUT_SUBJECTS = 5


def _merge_overlapping_sources(
    parts: Iterable[list[RecordReference]], split_by: str
) -> list[list[RecordReference]]:
    """Joins the sources that have a split key or an image in common, which are split as one."""
    clusters: list[tuple[set[str], list[RecordReference]]] = []
    for part in parts:
        keys = {
            key
            for reference in part
            for key in (reference.item.pixels, *reference.list_keys(split_by))
        }
        overlapping = [cluster for cluster in clusters if cluster[0] & keys]
        clusters = [cluster for cluster in clusters if not cluster[0] & keys]
        keys = keys.union(*(other_keys for other_keys, _ in overlapping))
        clusters.append(
            (keys, [reference for _, references in overlapping for reference in references] + part)
        )
    return [references for _, references in clusters]


def _apply_cap(part: list[RecordReference]) -> list[RecordReference]:
    train = sorted(
        (reference.item.pixels, reference.position)
        for reference in part
        if reference.split == "train"
    )
    source = part[0].packaged.source
    kept_count = (source.cap or len(train)) if source.weight else 0
    excess_positions = {position for _, position in train[kept_count:]}
    return [reference for reference in part if reference.position not in excess_positions]


def _validate_split_by(references: Sequence[RecordReference], split_by: str) -> None:
    validate_choice({"data.split_by": split_by}, "data.split_by", splits.SPLIT_UNITS)
    invalid = next((reference for reference in references if not reference.item.session), None)
    if split_by == "session" and invalid:
        raise UserError(
            f"data.split_by is session, but {invalid.item.name} of {invalid.source} has "
            "none. Add a session column, or name its directory with SOURCE:session_level=N."
        )


def split_references(
    references: Sequence[RecordReference],
    split_by: str,
    test_subjects: set[str],
    required_fields: Sequence[str] = (),
    version: int = SPLIT_VERSION,
) -> list[RecordReference]:
    """Assigns a split to every reference, and applies each source's cap to its training split.

    If `required_fields` includes annotations, a source with few subjects is validated on held-out
    frames of its training subjects.

    Raises:
        UserError: If a subject or session is in several splits, or a split cannot be created.
    """
    _validate_split_by(references, split_by)
    learns_annotations = bool({*required_fields} & {"boxes", "landmarks", "attributes"})
    min_train_groups = _MIN_TRAIN_SUBJECTS if learns_annotations else 0
    min_held_out_groups = _MIN_HELD_OUT_SUBJECTS if "subjects" in required_fields else 1
    parts = group_by_source(references)
    # If any source has real subjects, recognition is evaluated on those only.
    generated = [
        name for name, part in parts.items() if all(reference.item.generated for reference in part)
    ]
    train_only = generated if "subjects" in required_fields and len(generated) < len(parts) else []
    clusters = [part for name, part in parts.items() if name not in train_only]
    assigned = []
    for cluster in _merge_overlapping_sources(clusters, split_by) if version > 1 else clusters:
        items = [reference.item for reference in cluster]
        names = list(group_by_source(cluster))
        # Adjacent frames are near-duplicates, so a sequence is treated as a subject.
        if version > 1:
            items = [
                i._replace(subjects=i.subjects or (i.sequence,)) if i.sequence else i for i in items
            ]
        if len(names) > 1:
            items = splits.inherit_declared_splits(items, split_by)
        split_names = splits.assign_splits(
            items, "+".join(names), split_by, test_subjects, min_train_groups, min_held_out_groups
        )
        assigned += [
            reference._replace(split=split)
            for reference, split in zip(cluster, split_names, strict=True)
        ]
    held_out = {
        key
        for reference in assigned
        if reference.split != "train"
        for key in reference.list_keys(split_by)
    }
    assigned += [
        reference._replace(split="train")
        for name in train_only
        for reference in parts[name]
        if version == 1 or held_out.isdisjoint(reference.list_keys(split_by))
    ]
    split_parts = group_by_source(assigned)
    result = [
        reference
        for name in parts
        if name in split_parts
        for reference in _apply_cap(split_parts[name])
    ]

    def get_leakage_split(reference: RecordReference) -> str:
        is_derived_validation = (
            learns_annotations and reference.split == "val" and reference.item.split != "val"
        )
        return "train" if is_derived_validation else reference.split

    def list_leak_keys(reference: RecordReference) -> list[str]:
        if version > 1:
            return reference.list_keys(split_by)
        return [
            ": ".join(reference.get_person(key))
            for key in splits.list_keys(reference.item, split_by)
        ]

    splits.reject_leaks(
        (
            (key, get_leakage_split(reference))
            for reference in result
            for key in list_leak_keys(reference)
        ),
        split_by,
    )
    return result
