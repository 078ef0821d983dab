"""Turns one table of a policy into a struct, or says what is wrong with it and on which line."""

import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeGuard, TypeVar

import msgspec

from sealtrail.errors import ConfigError
from sealtrail.settings.load import suggestion

_Table = TypeVar("_Table", bound=msgspec.Struct)
Place = tuple[str | int, ...]  # keys from the top, and perhaps a list's index

_TOKEN = re.compile(
    r'''"""(?:\\.|"{1,2}(?!")|[^"\\])*"{3,5}'''
    r"""|'''(?:'{1,2}(?!')|[^'])*'{3,5}"""
    r"""|"(?:\\.|[^"\\])*"|'[^']*+'|#[^\n]*+|[\w+:.-]++|\n|\S""",
    re.DOTALL,
)


class PolicyError(ConfigError):
    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


@contextmanager
def inside(*place: str | int) -> Iterator[None]:
    """Give this place to any ConfigError from the block that has none, so that its line can be named."""
    try:
        yield
    except PolicyError:
        raise
    except ConfigError as error:
        raise PolicyError(str(error), *place) from None


class Lines:
    def __init__(self, valid_toml: str) -> None:
        self._lines: dict[Place, int] = {}
        table: Place = ()
        for source, first_line, item_lines in _statements(valid_toml):
            if source.startswith("["):
                place = table = _keys(source)
            else:
                place = (*table, *_keys(f"{source} = 0"))
            for length in range(1, len(place) + 1):
                self._lines.setdefault(place[:length], first_line)
            self._lines.update(((*place, index), line) for index, line in enumerate(item_lines))

    def of(self, place: Place) -> int:
        """The line of this place, or else of the nearest table or list around it."""
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)


def _statements(text: str) -> Iterator[tuple[str, int, list[int]]]:
    """Each table's header or value's key, with its line and those of its list's items."""
    line = first_line = 1
    depth, has_value, awaits_item = 0, False, False
    words: list[str] = []
    item_lines: list[int] = []
    for token in _TOKEN.findall(text + "\n"):
        if token == "\n":
            if words and not depth:
                yield "".join(words), first_line, item_lines
                words, item_lines, has_value = [], [], False
        elif token.startswith("#"):
            continue
        elif not has_value:
            first_line, has_value = line, token == "="
            words += [] if has_value else [token]
        else:
            if awaits_item and token != "]":
                item_lines.append(line)
            depth += (token in ("[", "{")) - (token in ("]", "}"))
            awaits_item = depth == 1 and token in ("[", ",")
        line += token.count("\n")


def _keys(source: str) -> Place:
    keys, value = [], tomllib.loads(source)
    while isinstance(value, dict) and value:
        [(key, value)] = value.items()
        keys.append(key)
    return tuple(keys)


def convert(table: Any, model: type[_Table], *place: str) -> _Table:
    if isinstance(table, dict):
        for key, value in table.items():
            if isinstance(value, dict) and len(place) == 2 and key not in model.__struct_fields__:
                fix = f'Write [{place[0]}."{place[1]}.{key}"].'
                raise PolicyError(f"a name that holds a dot needs quotes. {fix}", *place, key)
        refuse_unknown_keys(table, model.__struct_fields__, place)
    try:
        return msgspec.convert(table, model)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        within = [int(part) if part.isdigit() else part for part in re.findall(r"\w+", path)]
        subject = f"`{path} in {_header(place)}" if path else _header(place)
        raise PolicyError(f"{subject}: {problem}. {_fix(problem, table, within)}", *place, *within) from None


def _fix(problem: str, table: Any, within: list[Any]) -> str:
    value = table[within[0]] if len(within) == 1 else None
    if "missing required field" in problem:
        return "Add it."
    if problem.startswith("Expected `array") and isinstance(value, str):
        return f'Write {within[0]} = ["{value}"].'
    if problem.startswith(("Expected `int`, got", "Expected `float`, got")):
        return "Write a plain number, with no quotes or unit."
    return "Put it in quotes." if problem.startswith("Expected `str`, got") else "Correct it."


def are_tables(tables: object) -> TypeGuard[dict[str, dict[str, Any]]]:
    return isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())


def refuse_unknown_keys(table: dict[str, Any], known: Collection[str], place: Place) -> None:
    for key in table:
        if key not in known:
            raise PolicyError(f"{_header(place)} has no `{key}`. {suggestion(key, known)}", *place, key)


def _header(place: Place) -> str:
    return f"[{'.'.join(map(str, place))}]" if place else "the top level"
