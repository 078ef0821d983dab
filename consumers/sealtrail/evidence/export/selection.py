"""Chooses one person's events for an export, with both the intent and the outcome of their calls."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from hashlib import sha256
from itertools import groupby
from typing import NamedTuple

from sealtrail.base.scratch import explaining_scratch_errors, open_scratch
from sealtrail.events.schema import Event
from sealtrail.reader.duplicates import content_hash
from sealtrail.reader.events import SealedEvent

_HALVES_OF_MATCHING_CALLS = """
    SELECT * FROM halves WHERE call IN (SELECT call FROM halves WHERE matches) ORDER BY call, rowid
"""


class _Half(NamedTuple):
    """An intent or an outcome."""

    call: bytes
    is_outcome: bool
    id_conflict: bool
    matches: bool
    content: bytes


def choose(events: Iterable[SealedEvent], matches: Callable[[Event], bool]) -> set[bytes]:
    """The content hashes of the chosen events. `events` are in sealed order, without re-sent copies."""
    chosen = set()
    table = f"CREATE TABLE halves ({', '.join(_Half._fields)})"
    with explaining_scratch_errors(), closing(open_scratch(table)) as noted:
        for found in events:
            event = found.event
            if matching := matches(event):
                chosen.add(content_hash(event))
            if event["kind"] != "tool_call":
                continue
            is_outcome = event["execution_status"] != "started"
            if call_id := event["intent_id" if is_outcome else "event_id"]:
                call = sha256(ascii([event["agent_id"], event["session_id"], call_id]).encode()).digest()
                half = _Half(call, is_outcome, found.id_conflict, matching, content_hash(event))
                noted.execute("INSERT INTO halves VALUES (?, ?, ?, ?, ?)", half)
        halves = map(_Half._make, noted.execute(_HALVES_OF_MATCHING_CALLS))
        for _, same_id in groupby(halves, lambda half: half.call):
            chosen.update(_of_matching_turns(list(same_id)))
    return chosen


def _of_matching_turns(halves: list[_Half]) -> Iterator[bytes]:
    """Calls that share an id may be different people's, so the nth intent goes with the nth outcome."""
    shared = any(half.id_conflict for half in halves)
    seen, turns = Counter[bool](), []
    for half in halves:
        turns.append(seen[half.is_outcome] if shared else 0)
        seen[half.is_outcome] += 1
    matching = {turn for turn, half in zip(turns, halves, strict=True) if half.matches}
    return (half.content for turn, half in zip(turns, halves, strict=True) if turn in matching)
