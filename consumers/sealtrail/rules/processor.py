"""What every part of a rule looks like to whoever drives it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from sealtrail.events.signing import Headers
from sealtrail.ocsf.alert import DetectionFinding

T = TypeVar("T")
Saved = Mapping[str, bytes]
# Offset, broker time, value, headers, and the value in the framing in which it was sent and signed.
Record = tuple[int, int, bytes, Headers, bytes]


def entry_of(saved: Saved, name: str, default: T) -> T:
    return msgspec.msgpack.decode(saved[name], type=type(default)) if name in saved else default


def entries_under(saved: Saved, prefix: str, form: type[T]) -> list[T]:
    values = (value for name, value in saved.items() if name.startswith(prefix))
    return [msgspec.msgpack.decode(value, type=form) for value in values]


@dataclass
class Output:
    """To be stored all together or not at all."""

    findings: list[DetectionFinding] = field(default_factory=list)
    tallies: list[bytes] = field(default_factory=list)
    # Changed entries of the state, as msgpack will encode them. None removes one.
    state: dict[str, object | None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.findings or self.tallies or self.state)


class Processor(ABC):
    """Reads one partition in order. Built from the entries that its earlier outputs saved."""

    def __init__(self) -> None:
        self.output = Output()

    @abstractmethod
    def feed(self, records: Sequence[Record]) -> None:
        """Take the next records. Where a batch ends changes no finding."""

    @abstractmethod
    def idle_until(self, time_ms: int) -> None:
        """Learn that the partition has no further record before this broker time."""

    @abstractmethod
    def report_counts(self) -> None:
        """Publish the counts of open episodes, where they have grown."""

    def drain(self) -> Output:
        drained = Output(self.output.findings, self.output.tallies, self.output.state)
        self.output.findings, self.output.tallies, self.output.state = [], [], {}
        return drained
