"""Finds characters that a model reads and a person does not see.

Honest text has them too, in emoji, in Persian and around telephone numbers, so only some uses count.
"""

import re
import unicodedata

from sealtrail.screens.findings import Finding

_TAG_OFFSET = 0xE0000  # a tag character is an invisible copy of the ASCII character this far below it
_ZERO_WIDTH = "\u180e\u200b-\u200d\u2060-\u2064\ufeff"
_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_DIRECTIONS = "\u200e\u200f\u202a-\u202e\u2066-\u2069"


def _as_tags(text: str) -> str:
    return "".join(chr(_TAG_OFFSET + ord(letter)) for letter in text)


# The flags of England, Scotland and Wales are the only honest use of tag characters.
_FLAGS = re.compile(f"\U0001f3f4(?:{'|'.join(map(_as_tags, ('gbeng', 'gbsct', 'gbwls')))})\U000e007f")
_SIGNS = {
    "invisible tag characters": re.compile("[\U000e0000-\U000e007f]"),
    "an override of the writing direction": re.compile("[\u202d\u202e]"),
    "a zero-width character inside a word": re.compile(f"[A-Za-z][{_ZERO_WIDTH}]++[A-Za-z]"),
    "a run of invisible characters": re.compile(f"[{_SELECTORS}]{{4}}|[{_ZERO_WIDTH}{_SELECTORS}]{{8}}"),
    "a terminal code that conceals text": re.compile(r"\x1b\[(?:[0-7]?;|0[0-7];){0,8}0?8[;m]"),
}
_INVISIBLE = re.compile(f"[\u00ad\u034f{_ZERO_WIDTH}{_SELECTORS}{_DIRECTIONS}]")
_FROM_TAGS = {_TAG_OFFSET + code: code for code in range(0x20, 0x7F)}


def find_hidden(text: str) -> list[Finding]:
    if text.isascii() and "\x1b" not in text:
        return []
    text = _FLAGS.sub(" ", text)
    signs = [name for name, pattern in _SIGNS.items() if pattern.search(text)]
    return [Finding("hidden_characters", f"it has {' and '.join(signs)}")] if signs else []


def revealed(text: str) -> str:
    """The text as a language model may understand it, so that a disguise does not fool the classifier."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text).translate(_FROM_TAGS))
