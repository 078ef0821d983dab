"""Pairs each outcome with its own intent. One that has none stands for a call that nobody approved."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from sealtrail.events.schema import Event
from sealtrail.reader.findings import Finding

# An outcome may leave out the session and the arguments, but may not give others than its intent's.
_END = """
    UPDATE begun SET ended = 1 WHERE rowid = (
        SELECT rowid FROM begun WHERE agent = ?1 AND id = ?2 AND tool = ?3 AND NOT ended
        AND (?4 = '' OR session IN ('', ?4)) AND (?5 IS NULL OR arguments = ?5) LIMIT 1
    )
"""


class Outcome(NamedTuple):
    agent_id: str
    intent_id: str
    tool_name: str
    session_id: str
    arguments_hash: bytes | None


class Unpaired(NamedTuple):
    outcome: Outcome
    rule: str | None  # the rule that marks the outcome itself
    time_ms: int
    finding: Finding | None  # None if nothing ran, or if it lies outside the range


class Pairing:
    """Partitions are read one after another, so an outcome may be seen before its intent."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        scratch.execute("CREATE TABLE begun (agent, id, tool, session, arguments, rule, ended)")
        scratch.execute("CREATE INDEX begun_by_id ON begun (agent, id, tool, ended)")
        scratch.execute("CREATE TABLE unpaired (agent, id, is_marked, time_ms, entry)")
        scratch.execute("CREATE INDEX unpaired_by_id ON unpaired (agent, id)")
        self._scratch = scratch

    def begin(self, intent: Event, rule: str | None) -> None:
        row = outcome_of(intent)._replace(intent_id=intent["event_id"])
        self._scratch.execute("INSERT INTO begun VALUES (?, ?, ?, ?, ?, ?, 0)", (*row, rule))

    def end(self, outcome: Outcome) -> bool:
        """False if no intent fits it, or if another outcome has ended that intent."""
        return self._scratch.execute(_END, outcome).rowcount == 1

    def set_aside(self, unpaired: Unpaired) -> None:
        is_marked = bool(unpaired.rule and unpaired.finding)
        row = (*unpaired.outcome[:2], is_marked, unpaired.time_ms, msgspec.msgpack.encode(unpaired))
        self._scratch.execute("INSERT INTO unpaired VALUES (?, ?, ?, ?, ?)", row)

    def try_again(self) -> None:
        """The earliest outcome ends its intent."""
        rows = self._scratch.execute("SELECT rowid, entry FROM unpaired ORDER BY time_ms, rowid")
        for row_id, entry in rows:  # SQLite has sorted them all by now, so deleting disturbs nothing
            if self.end(msgspec.msgpack.decode(entry, type=Unpaired).outcome):
                self._scratch.execute("DELETE FROM unpaired WHERE rowid = ?", (row_id,))

    def lacks_intents(self) -> bool:
        """Whether a marked outcome names an intent that has not been seen at all."""
        seen = "SELECT 1 FROM begun WHERE begun.agent = unpaired.agent AND begun.id = unpaired.id"
        return self._has(f"SELECT 1 FROM unpaired WHERE is_marked AND NOT EXISTS ({seen})")

    def is_named(self, agent_id: str, intent_id: str) -> bool:
        return self._has("SELECT 1 FROM unpaired WHERE agent = ? AND id = ?", agent_id, intent_id)

    def unpaired(self) -> Iterator[tuple[Unpaired, bool, str | None]]:
        """Each with whether its agent has an intent of that id, and the rule that marks that intent."""
        query = "SELECT count(*), max(rule) FROM begun WHERE agent = ? AND id = ?"
        for agent, intent, entry in self._scratch.execute("SELECT agent, id, entry FROM unpaired"):
            intents, rule = self._scratch.execute(query, (agent, intent)).fetchone()
            yield msgspec.msgpack.decode(entry, type=Unpaired), bool(intents), rule

    def _has(self, query: str, *values: str) -> bool:
        return self._scratch.execute(query, values).fetchone() is not None


def outcome_of(event: Event) -> Outcome:
    names = (event[name] for name in ("agent_id", "intent_id", "tool_name", "session_id"))
    return Outcome._make((*names, _hash(event["arguments"])))


def _hash(arguments: str) -> bytes | None:
    if arguments in ("", "null", "{}"):
        return None
    try:
        arguments = json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        arguments = f"!{arguments}"
    return hashlib.sha256(arguments.encode()).digest()
