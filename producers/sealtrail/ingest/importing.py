"""Sends one file's lines, and accounts for each of them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sealtrail.errors import ConfigError, FormatError, SealtrailError, UnavailableError
from sealtrail.ingest.lines import Line, parse_line, read_lines
from sealtrail.ingest.ranges import LineRanges
from sealtrail.ingest.rows import to_event
from sealtrail.recorder.sink import Delivery
from sealtrail.recorder.writer import EventWriter

# These bound the memory, and how many lines an outage can leave in doubt.
MAX_LINES_IN_FLIGHT = 2000
MAX_BYTES_IN_FLIGHT = 16 << 20


@dataclass
class FileReport:
    path: Path
    unsent: LineRanges
    acknowledged: int = 0
    refused: int = 0
    in_doubt: LineRanges = field(default_factory=LineRanges)  # sent, never acknowledged, perhaps stored
    failure: SealtrailError | None = None


class _Sent(NamedTuple):
    number: int
    size_bytes: int
    delivery: Delivery


@dataclass
class Importer:
    writer: EventWriter
    on_refused: Callable[[Path, int, str], None]
    on_progress: Callable[[int], None]  # takes the bytes just read
    should_stop: Callable[[], bool]
    _in_flight: deque[_Sent] = field(default_factory=deque, init=False)
    _bytes_in_flight: int = field(default=0, init=False)

    def run(self, report: FileReport) -> None:
        """Send the report's unsent lines until the file ends or Kafka fails, and bring it up to date."""
        done = 0
        try:
            with report.path.open("rb") as file:
                for line in read_lines(file):
                    self._make_room(report)
                    if report.failure or self.should_stop():
                        break
                    if line.number in report.unsent:
                        self._send(line, report)
                    done = line.number
                    self.on_progress(line.size_bytes)
                else:
                    report.unsent = LineRanges()
        except UnavailableError as error:
            report.failure = error
        except OSError as error:
            report.failure = ConfigError(f"Cannot read {report.path}: {error.strerror}. Check the file.")
        report.unsent = report.unsent.after(done)
        self.writer.flush()
        while self._in_flight:
            self._settle_oldest(report, wait_seconds=0)

    def _send(self, line: Line, report: FileReport) -> None:
        try:
            if (row := parse_line(line)) is None:
                return
            self._in_flight.append(_Sent(line.number, line.size_bytes, self.writer.write(to_event(row))))
            self._bytes_in_flight += line.size_bytes
        except FormatError as error:
            report.refused += 1
            self.on_refused(report.path, line.number, str(error))

    def _make_room(self, report: FileReport) -> None:
        while self._in_flight and not report.failure:
            full = len(self._in_flight) >= MAX_LINES_IN_FLIGHT or self._bytes_in_flight >= MAX_BYTES_IN_FLIGHT
            if not full and not self._in_flight[0].delivery.done():
                return
            self._settle_oldest(report, self.writer.timeout_seconds)

    def _settle_oldest(self, report: FileReport, wait_seconds: float) -> None:
        sent = self._in_flight.popleft()
        self._bytes_in_flight -= sent.size_bytes
        try:
            sent.delivery.result(wait_seconds)
        except (UnavailableError, TimeoutError) as error:
            report.in_doubt.add(sent.number, sent.number)
            failure = error if isinstance(error, UnavailableError) else self.writer.timed_out()
            report.failure = report.failure or failure
        else:
            report.acknowledged += 1
