"""Finds one text inside others, however it was escaped or encoded on the way."""

import base64
import re
from collections.abc import Iterator

from sealtrail.errors import InvalidInputError
from sealtrail.privacy.spellings import Spellings

MIN_CHARS = 6
MIN_DISTINCT_CHARS = 3
MAX_CHARS = 64 * 1024
MIN_ENCODED_CHARS = 16
_GAP = re.compile(r"[\s+]+")  # a form's encoding writes a space as a plus
_CODED = re.compile(rb"\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2}|&#?\w{2,8};")
# `base64`, `xxd -p` and e-mail break long lines. Looking behind keeps a run of backslashes linear.
_LINE_BREAK = re.compile(rb"(?<!\\)\\++[rn]|[\r\n]")
_READER = Spellings((), exact=True)


class Text:
    """Letter case counts, and the kind and amount of white space do not. It also matches inside a word."""

    def __init__(self, given: str) -> None:
        given = given.strip().strip("\ufeff").strip()
        if "\0" in given or "\ufffd" in given:
            raise InvalidInputError("The text is not UTF-8.", fix="Save it as UTF-8.")
        if len(given) > MAX_CHARS:
            raise InvalidInputError(f"The text has more than {MAX_CHARS:,} characters.", fix="Give a part.")
        # It may have been copied out of a URL, or out of what `cat` printed, with its escapes.
        spellings = [*_readings(given)]
        if not _is_telling(spellings[0]):
            raise InvalidInputError(
                f"The text needs {MIN_CHARS} characters, {MIN_DISTINCT_CHARS} of them different, or it would "
                "match nearly everything.",
                fix="Add what stands beside it, or name its events with --event.",
            )
        self._spellings, self._encoded = {*filter(_is_telling, spellings)}, {*_encoded(given)}
        words = (re.findall("[A-Za-z0-9]+", spelling) for spelling in self._spellings | self._encoded)
        self._clues = {max(each, key=len, default="").encode() for each in words}

    def may_be_in(self, data: bytes) -> bool:
        """A quick test of bytes that are not decoded yet. If it is false, so is `found_in`."""
        if any(clue in data for clue in self._clues) or _CODED.search(data):
            return True
        if (joined := _LINE_BREAK.sub(b"", data)) != data and any(clue in joined for clue in self._clues):
            return True
        # Other scripts have letters that read as ASCII ones, and characters of no width can split a word.
        plain = next(_READER.readings(data.decode(errors="ignore"))).encode()
        return any(clue in plain for clue in self._clues)

    def found_in(self, text: str) -> bool:
        for reading in _readings(text):
            if any(spelling in reading for spelling in self._spellings):
                return True
            joined = reading.replace(" ", "")
            if any(each.replace("+", "") in joined for each in self._encoded):
                return True
        return False

    def is_given_away_by(self, text: str) -> bool:
        """Also in another letter case or without its spaces, from which it is easily guessed."""
        return self.found_in(text) or any(
            _squeezed(spelling) in _squeezed(reading)
            for reading in _readings(text)
            for spelling in self._spellings
        )


def _squeezed(text: str) -> str:
    return text.replace(" ", "").casefold()


def _readings(text: str) -> Iterator[str]:
    return (_GAP.sub(" ", reading).strip() for reading in _READER.readings(text))


def _is_telling(text: str) -> bool:
    characters = text.replace(" ", "")
    return len(characters) >= MIN_CHARS and len(set(characters)) >= MIN_DISTINCT_CHARS


def _encoded(text: str) -> Iterator[str]:
    """Its hex, and the part of its base64 that is the same whatever stands round it, at each alignment."""
    if len(digits := text.encode().hex()) >= MIN_ENCODED_CHARS:
        yield from (digits, digits.upper())
    for skipped in range(3):
        data = text.encode()[skipped:]
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            # Only a long text is told from others that start or end with two different characters.
            if len(encoded := encode(data[: len(data) // 3 * 3]).decode()) >= MIN_ENCODED_CHARS:
                yield encoded
