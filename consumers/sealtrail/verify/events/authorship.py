"""Checks of one event at a time: its clock, its signature, and whether its id is its own."""

from collections.abc import Iterable, Iterator

from sealtrail.base.times import NS_PER_MS, format_ns
from sealtrail.events.continuity import skew_of
from sealtrail.policy.model import Policy
from sealtrail.policy.signers import SignatureVerdict, judge_signature
from sealtrail.reader.events import SealedEvent
from sealtrail.reader.findings import Finding
from sealtrail.verify.events.check import at, named


class Authorship:
    def __init__(self, policy: Policy | None) -> None:
        self._policy = policy
        self.unsigned = 0

    def see(self, found: SealedEvent) -> Iterator[Finding]:
        event, record = found.event, found.sealed.record
        received_ns = record.time_ms * NS_PER_MS
        if skew := skew_of(event["timestamp"], record.time_ms, event["captured"]):
            times = f"is dated {format_ns(event['timestamp'])}, and reached Kafka at {format_ns(received_ns)}"
            yield at(found, skew, f"{_subject(found)} {times}.")
        if found.id_conflict:
            yield at(found, "id-conflict", f"{_subject(found)} shares its id with another event.")
        if self._policy is None:
            return
        match judge_signature(
            self._policy, event["agent_id"], record.value or b"", record.headers, received_ns
        ):
            case SignatureVerdict.BAD:
                yield at(found, "signature-bad", f"{_subject(found)} is not signed by that agent's key.")
            case SignatureVerdict.MISSING:
                yield at(found, "signature-missing", f"{_subject(found)} lacks the signature it must have.")
            case SignatureVerdict.UNSIGNED:
                self.unsigned += 1

    def finish(self) -> Iterable[Finding]:
        return ()


def _subject(found: SealedEvent) -> str:
    return f"Event {named(found.event['event_id'])} of {named(found.event['agent_id'])}"
