"""Shows a text of any length to the model, in overlapping windows."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate

from sealtrail.privacy.ner.words import Vocabulary, Word

WINDOW_PIECES = 160  # a window classifies this many
CONTEXT_PIECES = 16  # and sees this many more on each side

# A word that stands alone, and is no part of an identifier, a path or a quoted key.
_PROSE = re.compile(r"(?<!\S)[^\W\d_]++(?:['\u2019]s)?[.,:;!?]*+(?!\S)")

Chances = tuple[float, float]  # that a word names a person, and that it names anything at all
Classify = Callable[[list[list[int]]], list[Chances]]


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
