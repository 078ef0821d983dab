"""From typed identifiers to a test of whether an event is about that person.

person = look_up_person(settings.privacy, ["ann@example.com", "Ann Lee"])
person.matches(event)
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Any, Literal, get_args

from sealtrail.people.name_parts import NameParts
from sealtrail.privacy.finders.person_names import is_written_like_a_name
from sealtrail.privacy.finders.personal import identifiers_typed
from sealtrail.privacy.finders.scanner import Scanner
from sealtrail.privacy.keyring import open_keys, open_subject_keys
from sealtrail.privacy.marks import Identifier, ShapedKind
from sealtrail.privacy.normal_forms import could_be_name, name_words, possible_dates
from sealtrail.privacy.spellings import Spellings, comparable
from sealtrail.settings.sections import PrivacySettings

MAX_NAME_WORDS = 6
_KINDS_WITH_A_SHAPE = (*get_args(ShapedKind), "national_id", "payment")
NO_KEY = "as privacy.key_file is not set"

# `name_parts`: each word of a name has a pseudonym of its own, which all who have that word share.
Form = Literal["pseudonym", "name_parts", "clear"]
Pseudonyms = Mapping[Identifier, Sequence[str]]

# Numbers of sealtrail's own, and the place that `cat` adds to an event.
_NEVER_PERSONAL = frozenset({"kind", "timestamp", "stream_seq", "offset", "broker_time", "topic"})


class Codes:
    """Pseudonyms or fingerprints. They are looked for by their letters alone, whatever kind the mark has."""

    def __init__(self, codes: Collection[str]) -> None:
        self.codes = sorted(set(codes))
        self._pattern = re.compile("|".join(map(re.escape, self.codes)) or "(?!)")

    def found_in(self, text: str) -> bool:
        return self._pattern.search(text) is not None


class Wanted:
    """Values, by their marks and in clear text."""

    def __init__(self, marks: Codes, clear: Spellings, not_searched: Sequence[str] = ()) -> None:
        self.marks, self.clear = marks, clear
        self.not_searched = list(not_searched)  # each completes "Not searched: ..."

    def matches(self, event: Mapping[str, Any]) -> bool:
        """It takes a decoded event, or a row as `cat` prints it."""
        return bool(self.forms_in(event))

    def forms_in(self, event: Mapping[str, Any]) -> set[Form]:
        return self._forms_in(text_of(event))

    def may_be_in(self, text: str) -> bool:
        """A quick test of a record that is not decoded yet. If it is false, the event does not match."""
        return self.marks.found_in(text) or self.clear.may_be_in(text)

    def _forms_in(self, text: str) -> set[Form]:
        tests: dict[Form, Codes | Spellings] = {"pseudonym": self.marks, "clear": self.clear}
        return {form for form, test in tests.items() if test.found_in(text)}


class Person(Wanted):
    def __init__(self, typed: Sequence[str], known: Pseudonyms, not_searched: Sequence[str] = ()) -> None:
        """`known` has the pseudonyms of the typed values, and of the words of those that are names."""
        self.given = list(typed)
        self.typed = typed = with_inner_values(typed)
        self.identifiers = [each for each in identifiers_of(typed) if each in known]  # those with a key
        super().__init__(_codes_of(typed, known), Spellings(typed), not_searched)
        names = [
            {comparable(word): _codes_of([word], known).codes for word in words}
            for words in map(words_of_name, typed)
            if words
        ]
        self._names = [NameParts(name) for name in names]
        parts = {code for name in names for codes in name.values() for code in codes}
        self.name_parts = Codes(parts.difference(self.marks.codes))  # but for words that were typed too

    def has_key(self, value: str) -> bool:
        return not set(self.identifiers).isdisjoint(identifiers_of(with_inner_values([value])))

    def hints(self) -> Iterator[str]:
        """Sentences about identifiers that may not have been understood as they were meant."""
        for number, value in enumerate(self.given, 1):
            inside, rest = _split(value)
            if len(possible_dates(value)) > 1:
                yield (
                    f"Identifier {number} is a date that can be read in two ways, so it matches only as "
                    "written. Give it as YYYY-MM-DD too."
                )
            elif rest:
                yield (
                    f"Identifier {number} holds an address or number among other text. That text is not "
                    "searched for by itself. If it is a name or an id, give it as an identifier of its own."
                )
            elif not (inside or self.has_key(value) or words_of_name(value)) and re.search("[,;\t]", value):
                yield f"Identifier {number} counts as one value. If it is several, give each by itself."

    def may_be_in(self, text: str) -> bool:
        return self.name_parts.found_in(text) or super().may_be_in(text)

    def _forms_in(self, text: str) -> set[Form]:
        forms = super()._forms_in(text)
        if not self._names or not self.may_be_in(text):
            return forms
        for reading, name in product(self.clear.readings(text), self._names):
            for parts in name.found_in(reading):
                if any(part.in_clear for part in parts):
                    forms.add("clear")
                if not all(part.in_clear for part in parts) and self.name_parts.found_in(text):
                    forms.add("name_parts")
        return forms


def look_up_person(privacy: PrivacySettings, typed: Sequence[str]) -> Person:
    """Under every privacy key. With no key in the settings, only clear text can match."""
    if privacy.key_file is None:
        return Person(typed, {}, [f"pseudonyms, {NO_KEY}"])
    keys = open_keys(privacy)
    values = with_inner_values(typed)
    words = [word for value in values for word in words_of_name(value)]
    with closing(open_subject_keys(privacy, keys.current, keys.old)) as store:
        known = store.every_pseudonym(identifiers_of([*values, *words]))
    return Person(typed, known, lacking(keys.missing))


def lacking(key_files: Sequence[Path]) -> list[str]:
    return [
        f"what was recorded under the old privacy key {path.name}, which is missing" for path in key_files
    ]


def with_inner_values(typed: Sequence[str]) -> list[str]:
    """`Ann Lee <ann@example.com>` also stands for the name and for the address."""
    return list(dict.fromkeys([*typed, *(inner for value in typed for inner in _split(value)[0])]))


def _split(value: str) -> tuple[list[str], list[str]]:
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


def text_of(event: Mapping[str, Any]) -> str:
    """An event's texts, keys and whole numbers, laid out like JSON but with nothing escaped."""
    pieces: list[str] = []
    # Each value comes with the text that follows it. There is no recursion, as agents choose the depth.
    waiting = [(value, ", ") for name, value in event.items() if name not in _NEVER_PERSONAL][::-1]
    while waiting:
        value, after = waiting.pop()
        if isinstance(value, Mapping):
            pieces.append("{")
            waiting.append((None, "}" + after))
            for key, item in reversed(list(value.items())):
                waiting += [(item, ", "), (key, ": ")]
        elif isinstance(value, list | tuple):
            pieces.append("[")
            waiting += [(None, "]" + after), *((item, ", ") for item in reversed(value))]
        else:
            pieces.append(f'"{value}"{after}' if value and type(value) in (str, int) else after)
    return "".join(pieces)


def _codes_of(values: Sequence[str], known: Pseudonyms) -> Codes:
    return Codes([code for identifier in identifiers_of(values) for code in known.get(identifier, ())])
