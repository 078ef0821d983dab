"""What a rule gives to whoever runs it, be that the live detector, a replay or a test."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import msgspec

from sealtrail.events.content import joined
from sealtrail.events.schema import Event
from sealtrail.events.signing import Headers
from sealtrail.ocsf import Alert
from sealtrail.policy.model import Policy

# A broker's clock that goes back by less than this is waited out: late records join the open bucket.
STEP_BACK_MS = 30_000

T = TypeVar("T")
Saved = Mapping[str, bytes]  # a processor's stored state: named entries, each in msgpack
# Offset, broker time, value, headers, and the value in the framing in which it was sent and signed.
Record = tuple[int, int, bytes, Headers, bytes]


class Source(NamedTuple):
    """The partition that a processor reads, of either events topic."""

    topic: str
    partition: int = 0
    partition_count: int = 1
    is_home_of: Callable[[str], bool] = lambda _: True  # whether recorders send this agent's events here
    erasable: bool = False  # whether it is of the erasable topic, whose values are only envelopes
    erasable_partition_count: int = 0  # `partition_count` is always that of the first events topic

    @property
    def partition_index(self) -> int:
        """Tells apart the partitions of both topics. Those of the erasable one count down from -1."""
        return ~self.partition if self.erasable else self.partition

    def whole(self, decoded: Event, headers: Headers) -> Event:
        """The event with its content. A rule that reads a content field must call this first."""
        return joined(decoded, headers) if self.erasable else decoded


def entry_of(saved: Saved, name: str, default: T) -> T:
    return msgspec.msgpack.decode(saved[name], type=type(default)) if name in saved else default


def entries_under(saved: Saved, prefix: str, form: type[T]) -> list[T]:
    values = (value for name, value in saved.items() if name.startswith(prefix))
    return [msgspec.msgpack.decode(value, type=form) for value in values]


class SessionStop(NamedTuple):
    """A rule asks to stop the session on which it has fired."""

    rule: str
    alert_uid: str
    agent_id: str
    session_id: str
    time_ms: int


@dataclass
class Output:
    """What a processor has produced since it was last drained. Store all of it or none."""

    alerts: list[Alert] = field(default_factory=list)
    tallies: list[bytes] = field(default_factory=list)
    # Changed entries of the state, as msgpack will encode them. None removes one.
    state: dict[str, object | None] = field(default_factory=dict)
    stops: list[SessionStop] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.alerts or self.tallies or self.state)


class Processor:
    """Reads one partition in order. It is built from the state that its earlier outputs saved."""

    def __init__(self) -> None:
        self.output = Output()

    def feed(self, records: Sequence[Record]) -> None:
        """Take the next records. Where a batch ends changes no alert."""
        raise NotImplementedError

    def partner(self, source: Source, time_ms: int) -> "Processor | None":
        """Lets one processor read a partition of the erasable topic too, which is there at this broker time.

        The partner is fed that partition in step with this one's. With None it gets a processor of its own.
        """
        return None

    def idle_until(self, time_ms: int) -> None:
        """Learn that the partition has no further record before this broker time."""

    def report_counts(self) -> None:
        """Publish the counts of open episodes, where they have grown."""

    def close_quiet(self, time_ms: int) -> None:
        """Close the episodes that have been quiet long enough by this time. A replay ends with this."""

    def use_policy(self, policy: Policy) -> None:
        """Judge further records by another policy. Only a rule that can be replayed needs this."""
        raise NotImplementedError

    def drain(self) -> Output:
        drained = Output(self.output.alerts, self.output.tallies, self.output.state, self.output.stops)
        self.output.alerts, self.output.tallies, self.output.state, self.output.stops = [], [], {}, []
        return drained


class Aggregator(Processor):
    """Is fed the tallies of all a rule's other processors."""

    @property
    def first_unjudged_bucket(self) -> int:
        """Where a new version of the policy takes over, if it judges by one."""
        return 0

    @property
    def is_waiting(self) -> bool:
        """Whether it holds tallies that it can judge once all partitions have come a little further."""
        return False

    def rewind(self) -> int | None:
        """The offset from which the tallies must now be fed again, if any."""
        raise NotImplementedError

    def forget_offsets(self) -> None:
        """Learn that the tallies' topic was made anew or cut."""
        raise NotImplementedError


class ClockRegression:
    """Notices that the broker's clock was set back.

    Records' times and idle times are followed apart, since two brokers with different clocks may stamp them.
    """

    def __init__(self, time_ms: int) -> None:
        self._latest_ms = [time_ms, time_ms]

    def went_back(self, time_ms: int, *, idle: bool) -> bool:
        latest_ms = self._latest_ms[idle]
        if time_ms > latest_ms:
            self._latest_ms[idle] = time_ms
        elif time_ms < latest_ms - STEP_BACK_MS:
            self._latest_ms = [time_ms, time_ms]
            return True
        return False
