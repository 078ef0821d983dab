"""Tells a generated value from one that somebody wrote, by how much of it reads as words."""

import re

MAX_JUDGED_CHARS = 256  # the start of a longer value speaks for all of it

# For each letter, the letters that often follow it in English and in programs.
_FOLLOWERS = (
    "a:bcdfgiklmnprstuvwxy b:aeijlorsuy c:acehiklorstuy d:adegilmorsuy e:abcdefgilmnopqrstvwxy f:aefilortuy "
    "g:aeghilnorsu h:aeiortuy i:abcdefgklmnoprstvxz j:aeosu k:aeinsu l:adefilostuy m:abeilmopsuy "
    "n:acdefgiklnopstuvy o:abcdfgiklmnoprstuvwxy p:adehiloprstuy q:lu r:acdefgiklmnoprstuvy "
    "s:acehiklmnopqstuwy t:acehilmoprstuwy u:abcdefgilmnprst v:aeio w:aehinors x:aceipt y:delmnopst z:aeio"
)
_COMMON_PAIRS = frozenset(row[0] + letter for row in _FOLLOWERS.split() for letter in row[2:])
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12,}")
_HEX = re.compile("[0-9a-fA-F]+")
_VOWEL = re.compile("[aeiouy]")


def is_random(value: str, min_chars: int = 16) -> bool:
    """True of keys, hashes and generated passwords. False of words, identifiers, paths, dates and numbers."""
    head = value[:MAX_JUDGED_CHARS]
    pieces = _PIECE.findall(head) if len(value) >= min_chars else []
    letters = [piece for piece in pieces if not piece.isdigit()]
    total = sum(map(len, letters))
    if total < 3:
        return False
    if _HEX.fullmatch(head) and len(pieces) > 3:
        return True
    in_words = sum(len(piece) for piece in letters if is_word(piece)) / total
    # Abbreviations joined by `_`, `.` or `/` are no words either, but they are short and tidy.
    parts = re.split(r"[_./-]+", head)
    if len(parts) > 1 and max(map(len, parts)) < 12:
        return in_words < 0.3 and len(pieces) - len(parts) >= 6
    is_choppy = len(pieces) - len(parts) >= len(head) / 3.5 or len(pieces) - len(letters) > 3
    return in_words < (0.7 if is_choppy else 0.4)


def holds_random(value: str) -> bool:
    """Also true if only a part is random, as in a path that ends in a key."""
    head = value[:MAX_JUDGED_CHARS]
    return is_random(head) or any(is_random(run, 12) for run in _LONG_RUN.findall(head))


def is_word(piece: str) -> bool:
    lower = piece.lower()
    if len(lower) < 3 or not _VOWEL.search(lower):
        return False
    rare = sum(lower[at : at + 2] not in _COMMON_PAIRS for at in range(len(lower) - 1))
    return rare <= (len(lower) + 1) // 7
