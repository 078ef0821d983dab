"""Prepares a text for a BERT model: as words, their pieces in its vocabulary, and overlapping windows.

The `tokenizers` library does not fit: from 1.0 it gives no positions, and agents' own packages often pin 0.x.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

MAX_WORD_CHARS = 100  # BERT reads a longer word as unknown
MAX_PIECES = 8  # the start of a word says what it is, and the rest of a hash would only cost time

_IDEOGRAPHS = "\u3400-\u9fff\uf900-\ufaff"  # BERT reads each as a word
_ACCENTS = "\u0300-\u036f"
# A run of NULs is one word, and so is a run of one sign, such as a table's rule.
_WORD = re.compile(rf"(?>(?:[^\W_{_IDEOGRAPHS}][{_ACCENTS}]*+)+)|(\S)\1*+")

WINDOW_PIECES = 160  # a window classifies this many
CONTEXT_PIECES = 16  # and sees this many more on each side

# A word that stands alone, and is no part of an identifier, a path or a quoted key.
_PROSE = re.compile(r"(?<!\S)[^\W\d_]++(?:['\u2019]s)?[.,:;!?]*+(?!\S)")

Chances = tuple[float, float]  # that a word names a person, and that it names anything at all
Classify = Callable[[list[list[int]]], list[Chances]]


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


def classify_words(text: str, words: list[Word], vocabulary: Vocabulary, classify: Classify) -> list[Chances]:
    """The model learned from news, so it is shown names with capitals, and a full stop at the end."""
    pieces = [vocabulary.ids(_with_usual_case(text, word, vocabulary)) for word in words]
    if words[-1].text[0].isalnum():
        pieces[-1] += vocabulary.ids(".")
    chances: list[Chances] = []
    for seen, classified in _windows(pieces):
        if any(_is_worth_asking(text, word, vocabulary) for word in words[classified]):
            chances += classify(pieces[seen])[classified.start - seen.start : classified.stop - seen.start]
        else:
            chances += [(0, 0)] * (classified.stop - classified.start)
    return chances


def _is_worth_asking(text: str, word: Word, vocabulary: Vocabulary) -> bool:
    """A model that sees letter case finds no name in a number, a hash, an identifier or a common word."""
    if len(word.text) < 2 or not word.text[0].isalpha() or any(map(str.isdigit, word.text)):
        return False
    if vocabulary.lower_case or not word.text.islower():
        return True
    return word.text not in vocabulary and bool(_PROSE.match(text, word.start))


def _with_usual_case(text: str, word: Word, vocabulary: Vocabulary) -> str:
    """Turns "maria" and "MARIA" into "Maria", if the vocabulary knows the word only in that form."""
    usual = word.text.capitalize()
    if word.text in vocabulary or usual not in vocabulary or not _PROSE.match(text, word.start):
        return word.text
    return word.text.lower() if word.text.lower() in vocabulary else usual


def _windows(pieces: list[list[int]]) -> Iterator[tuple[slice, slice]]:
    """The words that each window sees, and those among them that it classifies."""
    starts = list(accumulate(map(len, pieces), initial=0))
    first = 0
    while first < len(pieces):
        stop = bisect_right(starts, starts[first] + WINDOW_PIECES) - 1
        before = bisect_left(starts, starts[first] - CONTEXT_PIECES)
        after = bisect_right(starts, starts[stop] + CONTEXT_PIECES) - 1
        if after == len(pieces):
            stop = after
        yield slice(before, after), slice(first, stop)
        first = stop
