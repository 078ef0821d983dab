"""Tests whether an event holds a given person or secret.

person = look_up_person(settings.privacy, ["ann@example.com", "Ann Lee"])
person.matches(event)
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from sealtrail.people.identifiers import (
    identifiers_of,
    split_value,
    with_inner_values,
    with_name_words,
    words_of_name,
)
from sealtrail.privacy.finders.scanner import Scanner
from sealtrail.privacy.keyring import open_keys, open_subject_keys
from sealtrail.privacy.marks import Identifier
from sealtrail.privacy.normal_forms import possible_dates
from sealtrail.privacy.spellings import ANY_MARK, Spellings, comparable
from sealtrail.settings.sections import PrivacySettings

_NO_KEY = "as privacy.key_file is not set"

# The ways in which a record can hold a person. `name_parts` is a name with one pseudonym for each word.
Form = Literal["pseudonym", "name_parts", "clear"]
Pseudonyms = Mapping[Identifier, Sequence[str]]

# sealtrail writes these fields itself, so a match in one would be by chance.
_NEVER_PERSONAL = frozenset({"kind", "timestamp", "stream_seq", "offset", "broker_time", "topic"})


class Codes:
    """Pseudonyms or fingerprints. A code matches whatever kind its mark has, `[name:` or `[personal:`."""

    def __init__(self, codes: Collection[str]) -> None:
        self.codes = sorted(set(codes))
        self._pattern = re.compile("|".join(map(re.escape, self.codes)) or "(?!)")

    def found_in(self, text: str) -> bool:
        return self._pattern.search(text) is not None


class Target:
    """What a search looks for: some values, by the marks that replaced them and in clear text."""

    def __init__(self, marks: Codes, clear: Spellings, not_searched: Sequence[str] = ()) -> None:
        self.marks, self.clear = marks, clear
        self.not_searched = list(not_searched)  # each completes "Not searched: ..."

    def matches(self, event: Mapping[str, Any]) -> bool:
        """It takes a decoded event, or a row as `cat` prints it."""
        return bool(self.forms_in(event))

    def forms_in(self, event: Mapping[str, Any]) -> set[Form]:
        return self._forms_in(_text_of(event))

    def may_be_in(self, text: str) -> bool:
        """A quick test of a record that is not decoded yet. If it is false, the event does not match."""
        return self.marks.found_in(text) or self.clear.may_be_in(text)

    def _forms_in(self, text: str) -> set[Form]:
        tests: dict[Form, Codes | Spellings] = {"pseudonym": self.marks, "clear": self.clear}
        return {form for form, test in tests.items() if test.found_in(text)}


class Person(Target):
    def __init__(self, typed: Sequence[str], known: Pseudonyms, not_searched: Sequence[str] = ()) -> None:
        """`known` has the pseudonyms of the typed values, and of the words of those that are names."""
        self.given = list(typed)  # messages number these, and never quote them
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
        self.name_parts = Codes(parts.difference(self.marks.codes))  # a word typed by itself is in `marks`

    def has_key(self, value: str) -> bool:
        return not set(self.identifiers).isdisjoint(identifiers_of(with_inner_values([value])))

    def hints(self) -> Iterator[str]:
        """Sentences about identifiers that may not have been understood as they were meant."""
        for number, value in enumerate(self.given, 1):
            inside, rest = split_value(value)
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
    """Fetches the pseudonyms under every privacy key. With no key set, only clear text can match."""
    if privacy.key_file is None:
        return Person(typed, {}, [f"pseudonyms, {_NO_KEY}"])
    keys = open_keys(privacy)
    with closing(open_subject_keys(privacy, keys.current, keys.old)) as store:
        known = store.every_pseudonym(identifiers_of(with_name_words(typed)))
    return Person(typed, known, _missing_keys(keys.missing))


def look_up_secret(privacy: PrivacySettings, text: str) -> Target:
    """The target matches the secret's fingerprint under every privacy key, and the secret in clear text."""
    # It may have been pasted with its header or its variable's name, or out of a URL.
    inside = (found.value for found in Scanner().scan(text) if found.kind == "secret" and found.value)
    values = list(dict.fromkeys((text, unquote(text), *inside)))
    clear = Spellings(values, exact=True)
    if privacy.key_file is None:
        return Target(Codes(()), clear, [f"fingerprints, {_NO_KEY}"])
    keys = open_keys(privacy)
    codes = [key.fingerprint(value) for key in (keys.current, *keys.old) for value in values]
    return Target(Codes(codes), clear, _missing_keys(keys.missing))


def _missing_keys(key_files: Sequence[Path]) -> list[str]:
    return [
        f"what was recorded under the old privacy key {path.name}, which is missing" for path in key_files
    ]


def _text_of(event: Mapping[str, Any]) -> str:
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


_KINDS_OF_NAMES = ("name", "personal")
_MAX_GAP_CHARS = 64
# Between two words of one name stand only signs and initials, or the second word's label.
_GAP = re.compile(r"(?:\W|\b\w\b)*|[^{}]*(?:name|[:=>])(?: is)?\W{0,6}")
_AFTER_A_KEY = re.compile(r"""[:=]\s*\\*["']\Z""")


class Part(NamedTuple):
    word: str | None  # None for a word of somebody else's name
    in_clear: bool


class NameParts:
    """Finds a name that was recorded word by word, as in `{"first_name": ..., "last_name": ...}`.

    Everybody called Eve shares one pseudonym, so a record with Eve Kovacs and Noah Stone holds both words of
    "Eve Stone". The words count only if they are values of one object, or stand side by side in a text.
    """

    def __init__(self, pseudonyms: Mapping[str, Collection[str]]) -> None:
        """`pseudonyms` has those of each word of the name. The words are in their `comparable` form."""
        self._words = set(pseudonyms)
        self._word_of = {code: word for word, codes in pseudonyms.items() for code in codes}
        quoted = "|".join(map(re.escape, pseudonyms))
        self._tokens = re.compile(rf"""{ANY_MARK.pattern}|(?<=["'])({quoted})(?=["'])|[{{}}]""")

    def found_in(self, text: str) -> Iterator[list[Part]]:
        """The name's words, once for each place where they belong together."""
        for group in self._groups(text):
            if self._words <= {part.word for part in group}:
                yield [part for part in group if part.word]

    def _groups(self, text: str) -> Iterator[list[Part]]:
        """It goes by braces and does not parse, so that a `repr` or JSON that was cut off is read too."""
        objects: list[list[Part]] = []  # the values of each object that is still open
        run: list[Part] = []
        end = 0
        for token in self._tokens.finditer(text):
            kind, code, word = token.groups()
            if token[0] == "{":
                objects.append([])
            elif token[0] == "}":
                yield objects.pop() if objects else []
            elif word or code in self._word_of or kind in _KINDS_OF_NAMES:
                part, start = Part(word or self._word_of.get(code), bool(word)), token.start()
                if objects and _AFTER_A_KEY.search(text, max(0, start - _MAX_GAP_CHARS), start):
                    objects[-1].append(part)
                if (
                    start - end > _MAX_GAP_CHARS
                    or re.search("[{}]", gap := text[end:start])
                    or not _GAP.fullmatch(gap)
                ):
                    yield from self._names_in(run)
                    run = []
                run.append(part)
                end = token.end()
        yield from (*objects, *self._names_in(run))

    def _names_in(self, run: list[Part]) -> list[list[Part]]:
        """Words in a row may be several people's. If they do not divide evenly, one may be a middle name."""
        size = len(self._words)
        if len(run) % size:
            return [run[start : start + size + 1] for start in range(len(run))]
        return [run[start : start + size] for start in range(0, len(run), size)]
