"""Checks that each call which the auditor's policy marks carries a valid approval, used only once."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec

from sealtrail.base.times import from_ms
from sealtrail.events.schema import Event
from sealtrail.policy.approvals import may_mark
from sealtrail.policy.decisions import ATTRIBUTE, Decision
from sealtrail.policy.model import Policy
from sealtrail.policy.recorded_calls import Judgement, judge_call, recorded_marking
from sealtrail.reader import Finding, SealedEvent
from sealtrail.reader.duplicates import Deduplicator
from sealtrail.verify.events.check import finding_at, shortened
from sealtrail.verify.events.earlier import Earlier

_INTENT_OF_ANOTHER = "the intent that it names is another call's, or has an outcome already"
_NO_INTENT = "it names no intent of that agent and tool"


# An outcome may leave out the session and the arguments, but may not give others than its intent's.
# An intent whose content is gone has the arguments x'', which fit any.
_END = """
    UPDATE begun SET ended = 1 WHERE rowid = (
        SELECT rowid FROM begun WHERE agent = ?1 AND id = ?2 AND tool = ?3 AND NOT ended
        AND (?4 = '' OR session IN ('', ?4)) AND (?5 IS NULL OR arguments IN (?5, x'')) LIMIT 1
    )
"""


class Outcome(NamedTuple):
    agent_id: str
    intent_id: str
    tool_name: str
    session_id: str
    arguments_hash: bytes | None


class Unpaired(NamedTuple):
    outcome: Outcome
    rule: str | None  # the rule that marks the outcome itself
    time_ms: int
    finding: Finding | None  # None if nothing ran, or if it lies outside the range


class Pairing:
    """Pairs each outcome with its intent. Either may come first, as partitions are read one by one."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        scratch.execute("CREATE TABLE begun (agent, id, tool, session, arguments, rule, ended)")
        scratch.execute("CREATE INDEX begun_by_id ON begun (agent, id, tool, ended)")
        scratch.execute("CREATE TABLE unpaired (agent, id, is_marked, time_ms, entry)")
        scratch.execute("CREATE INDEX unpaired_by_id ON unpaired (agent, id)")
        self._scratch = scratch

    def begin(self, intent: Event, rule: str | None, *, has_content: bool) -> None:
        row = outcome_of(intent)._replace(intent_id=intent["event_id"])
        if not has_content and row.arguments_hash is None:
            row = row._replace(arguments_hash=b"")
        self._scratch.execute("INSERT INTO begun VALUES (?, ?, ?, ?, ?, ?, 0)", (*row, rule))

    def end(self, outcome: Outcome) -> bool:
        """False if no intent fits it, or if another outcome has ended that intent."""
        return self._scratch.execute(_END, outcome).rowcount == 1

    def set_aside(self, unpaired: Unpaired) -> None:
        is_marked = bool(unpaired.rule and unpaired.finding)
        row = (*unpaired.outcome[:2], is_marked, unpaired.time_ms, msgspec.msgpack.encode(unpaired))
        self._scratch.execute("INSERT INTO unpaired VALUES (?, ?, ?, ?, ?)", row)

    def try_again(self) -> None:
        """Pairs the outcomes that were set aside. Where several name one intent, the earliest gets it."""
        rows = self._scratch.execute("SELECT rowid, entry FROM unpaired ORDER BY time_ms, rowid")
        for row_id, entry in rows:  # SQLite has sorted them all by now, so deleting disturbs nothing
            if self.end(msgspec.msgpack.decode(entry, type=Unpaired).outcome):
                self._scratch.execute("DELETE FROM unpaired WHERE rowid = ?", (row_id,))

    def lacks_intents(self) -> bool:
        """Whether a marked outcome names an intent that has not been seen at all."""
        seen = "SELECT 1 FROM begun WHERE begun.agent = unpaired.agent AND begun.id = unpaired.id"
        return self._has(f"SELECT 1 FROM unpaired WHERE is_marked AND NOT EXISTS ({seen})")

    def is_named(self, agent_id: str, intent_id: str) -> bool:
        return self._has("SELECT 1 FROM unpaired WHERE agent = ? AND id = ?", agent_id, intent_id)

    def unpaired(self) -> Iterator[tuple[Unpaired, bool, str | None]]:
        """Each with whether its agent has an intent of that id, and the rule that marks that intent."""
        query = "SELECT count(*), max(rule) FROM begun WHERE agent = ? AND id = ?"
        for agent, intent, entry in self._scratch.execute("SELECT agent, id, entry FROM unpaired"):
            intents, rule = self._scratch.execute(query, (agent, intent)).fetchone()
            yield msgspec.msgpack.decode(entry, type=Unpaired), bool(intents), rule

    def _has(self, query: str, *values: str) -> bool:
        return self._scratch.execute(query, values).fetchone() is not None


def outcome_of(event: Event) -> Outcome:
    names = (event[name] for name in ("agent_id", "intent_id", "tool_name", "session_id"))
    return Outcome._make((*names, _hash(event["arguments"])))


def _hash(arguments: str) -> bytes | None:
    if arguments in ("", "null", "{}"):
        return None
    try:
        arguments = json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        arguments = f"!{arguments}"
    return hashlib.sha256(arguments.encode()).digest()


class Approvals:
    """A call's approval is in its intent. So each outcome needs an intent of its own to count as approved."""

    def __init__(
        self, scratch: sqlite3.Connection, policy: Policy | None, earlier: Earlier, duplicates: Deduplicator
    ) -> None:
        scratch.execute("CREATE TABLE approvals (fingerprint PRIMARY KEY, call) WITHOUT ROWID")
        self._scratch = scratch
        self._policy = policy
        self._earlier = earlier
        self._duplicates = duplicates
        self._pairing = Pairing(scratch)
        self.unjudged = 0  # calls with an approval that no rule of the policy asks for
        self.without_intent = 0  # outcomes that may need an approval, and whose intent cannot be read
        self.without_arguments = 0  # approved calls whose content is gone
        self.in_doubt = 0  # calls whose hidden arguments may have needed an approval that they lack

    def see(self, found: SealedEvent) -> Iterator[Finding]:
        event = found.event
        if event["kind"] != "tool_call" or found.resent:
            return
        if is_outcome(event):
            if self._may_be_marked(event) and not self._pairing.end(outcome := outcome_of(event)):
                self._pairing.set_aside(self._unpaired(found, outcome))
        elif event["execution_status"] != "rejected":
            yield from self._judge(found)

    def finish(self) -> Iterator[Finding]:
        self._pairing.try_again()
        for stretch in self._earlier.stretches():
            if not self._pairing.lacks_intents():
                break
            for found in stretch:
                yield from self._see_earlier(found)
            self._pairing.try_again()
        for (_, own_rule, time_ms, finding), has_intent, intents_rule in self._pairing.unpaired():
            if finding is None:
                continue
            ended = from_ms(time_ms)
            if not has_intent and (not own_rule or self._earlier.may_hide_intent_of(ended)):
                self.without_intent += 1
            elif rule := own_rule or intents_rule:
                lacks = f"has no approval, which [approvals.{rule}] asks for"
                why = _INTENT_OF_ANOTHER if has_intent else _NO_INTENT
                yield replace(finding, message=f"{finding.message} {lacks}: {why}.")

    def _judge(self, found: SealedEvent) -> Iterator[Finding]:
        # Content that the agent garbled is not gone, so garbling it spares a call no check.
        event, has_content = found.event, found.sealed.state == "present"
        judged = judge_call(self._policy, event, has_content=has_content) if self._policy else Judgement()
        if event["execution_status"] == "started" and self._may_be_marked(event):
            self._pairing.begin(event, judged.rule.name if judged.rule else None, has_content=has_content)
        self.in_doubt += judged.in_doubt
        if judged.kind:
            yield finding_at(found, judged.kind, f"{_subject(event)} {judged.problem}.")
        elif judged.decision is None:
            self.unjudged += f'"{ATTRIBUTE}"' in event["attributes"]
        elif self._is_reused(judged.decision, event):
            problem = f"has the approval {shortened(judged.decision.approval_id)}, as another call does"
            yield finding_at(found, "approval-reused", f"{_subject(event)} {problem}.")
        else:
            self.without_arguments += not has_content

    def _see_earlier(self, found: SealedEvent) -> Iterator[Finding]:
        """Of the events before the range, only the calls that end in it matter."""
        event = found.event
        is_intent = event.get("execution_status") == "started"
        if event["kind"] != "tool_call" or not (is_intent or is_outcome(event)):
            return
        intent_id = event["event_id" if is_intent else "intent_id"]
        if (
            not self._pairing.is_named(event["agent_id"], intent_id)
            or self._duplicates.see(event, found.identity) == "resent"
        ):
            return
        if is_intent:
            yield from self._judge(found)
        else:
            self._pairing.set_aside(Unpaired(outcome_of(event), None, found.sealed.record.time_ms, None))

    def _unpaired(self, found: SealedEvent, outcome: Outcome) -> Unpaired:
        event, rule = found.event, None
        if self._policy:  # an outcome may leave out its arguments
            rule = recorded_marking(self._policy, event, has_arguments=bool(outcome.arguments_hash)).sure
        ran = event["execution_status"] != "rejected"
        finding = finding_at(found, "approval-missing", _subject(found.event)) if ran else None
        return Unpaired(outcome, rule.name if rule else None, found.sealed.record.time_ms, finding)

    def _may_be_marked(self, event: Event) -> bool:
        return self._policy is not None and may_mark(self._policy, event["agent_id"], event["tool_name"])

    def _is_reused(self, decision: Decision, event: Event) -> bool:
        call = ascii([event[name] for name in ("event_id", "stream_id", "stream_seq", "timestamp")])
        self._scratch.execute("INSERT OR IGNORE INTO approvals VALUES (?, ?)", (decision.fingerprint, call))
        query = "SELECT call FROM approvals WHERE fingerprint = ?"
        return bool(self._scratch.execute(query, (decision.fingerprint,)).fetchone() != (call,))


def is_outcome(call: Event) -> bool:
    return call["execution_status"] != "started" and bool(call["intent_id"])


def _subject(event: Event) -> str:
    agent, call, tool = (shortened(event[name]) for name in ("agent_id", "event_id", "tool_name"))
    return f"{agent}'s call {call} of {tool}"
