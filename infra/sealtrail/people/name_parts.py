"""Finds a name that was recorded word by word, as in `{"first_name": ..., "last_name": ...}`.

Everybody called Eve shares one pseudonym, so a record with Eve Kovacs and Noah Stone holds both words of
"Eve Stone". The words count only if they are values of one object, or stand side by side in a text.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from sealtrail.privacy.spellings import ANY_MARK

_KINDS_OF_NAMES = ("name", "personal")
_MAX_GAP_CHARS = 64
# Between two words of one name stand only signs and initials, or the second word's label.
_GAP = re.compile(r"(?:\W|\b\w\b)*|[^{}]*(?:name|[:=>])(?: is)?\W{0,6}")
_AFTER_A_KEY = re.compile(r"""[:=]\s*\\*["']\Z""")


class Part(NamedTuple):
    word: str | None  # None for a word of somebody else's name
    in_clear: bool


class NameParts:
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
