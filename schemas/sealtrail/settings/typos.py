"""Explains mistakes in typed files: broken TOML, and characters that only look like plain ones.

Word processors, web pages and input methods put such characters in, and the person cannot see them.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator

from sealtrail.errors import ConfigError

_CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"
_DASHES = dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")
_PROSE_SPACES = 3  # text with this many spaces is prose; a name such as "git push" has fewer
_LATIN_BESIDE_CYRILLIC = re.compile(r"(?<=[A-Za-z])[\u0400-\u04ff]|[\u0400-\u04ff](?=[A-Za-z])")
_CLOSED_STRING_OR_COMMENT = re.compile(r"""(?:"(?>(?:\\.|[^"\\])*)"|'[^']*+')|#.*""")
# What tomllib says, and the likely fix.
_FIXES = (
    ("Cannot declare", "This table is in the file twice. Merge the two."),
    ("Cannot overwrite", "This key is in its table twice. Merge the two."),
    (
        "Unclosed array",
        "Put a comma between the items, and end the list with `]`. Look at the line before, too.",
    ),
    ("Expected '='", "Write `key = value`, and put a key that holds spaces or marks in quotes."),
    ("Expected ']", "End the table's name with `]`, and put a name that holds spaces or marks in quotes."),
    ("Illegal character", "Close the quotes on this line."),
    ("Unescaped '\\'", "Write a backslash twice."),
    (
        "Invalid value",
        'Put text in straight quotes, as in ["web_search"], and close any list above with `]`.',
    ),
    ("Expected newline", "Write one value on a line: a number with no unit, or a list in `[` and `]`."),
)


def describe(char: str) -> str:
    """Such as "a non-breaking space (U+00A0)": the character itself would show the reader nothing."""
    if char in "\u00a0\u2007\u202f":
        what = "a non-breaking space"
    elif char in _CURLY_QUOTES:
        what = "a curly quote"
    elif unicodedata.category(char) in ("Cc", "Cf"):
        what = "an invisible character"
    elif "\uff01" <= char <= "\uff5e":
        what = "a full-width character"
    else:
        what = f"the character {unicodedata.name(char, '').lower()}".rstrip()
    return f"{what} (U+{ord(char):04X})"


def look_alike(text: str) -> str | None:
    """The first character that is invisible, or only looks like a plain one."""
    return next((char for char in text if char in _CURLY_QUOTES or _plain(char) != char), None)


def disguise_in(name: str) -> str | None:
    """The look-alike in a name that reads as plain ASCII. Prose, and names in other scripts, have none."""
    if name.isascii():
        return None
    word = "".join(map(_plain, name)).strip(f" {_CURLY_QUOTES}")
    if word.count(" ") >= _PROSE_SPACES:
        return None
    if word.isascii():
        return look_alike(name)
    mixed = _LATIN_BESIDE_CYRILLIC.search(name)
    return mixed[0] if mixed and sum(not char.isascii() for char in word) <= 2 else None


def explain_disguise(text: str, tables: object, unchecked_keys: Collection[str]) -> str | None:
    """Says where a TOML file has a name that would never match the one that it looks like."""
    for name in () if text.isascii() else _strings(tables, unchecked_keys):
        if (char := disguise_in(name)) and (start := text.find(name)) >= 0:  # not found if it is escaped
            line = text.count("\n", 0, start) + 1
            return (
                f"line {line}: a name or value holds {describe(char)}. Type it again in plain characters, "
                f"or write \\u{ord(char):04X} between double quotes if you mean that one."
            )
    return None


def _strings(value: object, unchecked_keys: Collection[str]) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, unchecked_keys)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            if key not in unchecked_keys:
                yield from _strings(item, unchecked_keys)


def _plain(char: str) -> str:
    if unicodedata.category(char) in ("Cc", "Cf", "Zl", "Zp") and char not in "\t\r\n":
        return ""
    folded = unicodedata.normalize("NFKC", char).translate(_DASHES)
    return folded if folded.isascii() else char


def syntax_error(error: Exception, text: str) -> ConfigError:
    problem, _, where = str(error).partition(" (at ")
    number = re.match(r"line (\d+)", where)
    line = int(number[1]) if number else text.rstrip("\n").count("\n") + 1
    fix = next((fix for start, fix in _FIXES if problem.startswith(start)), "Correct that line.")
    source = text.split("\n")[line - 1]
    if source.startswith("```"):
        fix = "Remove the lines of backticks round the text."
    elif "\0" in text:
        fix = "The file holds NUL bytes, as UTF-16 does. Save it as UTF-8."
    elif char := look_alike(_CLOSED_STRING_OR_COMMENT.sub("", source)):
        fix = f"This line has {describe(char)}. Type it again, with plain spaces and straight quotes."
    return ConfigError(f"line {line}: it is not valid TOML ({problem}).", fix=fix)
