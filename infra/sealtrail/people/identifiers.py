"""Works out which identifiers a typed value stands for, such as the name and the address in a mailbox."""

import re
from collections.abc import Sequence
from typing import get_args

from sealtrail.privacy.finders.normalized_text import fold
from sealtrail.privacy.finders.person_names import is_written_like_a_name
from sealtrail.privacy.finders.personal import identifiers_typed, normal_text
from sealtrail.privacy.finders.scanner import Scanner
from sealtrail.privacy.marks import Identifier, ShapedKind
from sealtrail.privacy.normal_forms import could_be_name, name_words, normal_date, normal_name

MAX_NAME_WORDS = 6
_KINDS_WITH_A_SHAPE = (*get_args(ShapedKind), "national_id", "payment")


def with_inner_values(typed: Sequence[str]) -> list[str]:
    """`Ann Lee <ann@example.com>` also stands for the name and for the address."""
    return list(dict.fromkeys([*typed, *(inner for value in typed for inner in split_value(value)[0])]))


def split_value(value: str) -> tuple[list[str], list[str]]:
    """The identifiers inside a value that holds an address or number, and the rest of its text.

    A single word is left in the rest: it may be a label, and all who are called Ann share its key.
    """
    found = [each for each in Scanner().scan(value) if each.kind in _KINDS_WITH_A_SHAPE and each.value]
    inside = [value[each.start : each.end] for each in found]
    if inside in ([], [value]):
        return [], []
    edges = [0, *(edge for each in found for edge in (each.start, each.end)), len(value)]
    between = ",".join(value[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    rest = [
        text for piece in re.split(r"[,;\t|<>()]", between) if re.search(r"\w", text := piece.strip(" \"'"))
    ]
    names = [text for text in rest if is_written_like_a_name(text) and words_of_name(text)]
    return [*inside, *names], [text for text in rest if text not in names]


def identifiers_of(typed: Sequence[str]) -> list[Identifier]:
    return list(dict.fromkeys(identifier for value in typed for identifier in identifiers_typed(value)))


def words_of_name(value: str) -> list[str]:
    """Empty unless the value could be a name of several words."""
    words = name_words(value)
    return words if 1 < len(words) <= MAX_NAME_WORDS and could_be_name(value) else []


def with_name_words(typed: Sequence[str]) -> list[str]:
    """The values, those inside them, and each word of those that are names."""
    values = with_inner_values(typed)
    return [*values, *(word for value in values for word in words_of_name(value))]


def identifiers_to_hold(typed: Sequence[str]) -> set[Identifier]:
    """Each value as typed and in its normal form. An erasure in any spelling looks up one of these."""
    values = with_name_words(typed)
    texts = [normal_text(fold(value)) for value in values]
    normal = {Identifier("personal", normal_date(text) or normal_name(text)) for text in texts}
    return normal | {identifiers_typed(value)[0] for value in values}
