"""What the agents' newest events say about them: who obeys orders, under which policy, and for whom."""

from dataclasses import dataclass, field

import msgspec

from sealtrail.base.partition import Partition
from sealtrail.base.times import now_ms
from sealtrail.errors import FormatError
from sealtrail.events.codec import decode
from sealtrail.events.schema import Event
from sealtrail.events.signing import Headers
from sealtrail.kafka import KafkaClient
from sealtrail.kafka.recent import read_newest
from sealtrail.orders.book import Work
from sealtrail.orders.follows import REPEAT_SECONDS, Follows, parse_follows

ACTIVE_SECONDS = 3600
MAX_RECORDS = 100_000
_SLACK_MS = (REPEAT_SECONDS + 5) * 1000  # a call's header may be on an earlier call, by this much


class ActiveAgent(msgspec.Struct, frozen=True):
    """One way in which an agent runs. All of this is the agent's own claim."""

    agent_id: str
    # A state from `orders.follows`, or "imported", or "silent" if its calls say nothing, or "unknown".
    orders: str
    guard: str | None  # "off", "file" or "published"; None if it does not say
    policy_sha256: str | None


@dataclass
class Sender:
    """One stream of an agent's calls, or all those of its calls that have no stream."""

    agent_id: str
    last_ms: int = 0
    follows: Follows | None = None
    is_imported: bool = False
    is_closed: bool = False
    was_seen_long_enough: bool = False  # for a header to have come by, if it sends any
    works: set[Work] = field(default_factory=set)  # its own, and those that they were handed from

    def described(self) -> ActiveAgent:
        if self.follows:
            return ActiveAgent(self.agent_id, self.follows.orders, self.follows.guard, self.follows.policy)
        state = "imported" if self.is_imported else "silent" if self.was_seen_long_enough else "unknown"
        return ActiveAgent(self.agent_id, state, None, None)


class Fleet:
    """Reads the last hour's events as it is made. Make it within `wrap_errors`."""

    def __init__(self, client: KafkaClient) -> None:
        self.handed_from: dict[Work, Work] = {}
        self.is_cut = False  # whether there were too many events to read the whole hour
        self.unreadable = 0
        self._senders: dict[tuple[str, str], Sender] = {}
        since_ms = now_ms() - ACTIVE_SECONDS * 1000
        read_from: dict[Partition, int] = {}
        for partition, records, is_cut in read_newest(
            client, client.topics.all_events, since_ms, MAX_RECORDS
        ):
            self.is_cut |= is_cut
            first_ms = read_from.setdefault(partition, records.times_ms[0] if is_cut else since_ms)
            for value, headers, time_ms in zip(
                records.values, records.headers, records.times_ms, strict=True
            ):
                try:
                    self._add(decode(value or b""), headers, time_ms, first_ms)
                except FormatError:
                    self.unreadable += 1

    def senders(self) -> list[Sender]:
        """A stream that has ended counts only if it is its agent's last, since that agent may run again."""
        senders = sorted(self._senders.values(), key=lambda sender: sender.last_ms)
        last = {sender.agent_id: sender for sender in senders}
        return [sender for sender in senders if not sender.is_closed or last[sender.agent_id] is sender]

    def _add(self, event: Event, headers: Headers, time_ms: int, first_ms: int) -> None:
        agent_id, stream_id = event["agent_id"], event["stream_id"]
        work = (agent_id, event["session_id"])
        parent = (event.get("parent_agent_id", ""), event.get("parent_session_id", ""))
        if any(parent) and all(work):
            self.handed_from[work] = parent
        if event["kind"] == "stream_close" and (closed := self._senders.get((agent_id, stream_id))):
            closed.is_closed = True
        if event["kind"] != "tool_call" or event["intent_id"]:
            return
        follows = parse_follows(headers)
        if follows and follows.orders == "starting" and not stream_id:
            return  # the hook after a tool, which reads no orders
        # Each of a hook's calls has the header, so one without it comes from another sender.
        stream_id = stream_id or ("hook" if follows else event["captured"])
        sender = self._senders.setdefault((agent_id, stream_id), Sender(agent_id))
        sender.last_ms, sender.follows = time_ms, follows or sender.follows
        sender.is_imported = event["captured"] == "imported"
        sender.was_seen_long_enough = time_ms - first_ms > _SLACK_MS
        sender.works.update((work, parent) if any(parent) else (work,))
