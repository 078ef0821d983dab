"""Looks for a known value in clear text, however it is written there."""

import html
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from urllib.parse import unquote

from sealtrail.privacy.finders.normalized_text import fold
from sealtrail.privacy.normal_forms import usual_spellings

MAX_LAYERS = 8

ANY_MARK = re.compile(r"\[([a-z_]{1,32}):([a-z2-7]{16})\]")

_BACKSLASHED = re.compile(r"""(?>(?:\\u[0-9a-fA-F]{4})+)|\\[nrtbf"'/\\]""")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_CODED = r"\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2}|&#?\w{2,8};"  # an escape that can stand for a letter
_HAS_CODED = re.compile(_CODED)
# In short pieces, because normalising a long run of combining marks takes quadratic time.
_NOT_ASCII = re.compile(r"[^\0-\x7f]{1,256}")
_LOOKALIKES = {0x2018: "'", 0x2019: "'", **dict.fromkeys([0xAD, *range(0x200B, 0x2010), 0x2060, 0xFEFF])}

# Thai, Japanese, Chinese and their like put no spaces round a word, and Korean joins particles to it.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u11ff\u1780-\u17ff\u3040-\u9fff\U00020000-\U0003ffff"
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_IN_WORD = rf"(?:[^\W_{_UNSPACED}]|[\u0300-\u036f])"
_IS_IN_WORD = re.compile(_IN_WORD)
# A match may not end before a combining mark, or before an escape that may decode to a letter.
_UNFINISHED = rf"[\u0300-\u036f\u11a8-\u11ff\u3099\u309a]|\\*+(?:(?<=\\)u[0-9a-fA-F]{{4}}|{_CODED})"
_GAP = r"[\s_+.,\u30fb-]"
_INITIALS = r"(?:[a-z]\. ?|[a-z] ){0,2}"  # which may stand between the words of a name


class Spellings:
    """Whole words only: Ann is not in "planning". With `exact`, letter case and spacing count too."""

    def __init__(self, values: Collection[str], *, exact: bool = False) -> None:
        self._exact = exact
        if not exact:
            values = [*values, *(spelling for value in values for spelling in usual_spellings(value))]
        normal = [text for value in values if (text := self._normal(value).strip())]
        spell = (lambda text: _whole(text, re.escape(text))) if exact else _loosely
        self._pattern = re.compile("|".join(map(spell, normal)) or "(?!)")
        self._clues = re.compile("|".join(map(_clue, normal)) or "(?!)")

    def found_in(self, text: str) -> bool:
        if not self.may_be_in(text):
            return False
        return any(map(self._pattern.search, self.readings(ANY_MARK.sub("[]", text))))

    def may_be_in(self, text: str) -> bool:
        """A quick test that also works on an undecoded record. If it is false, so is `found_in`."""
        return bool(_HAS_CODED.search(text) or self._clues.search(self._normal(text)))

    def readings(self, text: str) -> Iterator[str]:
        """The text as it is, and then with each layer of escapes undone."""
        for _ in range(MAX_LAYERS):
            yield self._normal(text)
            before = text
            for decode in (_unescape, unquote, _without_entities):
                if (text := decode(text)) != before:
                    break
            else:
                return
        yield self._normal(text)

    def _normal(self, text: str) -> str:
        return _plain(text) if self._exact else comparable(text)


def comparable(text: str) -> str:
    """Alike for texts that differ only in letter case, width or the way that accents are stored."""
    return _plain(text).casefold()


def _plain(text: str) -> str:
    if text.isascii():
        return text
    return fold(
        _NOT_ASCII.sub(lambda run: unicodedata.normalize("NFKD", run[0]).translate(_LOOKALIKES), text)
    )


def _unescape(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        if escape[0][1] == "u":
            return bytes.fromhex(escape[0].replace("\\u", "")).decode("utf-16-be", errors="replace")
        return _CONTROLS.get(escape[0][1], escape[0][1])

    return _BACKSLASHED.sub(character, text)


def _without_entities(text: str) -> str:
    with suppress(ValueError):  # a number of thousands of digits
        return html.unescape(text)
    return text


def _loosely(text: str) -> str:
    if characters := _of_number(text):
        return rf"(?<!\d)(?:00|1)?{_spaced(characters)}(?!\d)"
    if re.fullmatch(r"\S+@\S+", text):  # mary.ann@ and ...com.au are other people's
        return rf"(?<!\w[._]){_whole(text, re.escape(text))}(?![.-][a-z0-9])"
    words = re.findall(r"[^\s,]+", text) or [text]
    pattern = _joined(words)
    if len(words) == 2:
        pattern += (
            rf"|{_joined(words[1:])}, ?{_joined(words[:1])}"
            if "," not in text
            else f"|{_joined(words[::-1])}"
        )
    return _whole(text, f"(?:{pattern})")


def _joined(words: list[str]) -> str:
    pattern, before = "", ""
    for word in words:
        for place, character in enumerate(word):
            unspaced = _IS_UNSPACED.match(before) and _IS_UNSPACED.match(character)
            if unspaced:
                pattern += r"[\s\u30fb]*+"
            elif before and not place:
                pattern += f"{_GAP}+{_INITIALS}"
            pattern += re.escape(before := character)
    return pattern


def _of_number(text: str) -> str:
    """The digits of a phone or card number, or the characters of an IBAN. Empty for all else."""
    characters = re.sub(r"\(0\)|[ ()+.-]", "", text)
    if not re.fullmatch(r"[0-9]{7,}|[a-z]{2}[0-9]{2}[a-z0-9]{11,30}", characters):
        return ""
    return characters[1:] if len(characters) == 11 and characters[0] == "1" else characters


def _spaced(characters: str) -> str:
    return r"(?: ?\(0\))?[\s().+-]{0,3}".join(characters)


def _whole(text: str, pattern: str) -> str:
    start = f"(?<!{_IN_WORD})" if _IS_IN_WORD.match(text[0]) else ""
    end = f"(?!{_IN_WORD})" if _IS_IN_WORD.match(text[-1]) else ""
    return f"{start}{pattern}{end}(?!{_UNFINISHED})"


def _clue(text: str) -> str:
    """A part that every spelling has, unless one of its letters is escaped."""
    if characters := _of_number(text):
        return r"[\s().+\\nrt0-]{0,8}".join(characters[-7:])
    return re.escape(max(re.findall(rf"{_IN_WORD}+|\w", text), key=len, default=""))
