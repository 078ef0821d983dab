"""Reads the texts of one event, keys as well as values, and writes them again with marks."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sealtrail.errors import FormatError
from sealtrail.privacy.finders.field_names import key_words
from sealtrail.privacy.finders.personal import is_card
from sealtrail.privacy.finders.scanner import FindNames, Scanner
from sealtrail.privacy.finders.scopes import PLAIN, Scope, holds_ids_as_keys, item_scopes, member_scopes
from sealtrail.privacy.marks import Found

MAX_DECLARED_FIELDS = 1000
MAX_PATH_CHARS = 256
_INDEX = re.compile(r"\[(?:\d*|\*)\]|\.(?:\d+|\*)(?=\.|\Z)|\A\$\.")
_ALIASES = {"args": "arguments", "result": "result_summary"}

Path = tuple[str, ...]


@dataclass(slots=True)
class Text:
    """One string or number of the event, and what to replace in it."""

    value: str | float
    found: list[Found]
    is_key: bool = False
    is_exempt: bool = False


class Declared:
    """The fields that the caller says are personal: paths such as `arguments.name`, or names at any depth."""

    def __init__(self, paths: Sequence[str], event_fields: Collection[str]) -> None:
        if len(paths) > MAX_DECLARED_FIELDS:
            raise FormatError(f"`personal_data_fields` names more than {MAX_DECLARED_FIELDS:,} fields")
        self.not_met: dict[str, str] = {}  # the paths into `arguments` that have led to nothing so far
        # Steps are joined as words are, since a key may hold dots itself, as OpenTelemetry's attributes do.
        self._paths: set[str] = set()
        self._names: set[str] = set()
        self._reaching_into: dict[Path, list[Path]] = defaultdict(list)
        for path in paths:
            first, *rest = _INDEX.sub("", path[:MAX_PATH_CHARS].replace("/", ".")).strip(". ").split(".")
            steps = tuple(map(key_words, [_ALIASES.get(first, first) if rest else first, *rest]))
            if steps[0] not in event_fields or not rest:
                self._names.add(steps[-1])
            if steps[0] in event_fields:
                self._paths.add("_".join(steps))
                for length in range(1, len(steps)):
                    self._reaching_into[steps[:length]].append(steps)
            if steps[0] == "arguments":
                self.not_met["_".join(steps)] = path

    def covers(self, path: Path) -> bool:
        self.not_met.pop(joined := "_".join(path), None)
        return joined in self._paths or (len(path) > 1 and path[-1] in self._names)

    def inside(self, path: Path) -> Collection[str]:
        """The names to look for in a text, which may be JSON that a declared path reaches into."""
        if not (longer := self._reaching_into.get(path)):
            return self._names
        for steps in longer:
            self.not_met.pop("_".join(steps), None)
        return [*self._names, *(steps[-1] for steps in longer)]


class ValueReader:
    """Turns a JSON value into one of the same shape, with a Text for each key, string and number."""

    def __init__(self, scanner: Scanner, declared: Declared | None, find_names: FindNames | None) -> None:
        self.texts: list[Text] = []
        self._scanner = scanner
        self._declared = declared
        self._find_names = find_names

    def read(self, value: Any, path: Path, scope: Scope) -> Any:
        if self._declared and self._declared.covers(path) and scope.meaning != "password":
            scope = Scope("personal")
        if isinstance(value, dict):
            return self._object(value, path, scope)
        if isinstance(value, list):
            scopes = item_scopes(value, scope, self._scanner.names)
            return [self.read(item, path, inner) for item, inner in zip(value, scopes, strict=True)]
        if isinstance(value, str):
            declared = self._declared.inside(path) if self._declared else ()
            find_names = None if scope.meaning == "exempt" else self._find_names
            found = self._scanner.scan(value, path[-1], scope, declared=declared, find_names=find_names)
        elif type(value) in (int, float):
            is_suspect = scope.meaning or (type(value) is int and is_card(str(value)))
            found = self._scanner.scan(str(value), path[-1], scope) if is_suspect else []
        else:
            return value
        return self._keep(Text(value, found, is_exempt=scope.meaning == "exempt"))

    def _object(self, value: dict[str, Any], path: Path, scope: Scope) -> tuple[tuple[Text, Any], ...]:
        members = list(value.items())
        is_wrapper = "$bytes" in value
        read = []
        for (key, item), inner in zip(
            members, member_scopes(members, scope, self._scanner.names), strict=True
        ):
            key_scope = PLAIN
            if holds_ids_as_keys(scope) and not inner.meaning:
                key_scope = Scope(scope.meaning)
                inner = key_scope if isinstance(item, dict) else inner
            name = self._keep(Text(key, self._in_key(key, key_scope), is_key=True))
            read.append((name, self.read(item, (*path, key_words(key)), scope if is_wrapper else inner)))
        return tuple(read)

    def _in_key(self, key: str, scope: Scope) -> list[Found]:
        find_names = self._find_names if " " in key else None
        if scope.meaning or find_names or not self._scanner.is_harmless(key):
            return self._scanner.scan(key, "", scope, find_names=find_names)
        return []

    def _keep(self, text: Text) -> Text:
        self.texts.append(text)
        return text


def write(read: Any, path: str, mark_of: Callable[[Found, str], str | None]) -> Any:
    """The JSON value again. `mark_of` takes what was found and where, and gives None to leave it."""
    if isinstance(read, Text):
        text, pieces, position = str(read.value), [], 0
        for found in read.found:
            if replacement := mark_of(found, path):
                pieces += [text[position : found.start], replacement]
                position = found.end
        return "".join(pieces) + text[position:] if pieces else read.value
    if isinstance(read, list):
        return [write(item, path, mark_of) for item in read]
    if not isinstance(read, tuple):
        return read
    members: dict[str, Any] = {}
    for key, item in read:
        name = write(key, path, mark_of)
        value = write(item, f"{path}.{name}" if len(path) < MAX_PATH_CHARS else path, mark_of)
        while name in members:  # two masked keys
            name = f"{name}#{len(members)}"
        members[name] = value
    return members
