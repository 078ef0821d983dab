"""Turns one table of a policy into a struct, or says what is wrong with it and where."""

import re
from collections.abc import Collection
from typing import Any, TypeVar

import msgspec

from sealtrail.policy.toml_lines import Place, PolicyError
from sealtrail.settings.load import suggestion

_Table = TypeVar("_Table", bound=msgspec.Struct)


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


def refuse_unknown_keys(table: dict[str, Any], known: Collection[str], place: Place) -> None:
    for key in table:
        if key not in known:
            raise PolicyError(f"{_header(place)} has no `{key}`. {suggestion(key, known)}", *place, key)


def _header(place: Place) -> str:
    return f"[{'.'.join(map(str, place))}]" if place else "the top level"
