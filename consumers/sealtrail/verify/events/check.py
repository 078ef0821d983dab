"""The deep checks of streams, intents and authorship. `approvals` has the check of approvals."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Protocol

import msgspec

from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_MS, format_ns
from sealtrail.chain.content import content_headers
from sealtrail.events.continuity import add_number, skew_of
from sealtrail.policy.model import Policy
from sealtrail.policy.predicates import SignatureVerdict, judge_signature
from sealtrail.reader import Finding, SealedEvent

MAX_NAME_CHARS = 120


class Check(Protocol):
    def see(self, found: SealedEvent) -> Iterable[Finding]:
        """Called for each event, a partition at a time and in offset order."""

    def finish(self) -> Iterable[Finding]: ...


def finding_at(found: SealedEvent, kind: str, message: str) -> Finding:
    """A finding about one event. Its id depends on the event's link."""
    manifest = found.manifest
    key = manifest.segment.key if manifest.segment else None
    return Finding(
        kind, message, key, manifest.partition, found.sealed.record.offset, found.sealed.link.hex()
    )


def shortened(text: object) -> str:
    """An agent's text, short enough for a message."""
    name = str(text)
    return name if len(name) <= MAX_NAME_CHARS else f"{name[:MAX_NAME_CHARS]}..."


FLUSH_EVENTS = 10_000


class Streams:
    """Finds the numbers that are missing from streams: events that vanished before any sealer read them.

    It compares the runs of numbers only at the end, as adding partitions can move a stream to another.
    """

    def __init__(self, scratch: sqlite3.Connection) -> None:
        scratch.execute("CREATE TABLE runs (agent, stream, first, last, closed, topic, partition)")
        self._scratch = scratch
        self._runs: dict[tuple[str, str, Partition], list[int]] = {}
        self._closed: set[tuple[str, str]] = set()
        self._held = 0
        self.from_start = True  # False if streams may have begun before what was read
        self.unclosed = 0

    def see(self, found: SealedEvent) -> Iterable[Finding]:
        event = found.event
        if event["stream_id"] and event["stream_seq"] >= 0:
            agent, stream = event["agent_id"], event["stream_id"]
            add_number(
                self._runs.setdefault((agent, stream, found.manifest.partition), []), event["stream_seq"]
            )
            if event["kind"] == "stream_close" or event["captured"] == "imported":  # an import has no close
                self._closed.add((agent, stream))
            self._held += 1 + (len(agent) + len(stream)) // 1000
            if self._held >= FLUSH_EVENTS:
                self._flush()
        return ()

    def _flush(self) -> None:
        rows = (
            (agent, stream, start, end - 1, (agent, stream) in self._closed, *partition)
            for (agent, stream, partition), runs in self._runs.items()
            for start, end in zip(runs[::2], runs[1::2], strict=True)
        )
        self._scratch.executemany("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self._runs, self._closed, self._held = {}, set(), 0

    def finish(self) -> Iterator[Finding]:
        self._flush()
        rows = self._scratch.execute("SELECT * FROM runs ORDER BY agent, stream, first")
        for (agent, stream), runs in groupby(rows, key=lambda row: row[:2]):
            expected, closed = 0 if self.from_start else None, False
            for _, _, first, last, run_closed, topic, number in runs:
                if expected is not None and first > expected:
                    lacks = (
                        f"number {expected}"
                        if first == expected + 1
                        else f"numbers {expected} to {first - 1}"
                    )
                    message = (
                        f"Stream {shortened(stream)} of {shortened(agent)} has a hole: it lacks {lacks}."
                    )
                    yield Finding("stream-hole", message, None, Partition(topic, number), None, message)
                expected, closed = max(expected or 0, last + 1), closed or run_closed
            self.unclosed += not closed


MAX_OPEN_INTENTS = 100


class Intents:
    """Finds the intents that no outcome names: the agent died in the tool, or is still in it.

    Most outcomes follow their intents closely. The rest are matched in `scratch` at the end.
    """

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
            if len(self._open) > MAX_OPEN_INTENTS:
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


class Authorship:
    """Checks each event's clock and signature, and whether another event has its id."""

    def __init__(self, policy: Policy | None) -> None:
        self._policy = policy
        self.unsigned = 0

    def see(self, found: SealedEvent) -> Iterator[Finding]:
        event, record = found.event, found.sealed.record
        received_ns = record.time_ms * NS_PER_MS
        if skew := skew_of(event["timestamp"], record.time_ms, event["captured"]):
            times = f"is dated {format_ns(event['timestamp'])}, and reached Kafka at {format_ns(received_ns)}"
            yield finding_at(found, skew, f"{_subject(found)} {times}.")
        if found.id_conflict:
            yield finding_at(found, "id-conflict", f"{_subject(found)} shares its id with another event.")
        if found.content_fault:
            yield finding_at(
                found, "undecodable", f"{_subject(found)} shows no content: {found.content_fault}."
            )
        if self._policy is None:
            return
        hashes = content_headers(record.headers) if found.manifest.erasable else ()
        match judge_signature(
            self._policy, event["agent_id"], record.value or b"", record.headers, received_ns, hashes
        ):
            case SignatureVerdict.BAD:
                yield finding_at(
                    found, "signature-bad", f"{_subject(found)} is not signed by that agent's key."
                )
            case SignatureVerdict.MISSING:
                yield finding_at(
                    found, "signature-missing", f"{_subject(found)} lacks the signature it must have."
                )
            case SignatureVerdict.UNSIGNED:
                self.unsigned += 1

    def finish(self) -> Iterable[Finding]:
        return ()


def _subject(found: SealedEvent) -> str:
    return f"Event {shortened(found.event['event_id'])} of {shortened(found.event['agent_id'])}"
