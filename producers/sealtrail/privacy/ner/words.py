"""Splits a text into words, and a word into the pieces of a BERT vocabulary.

The `tokenizers` library does not fit: from 1.0 it gives no positions, and agents' own packages often pin 0.x.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

MAX_WORD_CHARS = 100  # BERT reads a longer word as unknown
MAX_PIECES = 8  # the start of a word says what it is, and the rest of a hash would only cost time

_IDEOGRAPHS = "\u3400-\u9fff\uf900-\ufaff"  # BERT reads each as a word
_ACCENTS = "\u0300-\u036f"
# A run of NULs is one word, and so is a run of one sign, such as a table's rule.
_WORD = re.compile(rf"(?>(?:[^\W_{_IDEOGRAPHS}][{_ACCENTS}]*+)+)|(\S)\1*+")


class Word(NamedTuple):
    text: str
    start: int
    end: int


def split_words(text: str) -> list[Word]:
    return [Word(match[0], *match.span()) for match in _WORD.finditer(text)]


class Vocabulary:
    def __init__(self, pieces: Iterable[str], *, lower_case: bool) -> None:
        self._ids = {piece: number for number, piece in enumerate(pieces)}
        self.lower_case = lower_case
        self.opening, self.closing, self._unknown = (self._ids[name] for name in ("[CLS]", "[SEP]", "[UNK]"))

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def ids(self, word: str) -> list[int]:
        if not word[0].isalnum():
            word = word[0]
        if len(word) > MAX_WORD_CHARS:
            return [self._unknown]
        if self.lower_case:
            word = _without_accents(word.lower())
        found = self._pieces(unicodedata.normalize("NFKC", word)) or self._pieces(_without_accents(word))
        return found or [self._unknown]

    def _pieces(self, word: str) -> list[int]:
        """Takes the longest known piece, again and again. Empty if some part has none."""
        found: list[int] = []
        while word and len(found) < MAX_PIECES:
            prefix = "##" if found else ""
            size = next((n for n in range(len(word), 0, -1) if prefix + word[:n] in self._ids), 0)
            if not size:
                return []
            found.append(self._ids[prefix + word[:size]])
            word = word[size:]
        return found


def _without_accents(word: str) -> str:
    return "".join(
        letter for letter in unicodedata.normalize("NFKD", word) if not unicodedata.combining(letter)
    )
