"""The credentials and hosts that a call's arguments name. Every scan takes linear time."""

import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote

from sealtrail.privacy.finders.pattern_set import PatternSet
from sealtrail.writer.values import Json

_HANDLE = re.compile(r"\$CRED\{([^{}]+)\}")
# Clients take any run of slashes after http:, and JSON inside a string may escape each slash.
_SCHEME_END = re.compile(r":(?:(?:(?<=http:)|(?<=https:))[/\\]+|(?:\\*/){2})", re.IGNORECASE)
_AUTHORITY_END = re.compile(r"[\s/?#]")
_HOST = re.compile(r"\[[0-9a-f:.]+\]|[\w.+~-]+")
_USER_ENDING = re.compile(r"@|:(?!\d+[^\w@])")
_ADDRESS_KEY = re.compile(r"(?:\A|_)(?:url|uri|host|hostname)s?\Z", re.IGNORECASE)
_SIGNS = PatternSet([r"(?i)\$cred\{|:[/\\]|ur[li]|host"])


def find_references(arguments: Json) -> tuple[list[str], list[str]]:
    """Return the names in $CRED{name}, and the hosts of URLs: each once, in order of appearance."""
    if not _SIGNS.any_in([arguments]):  # most calls name neither
        return [], []
    handles: dict[str, None] = {}
    hosts: dict[str, None] = {}
    for key, text in _texts(arguments):
        if "$CRED{" in text:
            handles.update(dict.fromkeys(_HANDLE.findall(text)))
        if key and _ADDRESS_KEY.search(key) and "://" not in text and not text.startswith("."):
            text = f"://{text.strip().removeprefix('//')}"  # as in url="www.example.com"
        if ":" in text:
            for rest in _SCHEME_END.split(text)[1:]:
                hosts.update(dict.fromkeys(_hosts(_AUTHORITY_END.split(rest, maxsplit=1)[0])))
    return list(handles), list(hosts)


def handle_name(handle: str) -> str:
    """`name`, whether it is given alone or as $CRED{name}."""
    return handle[len("$CRED{") : -1] if handle.startswith("$CRED{") and handle.endswith("}") else handle


def _texts(value: Json) -> Iterator[tuple[str, str]]:
    waiting = [("", value)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, list):
            waiting.extend((key, item) for item in reversed(value))
        elif isinstance(value, dict):
            for name, item in reversed(value.items()):
                waiting += [(name, item), ("", name)]


def _hosts(authority: str) -> Iterator[str]:
    """In `a.example\\@b.example` a browser and urllib reach different hosts, so name both."""
    first = _HOST.match(text := _normal(authority))
    if first and not ("@" in authority and _USER_ENDING.match(text, first.end())):
        yield first[0].rstrip(".") or first[0]
    if "@" in authority and (last := _HOST.match(_normal(authority.rpartition("@")[2]))):
        yield last[0].rstrip(".") or last[0]


def _normal(text: str) -> str:
    text = unquote(text)
    if not text.isascii():
        # Character by character: normalising a long run of combining marks takes quadratic time.
        visible = (char for char in text if unicodedata.category(char) != "Cf")
        text = "".join(unicodedata.normalize("NFKC", char) for char in visible).replace("\u3002", ".")
    return text.lower()
