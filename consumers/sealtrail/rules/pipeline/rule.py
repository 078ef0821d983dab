"""Looks at each record of one partition."""

from collections.abc import Sequence
from functools import lru_cache

from sealtrail.base.times import NS_PER_MS
from sealtrail.errors import FormatError
from sealtrail.events.codec import decode
from sealtrail.events.continuity import skew_of
from sealtrail.events.envelope import Envelope, read_envelopes
from sealtrail.events.peek import text_of
from sealtrail.events.schema import Event, known_schemas
from sealtrail.events.signing import Headers, signatures_in
from sealtrail.ocsf.alert import bounded
from sealtrail.policy.model import Policy
from sealtrail.policy.predicates import SignatureVerdict, judge_signature
from sealtrail.rules.pipeline.incidents import Evidence, Incidents, Sign
from sealtrail.rules.pipeline.silence import Silence, partition_of
from sealtrail.rules.pipeline.streams import Streams, stream_key
from sealtrail.rules.processor import Output, Processor, Record, Saved, entry_of

MAX_STREAMS = 200_000  # shared out among the partitions
MIN_PARTITION_STREAMS = 2000
_TELLING_KINDS = ("error", "stream_close")  # their own fields can be signs, so they are always decoded

_SIGNATURE_FAULTS = {
    SignatureVerdict.BAD: ("bad_signature", "has a signature that none of its keys made"),
    SignatureVerdict.MISSING: ("missing_signature", "has no signature, and the policy requires one"),
}
# Nothing sets a spooled event apart: any mark that a recorder could add, an agent that backdates could too.
_SKEWS = {
    "backdated": ("backdated_event", "before Kafka got it. It was backdated, or waited in a spool"),
    "future-dated": ("future_dated_event", "after Kafka got it"),
}


class PipelineRule(Processor):
    def __init__(self, policy: Policy, topic: str, partition: int, partitions: int, saved: Saved) -> None:
        super().__init__()
        self._policy = policy
        self._topic = topic
        self._partition = partition
        self._clock_ms = entry_of(saved, "clock", 0)
        self._incidents = Incidents(policy, partition, self.output, saved)
        expected = {
            agent_id: seconds
            for agent_id, seconds in policy.max_silence_seconds.items()
            if partition_of(agent_id, partitions) == partition
        }
        self._silence = Silence(expected, self._incidents, self.output, saved)
        capacity = max(MAX_STREAMS // partitions, MIN_PARTITION_STREAMS)
        self._streams = Streams(capacity, self._incidents, self.output, saved)
        self._skimmed_schemas = {
            prefix: schema for prefix, schema in known_schemas().items() if schema.kind not in _TELLING_KINDS
        }

    def feed(self, records: Sequence[Record]) -> None:
        last_ms = None
        skims = read_envelopes([record[2] for record in records], self._skimmed_schemas)
        for (offset, time_ms, value, headers, sent), skimmed in zip(records, skims, strict=True):
            if time_ms != last_ms:
                self._move_to(offset, last_ms := time_ms)
            if not (skimmed and self._take_routine(skimmed, offset, time_ms, headers)):
                self._examine(offset, time_ms, value, headers, sent)

    def idle_until(self, time_ms: int) -> None:
        self._silence.pass_time(time_ms)
        self._streams.pass_time(time_ms)
        self._incidents.close_quiet(time_ms)

    def report_counts(self) -> None:
        self._streams.judge_now(self._clock_ms)
        self._incidents.report_counts()

    def drain(self) -> Output:
        self._streams.save()
        return super().drain()

    def _move_to(self, offset: int, time_ms: int) -> None:
        if offset and not self._clock_ms:  # the log's start has expired
            self._streams.missed_records_before(time_ms)
        if time_ms > self._clock_ms:
            self.output.state["clock"] = self._clock_ms = time_ms
        self.idle_until(self._clock_ms)

    def _take_routine(self, skimmed: Envelope, offset: int, time_ms: int, headers: Headers) -> bool:
        """Take an event in which `_examine` would find nothing, and say whether this is one."""
        agent, stream, number, own_ns, captured = skimmed
        agent_id, key = _identify(agent, stream)
        if (headers and signatures_in(headers)) or skew_of(own_ns, time_ms, captured):
            return False
        if self._policy.signers and any(agent_id in signer.agents for signer in self._policy.signers):
            return False
        if self._silence.expects(agent_id):
            return False
        return key is None or self._streams.advance(key, number, own_ns, offset, self._clock_ms)

    def _examine(self, offset: int, time_ms: int, value: bytes, headers: Headers, sent: bytes) -> None:
        try:
            event = decode(value)
        except FormatError as error:
            message = f"Offset {offset} of {self._topic}, partition {self._partition}, is no event: {error}."
            self._incidents.add(
                Sign("undecodable_record", None, message, self._place(offset)), self._clock_ms
            )
            return
        agent_id = event["agent_id"]
        verdict = judge_signature(self._policy, agent_id, sent, headers, time_ms * NS_PER_MS)
        if fault := _SIGNATURE_FAULTS.get(verdict):
            self._report(fault[0], event, offset, f"is named by an event that {fault[1]}")
        elif self._silence.expects(agent_id) and event["captured"] != "imported":
            self._silence.hear(agent_id, self._pointer(event, offset), self._clock_ms)
        dropped = self._streams.see(event, offset, self._clock_ms, lambda: self._pointer(event, offset))
        if dropped is not None:
            self._judge_content(event, offset, time_ms, dropped)

    def _judge_content(self, event: Event, offset: int, time_ms: int, dropped: int) -> None:
        if skew := skew_of(event["timestamp"], time_ms, event["captured"]):
            kind, what = _SKEWS[skew]
            minutes = abs(event["timestamp"] // NS_PER_MS - time_ms) // 60_000
            self._report(kind, event, offset, f"wrote an event dated {minutes:,} minutes {what}")
        if dropped:
            what = f"lost events: its recorder says that it could not deliver {dropped:,}"
            self._report("declared_drops", event, offset, what, amount=dropped)
        elif event["kind"] == "error":
            name = bounded(event["error_type"])
            self._report("error_event", event, offset, f"recorded an error of the type {name}", name=name)

    def _report(
        self, kind: str, event: Event, offset: int, what: str, *, name: str = "", amount: int = 1
    ) -> None:
        message = f"Agent {bounded(event['agent_id'])} {what}."
        sign = Sign(kind, event["agent_id"], message, self._pointer(event, offset), name, amount)
        self._incidents.add(sign, self._clock_ms)

    def _place(self, offset: int) -> Evidence:
        return {"topic": self._topic, "partition": self._partition, "offset": offset}

    def _pointer(self, event: Event, offset: int) -> Evidence:
        names = {name: bounded(event[name]) for name in ("event_id", "session_id")}
        return {**self._place(offset), **names}


@lru_cache(1 << 15)
def _identify(agent: bytes, stream: bytes) -> tuple[str, bytes | None]:
    """A skimmed event's agent, and the key of its stream if it has one."""
    agent_id, stream_id = text_of(agent), text_of(stream)
    return agent_id, stream_key(agent_id, stream_id) if stream_id else None
