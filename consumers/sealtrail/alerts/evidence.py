"""Follows an alert's pointers to its records, and finds the same agent's calls around them."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec

from sealtrail.alerts.sources import ALL_OFFSETS, Found, Sources
from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_MS, Span, from_ms, from_ns, parse_ns
from sealtrail.errors import FormatError
from sealtrail.events.codec import schema_for
from sealtrail.events.content import join
from sealtrail.events.held_calls import awaits_approval
from sealtrail.kafka.client import partition_of
from sealtrail.ocsf import Alert, bounded
from sealtrail.ocsf.alert import MAX_NAME_CHARS
from sealtrail.policy.model import Policy
from sealtrail.reader.events import event_row

# How far from the evidence to look for the calls around it.
AROUND_RECORDS = 20_000
AROUND_MS = 3_600_000
MAX_RATE_CALLS = 50
MAX_POINTERS = 40
_CALLS = ("tool_call", "credential_access")

Row = dict[str, Any]


class _Pointer(msgspec.Struct):
    topic: str = ""
    partition: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None
    offset: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None = None
    event_id: str | None = None
    time: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None = None  # the record's, in ms
    since: str | None = None
    until: str | None = None
    silent_since: str | None = None


@dataclass
class Evidence:
    """Rows as `cat` prints them, plus `sealed`, `evidence` and, on an intent, its `outcome`."""

    title: str
    rows: list[Row] = field(default_factory=list)
    note: str = ""


def gather_evidence(alert: Alert, sources: Sources, context: int, policy: Policy | None) -> list[Evidence]:
    """Adds `context` calls on each side of the evidence. The policy says which agents belong to a role."""
    pointers = [evidence.data for evidence in alert.evidences[:MAX_POINTERS]] or [alert.unmapped]
    titles = {1: ["Evidence"], 2: ["First", "Latest"]}.get(len(pointers))
    if titles is None:  # a correlation's events, whose surroundings would mostly repeat one another
        titles, context = [f"Event {n} of {len(pointers)}" for n in range(1, len(pointers) + 1)], 0
    gathered = []
    for data, title in zip(pointers, titles, strict=True):
        time_ms = alert.last_ms if title == "Latest" else alert.first_ms
        # Whoever can write alerts chooses their pointers, so one that makes no sense is skipped.
        with suppress(msgspec.ValidationError, FormatError):
            pointer = msgspec.convert(data, _Pointer)
            if pointer.topic not in sources.topics:
                continue
            if pointer.partition is not None and pointer.offset is not None:
                time_ms = pointer.time or time_ms
                if pointer.silent_since:
                    title, time_ms = "Last heard", parse_ns(pointer.silent_since) // NS_PER_MS
                place = (Partition(pointer.topic, pointer.partition), pointer.offset)
                gathered.append(_around_record(title, sources, place, pointer.event_id, time_ms, context))
            elif pointer.since and pointer.until:
                span = Span(from_ns(parse_ns(pointer.since)), from_ns(parse_ns(pointer.until)))
                title = f"{title}: rejected calls from {pointer.since[:19]}Z to {pointer.until[:19]}Z"
                gathered.append(_in_window(title, alert, sources, span, context, policy))
    return gathered


def _around_record(
    title: str,
    sources: Sources,
    place: tuple[Partition, int],
    event_id: str | None,
    time_ms: int,
    context: int,
) -> Evidence:
    partition, offset = place
    evidence = Evidence(f"{title}: offset {offset} of {partition.topic}, partition {partition.number}")
    span = Span(*(from_ms(time_ms + step) for step in (-AROUND_MS, AROUND_MS)))
    alone = [_row(found) for found in sources.records(partition, span, range(offset, offset + 1), b"")]
    if not alone:
        evidence.note = "Neither the verified archive nor Kafka gave this record."
    elif event_id is not None and bounded(alone[0].get("event_id", "")) != event_id:
        evidence.note = "Another record is at that offset now: the topic was cut back or made anew."
    elif (agent := alone[0].get("agent_id")) is None:
        evidence.rows = [{**alone[0], "evidence": True}]
    else:
        offsets = range(max(offset - AROUND_RECORDS, 0), offset + AROUND_RECORDS)
        rows = map(_row, sources.records(partition, span, offsets, agent.encode()))
        own = (row for row in rows if row.get("agent_id") == agent)
        evidence.rows = _with_context(own, lambda row: row["offset"] == offset, context, 2 * context + 1)
    return evidence


def _in_window(
    title: str, alert: Alert, sources: Sources, span: Span, context: int, policy: Policy | None
) -> Evidence:
    evidence, partitions = Evidence(title), sources.partitions()
    agents, roles, containing = alert.named("agent"), alert.named("role"), b""
    homes: list[Partition] = []
    if alert.unmapped.get("scope") == "agent" and agents and partitions:
        counts = Counter(partition.topic for partition in partitions)
        homes = [Partition(topic, partition_of(agents[0], count)) for topic, count in counts.items()]
        partitions.sort(key=lambda partition: partition not in homes)
        containing = agents[0][: MAX_NAME_CHARS // 2].encode()  # a longer name may have been cut
    elif not agents:
        context = 0
        if policy is None or policy.sha256 != alert.unmapped.get("policy_sha256"):
            evidence.note = "policy.file is not the version that alerted, so these may be of any role."
            policy = None

    def concerns(agent: str) -> bool:
        if agents:
            return bounded(agent) in agents
        return policy is None or ((role := policy.role_of(agent)) is not None and role.name in roles)

    for searched, partition in enumerate(partitions, 1):
        rows = map(_row, sources.records(partition, span, ALL_OFFSETS, containing))
        own = (row for row in rows if "agent_id" in row and concerns(row["agent_id"]))
        room = MAX_RATE_CALLS - len(evidence.rows)
        evidence.rows += _with_context(own, _is_rejection, context, room)
        if len(evidence.rows) >= MAX_RATE_CALLS:
            evidence.note = f"Only {MAX_RATE_CALLS} calls are shown. {evidence.note}".strip()
            break
        if containing and evidence.rows and searched >= len(homes):  # it has one partition a topic
            break
    if not evidence.rows:
        evidence.note = "Neither the verified archive nor Kafka gave these calls."
    evidence.rows.sort(key=lambda row: row["broker_time"])
    return evidence


def _with_context(
    rows: Iterable[Row], is_evidence: Callable[[Row], bool], context: int, limit: int
) -> list[Row]:
    shown: list[Row] = []
    before: deque[Row] = deque(maxlen=context)
    after = 0
    for row in _calls(rows, is_evidence, lambda: (*shown, *before)):
        if row["evidence"]:
            shown.extend((*before, row))
            before.clear()
            after = context
        elif after:
            shown.append(row)
            after -= 1
        else:
            before.append(row)
        # Reading on is of use only while an outcome may follow.
        if len(shown) > limit or (len(shown) == limit and not any(map(_awaits_outcome, shown))):
            break
    return shown[:limit]


def _calls(
    rows: Iterable[Row], is_evidence: Callable[[Row], bool], kept: Callable[[], Iterable[Row]]
) -> Iterator[Row]:
    """An outcome goes into its intent's row, if that is still kept."""
    for row in rows:
        row["evidence"] = is_evidence(row)
        if intent_id := row.get("intent_id"):
            intent = next((call for call in kept() if call.get("event_id") == intent_id), None)
            if intent is not None and _awaits_outcome(intent):
                intent["outcome"] = row
                if not row["evidence"]:
                    continue
        if row["evidence"] or row["kind"] in _CALLS:
            yield row


def _is_rejection(row: Row) -> bool:
    return row.get("execution_status") == "rejected" and not awaits_approval(row)


def _awaits_outcome(row: Row) -> bool:
    return row.get("execution_status") == "started" and "outcome" not in row


def _row(found: Found) -> Row:
    try:
        schema = schema_for(found.value, found.schemas)
        event, state = schema.read(found.value), found.content_state
    except FormatError as error:
        return {"kind": "undecodable", "cause": str(error), "size_bytes": len(found.value), **found.place}
    try:
        event = join(event, found.content)
    except FormatError:
        state = "unreadable"
    return event_row(event, schema) | found.place | ({} if state == "present" else {"content": state})
