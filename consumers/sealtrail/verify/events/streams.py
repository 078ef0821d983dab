"""Finds the numbers that are missing from streams: events that vanished before any sealer read them."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby

from sealtrail.base.partition import Partition
from sealtrail.events.continuity import add_number
from sealtrail.reader.events import SealedEvent
from sealtrail.reader.findings import Finding
from sealtrail.verify.events.check import shortened

FLUSH_EVENTS = 10_000


class Streams:
    """Compares the runs of numbers only at the end, as adding partitions can move a stream to another."""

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
