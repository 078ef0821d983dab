"""An excision: the locked statement that the content of some records was removed on purpose.

The file is `BODY,"signatures":[...]}` and a newline, and its key is `excisions/SHA256.json`. It names records
by their place only, so it says nothing about what they held.

Anybody can type such a file into a downloaded copy. What makes it count is its act: an event on the control
topic that holds the file's hash, and that is sealed like any other. See `standing`.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from sealtrail.base.files import format_version
from sealtrail.base.partition import Partition
from sealtrail.chain.checkpoint import Count, Name
from sealtrail.chain.manifest import StrictStruct, Time, is_storable
from sealtrail.errors import FormatError

FORMAT = 1
EXCISIONS = "excisions/"
ACTION = "excised"
MAX_EXCISION_BYTES = 4 << 20
MAX_TEXT_CHARS = 4000
# A writer starts another excision past either of these, which keeps a file below its limit.
MAX_RUNS = 50_000
MAX_TARGETS = 4000
MAX_CLOCK_SKEW = timedelta(hours=1)  # between `at` and the broker time of the act
MAX_UNSEALED = timedelta(days=2)  # twice the longest period that a sealer can be set to
_KEY = re.compile(rf"{EXCISIONS}([0-9a-f]{{64}})\.json")
_RUN = re.compile(r"(0|[1-9][0-9]{0,18})(?:-([1-9][0-9]{0,18}))?")
_SEPARATOR = b',"signatures":'

Text = Annotated[str, Meta(max_length=MAX_TEXT_CHARS)]
Standing = Literal["sealed", "pending", "overdue", "forged"]


class Offsets:
    """A set of offsets, held as runs and written like `3,7-9`."""

    def __init__(self, runs: Iterable[tuple[int, int]] = ()) -> None:
        """Each run is a first and a last offset. Runs may overlap, and come in any order."""
        self.runs: list[tuple[int, int]] = []
        for first, last in sorted(runs):
            if self.runs and first <= self.runs[-1][1] + 1:
                self.runs[-1] = (self.runs[-1][0], max(last, self.runs[-1][1]))
            else:
                self.runs.append((first, last))

    @classmethod
    def of(cls, offsets: Iterable[int]) -> "Offsets":
        return cls((offset, offset) for offset in offsets)

    @classmethod
    def parse(cls, text: str) -> "Offsets":
        matches = [_RUN.fullmatch(run) for run in text.split(",")]
        offsets = cls((int(run[1]), int(run[2] or run[1])) for run in matches if run)
        if not text or str(offsets) != text or any(first > last for first, last in offsets.runs):
            raise FormatError("its offsets are not rising runs, like 3,7-9")
        return offsets

    def __str__(self) -> str:
        return ",".join(f"{first}" if first == last else f"{first}-{last}" for first, last in self.runs)

    def __contains__(self, offset: int) -> bool:
        index = bisect_right(self.runs, offset, key=lambda run: run[0])
        return index > 0 and offset <= self.runs[index - 1][1]

    def overlaps(self, offsets: range) -> bool:
        index = bisect_right(self.runs, offsets.stop - 1, key=lambda run: run[0])
        return bool(offsets) and index > 0 and offsets.start <= self.runs[index - 1][1]

    def __bool__(self) -> bool:
        return bool(self.runs)

    def __or__(self, other: "Offsets") -> "Offsets":
        return Offsets([*self.runs, *other.runs])

    @property
    def count(self) -> int:
        return sum(last - first + 1 for first, last in self.runs)


class Target(StrictStruct, frozen=True):
    """Some of the records of one manifest."""

    topic: Name
    partition: Annotated[int, Meta(ge=0, lt=100_000)]
    sequence: Count
    offsets: str  # as `Offsets` writes them

    @property
    def place(self) -> tuple[Partition, int]:
        return Partition(self.topic, self.partition), self.sequence


class Excision(StrictStruct, frozen=True):
    format: int
    act_id: Annotated[str, Meta(min_length=1, max_length=200)]  # the act's `event_id` on the control topic
    by: Text
    reason: Text
    at: Time
    scheduled: bool
    targets: Annotated[tuple[Target, ...], Meta(min_length=1)]
    # Officers' signatures over BODY. They must stay last.
    signatures: Annotated[tuple[Text, ...], Meta(max_length=100)] = ()


@dataclass(frozen=True)
class ExcisionFile:
    excision: Excision
    data: bytes
    sha256: str
    record_count: int

    @property
    def key(self) -> str:
        return f"{EXCISIONS}{self.sha256}.json"

    @property
    def body(self) -> bytes:
        """What an officer signs."""
        return self.data.rpartition(_SEPARATOR)[0]

    @property
    def act_details(self) -> dict[str, object]:
        return {"excision": self.sha256, "records": self.record_count, "scheduled": self.excision.scheduled}

    def is_recorded_by(self, event: Mapping[str, Any]) -> bool:
        """Whether an event of the control topic is this excision's act. `details` may be parsed or text."""
        if (event.get("event_id"), event.get("action")) != (self.excision.act_id, ACTION):
            return False
        details = event.get("details")
        if isinstance(details, str):
            try:
                details = msgspec.json.decode(details)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                return False
        return isinstance(details, dict) and details.get("excision") == self.sha256


class NewerExcisionError(FormatError):
    pass


def format_excision(excision: Excision) -> ExcisionFile:
    return parse_excision(msgspec.json.encode(excision) + b"\n")


def parse_excision(data: bytes) -> ExcisionFile:
    if len(data) > MAX_EXCISION_BYTES:
        raise FormatError("it is too large to be an excision")
    try:
        version = format_version(data)
        if isinstance(version, int) and version > FORMAT:
            raise NewerExcisionError("it is in a format that this release does not know")
        excision = msgspec.json.decode(data, type=Excision)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise FormatError("it is not an excision") from None
    if excision.format != FORMAT or msgspec.json.encode(excision) + b"\n" != data:
        raise FormatError("it is not an excision as sealtrail writes one")
    if not is_storable(excision.at):
        raise FormatError("its time is not in UTC, or is far out of range")
    count = sum(Offsets.parse(target.offsets).count for target in excision.targets)
    return ExcisionFile(excision, data, sha256(data).hexdigest(), count)


def parse_excision_key(key: str) -> str | None:
    """The hash that a key states, or None if it is no excision's key."""
    match = _KEY.fullmatch(key)
    return match[1] if match else None


def split_targets(records: Mapping[tuple[Partition, int], Offsets]) -> Iterator[tuple[Target, ...]]:
    """Groups records, given by their manifests' partition and sequence, into one excision's worth each."""
    group: list[Target] = []
    room = MAX_RUNS
    for (partition, sequence), offsets in sorted(records.items(), key=lambda item: item[0]):
        runs = offsets.runs
        while runs:
            taken, runs = runs[:room], runs[room:]
            group.append(Target(partition.topic, partition.number, sequence, str(Offsets(taken))))
            room -= len(taken)
            if not room or len(group) == MAX_TARGETS:
                yield tuple(group)
                group, room = [], MAX_RUNS
    if group:
        yield tuple(group)


def standing(
    excision: Excision, *, act_is_sealed: bool, control_covered_until: datetime | None, now: datetime
) -> Standing:
    """How far an excision can be believed. `now` is the auditor's clock.

    The act is recorded first but sealed later, so a new excision is `pending`. It is `forged` once the
    control topic is sealed past its time without the act, and `overdue` if sealing has stopped short.
    """
    if act_is_sealed:
        return "sealed"
    if excision.at - MAX_CLOCK_SKEW > now:
        return "forged"
    if control_covered_until and control_covered_until > excision.at + MAX_CLOCK_SKEW:
        return "forged"
    return "pending" if now - excision.at <= MAX_UNSEALED else "overdue"
