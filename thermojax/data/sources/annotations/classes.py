"""The selection of the annotation classes that are faces."""

import re
from collections.abc import Mapping, Sequence

from thermojax.data.sources.annotations.file_index import list_tokens
from thermojax.data.sources.layout import format_counts
from thermojax.errors import UserError, format_suggestion

_NON_FACE_TOKENS = frozenset(
    list_tokens(
        "person people pedestrian human body bodies man men woman women child rider cyclist "
        "torso hand arm leg foot eye nose nostril mouth lip ear cheek forehead canthus canthi "
        "car truck bus van vehicle bicycle bike motor motorcycle boat drone animal dog cat bird "
        "deer cow horse pig sheep fire smoke gun weapon hotspot blackbody background"
    )
)
_ATTRIBUTE_TOKENS = frozenset(
    list_tokens(
        "mask masked unmasked nomask withmask withoutmask glasses eyeglasses sunglasses noglasses "
        "normal neutral natural happy happiness smile smiling sad sadness angry anger fear fearful "
        "surprise surprised disgust disgusted contempt frown vocal rotation drowsy awake yawn"
    )
)


def _contains_token(name: str, vocabulary: frozenset[str]) -> bool:
    return any({token, token.removesuffix("s")} & vocabulary for token in list_tokens(name))


def _is_face_name(name: str) -> bool:
    """Matches `face`, `thermal-faces` and `face_mask`, but not `surface` or `no_face`."""
    is_negated = re.search(r"(?<![a-z])no[nt]?[ _-]?face(?![ _-]?mask)", name)
    return bool(re.search(r"(?<!sur)(?<!inter)face", name)) and not is_negated


def _infer_face_classes(names: Sequence[str], used_names: Sequence[str]) -> list[str]:
    """Returns the face classes among `names`, or an empty list if they are ambiguous."""
    attribute_names = [
        name
        for name in names
        if _contains_token(name, _ATTRIBUTE_TOKENS) and not _contains_token(name, _NON_FACE_TOKENS)
    ]
    if face_names := [name for name in names if _is_face_name(name)]:
        # Beside `face`, the class `mask` may be either a masked face or the mask itself.
        return [] if {*used_names} & {*attribute_names} - {*face_names} else face_names
    if {*used_names} <= {*attribute_names}:
        return attribute_names
    is_single_class = len(used_names) == 1 and not _contains_token(used_names[0], _NON_FACE_TOKENS)
    return list(used_names) if is_single_class else []


def select_face_classes(
    declared_names: Sequence[str], box_counts: Mapping[str, int], option: str | None, origin: object
) -> dict[str, str]:
    """Returns the attribute of each face class, which is empty if there is only one such class.

    Args:
        declared_names: The classes that the dataset declares.
        box_counts: The number of boxes of each class that has any.
        option: The source option `classes`. With None, the names of the classes decide.
        origin: Identifies the source in error messages.

    Raises:
        UserError: If `option` names an unknown class, or is None and the names are ambiguous.
    """
    names = list(dict.fromkeys([*declared_names, *box_counts]))
    if option is None:
        selected = _infer_face_classes(names, list(box_counts))
        if box_counts and box_counts.keys().isdisjoint(selected):
            raise UserError(
                f"{origin} has boxes of the classes {format_counts(dict(box_counts))}, and it is "
                f"not evident which are faces. Write the source as {origin}:classes=NAME if the "
                "boxes of NAME enclose faces. With classes=NAME+NAME or classes=all, each "
                "selected class is an attribute."
            )
    elif option == "all" and option not in names:
        selected = names
    else:
        selected = [option] if option in names else [name.strip() for name in option.split("+")]
        for name in selected:
            if name not in names:
                raise UserError(f"{origin} has no class {name!r}. {format_suggestion(name, names)}")
    return {name: name if len({*selected}) > 1 else "" for name in selected}
