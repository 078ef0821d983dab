"""Keeps large values out of DuckDB's joins and sorts.

DuckDB holds 2,048 rows at a time and cannot spill those, while one event may take a megabyte. So a query
works on a short stand-in for each large value. A stand-in is longer than any value that is left as it is,
so no agent can forge one.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from sealtrail.base.scratch import explaining_scratch_errors, open_scratch
from sealtrail.query.columns import all_columns

MAX_SMALL_BYTES = 2048
IDS = ("event_id", "intent_id", "agent_id", "session_id", "parent_agent_id", "parent_session_id")
_ITEM_BYTES = 16  # what DuckDB spends on a list's item besides its text
_KEY_CHARS = 64  # a stand-in ends with a SHA-256 in hex
_SIZED = {name: kind for name, kind in all_columns().items() if kind in ("VARCHAR", "JSON", "VARCHAR[]")}


def short_id(name: str) -> str:
    """SQL for an id of bounded length. Equal ids give equal results, which start as the ids do."""
    return f"CASE WHEN {_is_large(name)} THEN {_stand_in(name)} ELSE {name} END"


def with_short_ids(source: str) -> str:
    return f"(SELECT * REPLACE ({', '.join(f'{short_id(name)} AS {name}' for name in IDS)}) FROM {source})"


def with_stand_ins(source: str) -> str:
    """JSON columns become text. A large list becomes a list of one stand-in."""
    columns = []
    for name, kind in _SIZED.items():
        stand_in = f"[{_stand_in(name)}]" if kind == "VARCHAR[]" else _stand_in(name)
        small = f'"{name}"::VARCHAR' if kind == "JSON" else f'"{name}"'
        columns.append(f'CASE WHEN {_is_large(name)} THEN {stand_in} ELSE {small} END AS "{name}"')
    return f"(SELECT * REPLACE ({', '.join(columns)}), {_has_large()} AS has_large FROM {source})"


def large_values(source: str) -> str:
    """A row for each event: a key and a value for each of its large values, and nulls for the others."""
    columns = (
        f"""CASE WHEN {_is_large(name)} THEN {_key(name)} END,
            CASE WHEN {_is_large(name)} THEN "{name}"{"::VARCHAR" * (kind == "JSON")} END"""
        for name, kind in _SIZED.items()
    )
    return f"SELECT {', '.join(columns)} FROM {source}"


def is_stand_in(value: object) -> bool:
    return isinstance(value, str) and len(value.encode()) > MAX_SMALL_BYTES


class LargeValues:
    """The values behind the stand-ins, in a temporary file."""

    def __init__(self) -> None:
        self._file = open_scratch("CREATE TABLE large (key PRIMARY KEY, value)")

    def add(self, rows: Iterable[tuple[Any, ...]]) -> None:
        """Takes the result of `large_values`."""
        pairs = (pair for row in rows for pair in zip(row[::2], row[1::2], strict=True))
        with explaining_scratch_errors():
            self._file.executemany(
                "INSERT OR IGNORE INTO large VALUES (?, ?)",
                ((key, msgspec.msgpack.encode(value)) for key, value in pairs if key),
            )

    def restore(self, value: Any) -> Any:
        if isinstance(value, list) and any(map(is_stand_in, value)):
            parts = [self.restore(item) if is_stand_in(item) else [item] for item in value]
            items = [item for part in parts for item in part]
            return items if len(parts) == 1 else list(dict.fromkeys(items))  # an intent's and its outcome's
        if not is_stand_in(value):
            return value
        [[packed]] = self._file.execute("SELECT value FROM large WHERE key = ?", (value[-_KEY_CHARS:],))
        return msgspec.msgpack.decode(packed)

    def close(self) -> None:
        self._file.close()


def _is_large(name: str) -> str:
    if _SIZED[name] == "VARCHAR[]":
        return f"list_sum([strlen(x) + {_ITEM_BYTES} FOR x IN {name}]) > {MAX_SMALL_BYTES}"
    return f'strlen("{name}") > {MAX_SMALL_BYTES}'


def _has_large() -> str:
    return f"({' OR '.join(map(_is_large, _SIZED))})"


def _key(name: str) -> str:
    return f"sha256({name})" if name in IDS else f"sha256(record_hash || '{name}')"


def _stand_in(name: str) -> str:
    start = f"left({name}, {MAX_SMALL_BYTES})" if name in IDS else f"repeat('.', {MAX_SMALL_BYTES})"
    return f"{start} || {_key(name)}"
