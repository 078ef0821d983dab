"""Finds the intents that no outcome names: the agent died in the tool, or is still in it."""

import sqlite3
from collections.abc import Iterable, Iterator

import msgspec

from sealtrail.reader.events import SealedEvent
from sealtrail.reader.findings import Finding
from sealtrail.verify.events.check import finding_at, shortened

MAX_HELD = 100


class Intents:
    """Most outcomes follow their intents closely. The rest are matched in `scratch` at the end."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        scratch.execute("CREATE TABLE intents (agent, id, finding)")
        scratch.execute("CREATE TABLE outcomes (agent, id, PRIMARY KEY (agent, id)) WITHOUT ROWID")
        self._scratch = scratch
        self._open: dict[tuple[str, str], SealedEvent] = {}

    def see(self, found: SealedEvent) -> Iterable[Finding]:
        event = found.event
        if event["kind"] != "tool_call" or found.resent:
            return ()
        if event["execution_status"] == "started":
            self._open[event["agent_id"], event["event_id"]] = found
            if len(self._open) > MAX_HELD:
                self._set_aside(next(iter(self._open)))
        elif event["intent_id"]:
            call = (event["agent_id"], event["intent_id"])
            if self._open.pop(call, None) is None:
                self._scratch.execute("INSERT OR IGNORE INTO outcomes VALUES (?, ?)", call)
        return ()

    def _set_aside(self, call: tuple[str, str]) -> None:
        found = self._open.pop(call)
        agent, intent, tool = map(shortened, (*call, found.event["tool_name"]))
        message = f"{agent}'s intent {intent} to call {tool} has no outcome."
        finding = msgspec.msgpack.encode(finding_at(found, "no-outcome", message))
        self._scratch.execute("INSERT INTO intents VALUES (?, ?, ?)", (*call, finding))

    def finish(self) -> Iterator[Finding]:
        for call in list(self._open):
            self._set_aside(call)
        query = "SELECT finding FROM intents LEFT JOIN outcomes USING (agent, id) WHERE outcomes.id IS NULL"
        for (finding,) in self._scratch.execute(query):
            yield msgspec.msgpack.decode(finding, type=Finding)
