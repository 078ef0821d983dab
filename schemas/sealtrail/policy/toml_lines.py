"""Finds the line of a policy on which a key or a list's item stands. tomllib keeps no lines."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager

from sealtrail.errors import ConfigError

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
    """Place the mistakes that are raised within, and say nothing of their place."""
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
