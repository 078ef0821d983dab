"""Checks that each call which the auditor's policy marks carries a valid approval, used only once."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sealtrail.base.times import NS_PER_MS, from_ns
from sealtrail.errors import FormatError
from sealtrail.events.schema import Event
from sealtrail.policy.approvals import ApprovalRule, rule_for
from sealtrail.policy.decisions import ATTRIBUTE, fault_of, parse_decision
from sealtrail.policy.model import Policy
from sealtrail.reader.duplicates import Deduplicator
from sealtrail.reader.events import SealedEvent
from sealtrail.reader.findings import Finding
from sealtrail.verify.events.check import at, named
from sealtrail.verify.events.earlier import Earlier
from sealtrail.verify.events.pairing import Outcome, Pairing, Unpaired, outcome_of

_FAULTS = {
    "invalid": "is not validly signed by somebody other than the agent",
    "revoked": "is by a key that the policy did not allow to give it then",
    "mismatch": "is of another call",
    "expired": "was not in force then",
}
_INTENT_OF_ANOTHER = "the intent that it names is another call's, or has an outcome already"
_NO_INTENT = "it names no intent of that agent and tool"


class Approvals:
    """An intent holds its own approval, and covers one outcome."""

    def __init__(
        self, scratch: sqlite3.Connection, policy: Policy | None, earlier: Earlier, merger: Deduplicator
    ) -> None:
        scratch.execute("CREATE TABLE approvals (fingerprint PRIMARY KEY, call) WITHOUT ROWID")
        self._scratch = scratch
        self._policy = policy
        self._earlier = earlier
        self._merger = merger
        self._pairing = Pairing(scratch)
        self.unjudged = 0  # calls with an approval that no rule of the policy asks for
        self.without_intent = 0  # outcomes that may need an approval, and whose intent cannot be read

    def see(self, found: SealedEvent) -> Iterator[Finding]:
        event = found.event
        if event["kind"] != "tool_call" or found.resent:
            return
        if _is_outcome(event):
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
            ended = from_ns(time_ms * NS_PER_MS)
            if not has_intent and (not own_rule or self._earlier.may_hide_intent_of(ended)):
                self.without_intent += 1
            elif rule := own_rule or intents_rule:
                lacks = f"has no approval, which [approvals.{rule}] asks for"
                why = _INTENT_OF_ANOTHER if has_intent else _NO_INTENT
                yield replace(finding, message=f"{finding.message} {lacks}: {why}.")

    def _judge(self, found: SealedEvent) -> Iterator[Finding]:
        event = found.event
        rule = self._rule_for(event)
        if event["execution_status"] == "started" and self._may_be_marked(event):
            self._pairing.begin(event, rule.name if rule else None)
        if rule is None:
            self.unjudged += f'"{ATTRIBUTE}"' in event["attributes"]
        elif problem := self._problem(event, rule):
            yield at(found, problem[0], f"{_subject(event)} {problem[1]}.")

    def _see_earlier(self, found: SealedEvent) -> Iterator[Finding]:
        """Of the events before the range, only the calls that end in it matter."""
        event = found.event
        is_intent = event.get("execution_status") == "started"
        if event["kind"] != "tool_call" or not (is_intent or _is_outcome(event)):
            return
        intent_id = event["event_id" if is_intent else "intent_id"]
        if not self._pairing.is_named(event["agent_id"], intent_id) or self._merger.see(event) == "resent":
            return
        if is_intent:
            yield from self._judge(found)
        else:
            self._pairing.set_aside(Unpaired(outcome_of(event), None, found.sealed.record.time_ms, None))

    def _unpaired(self, found: SealedEvent, outcome: Outcome) -> Unpaired:
        rule, ran = self._rule_for(found.event), found.event["execution_status"] != "rejected"
        finding = at(found, "approval-missing", _subject(found.event)) if ran else None
        return Unpaired(outcome, rule.name if rule else None, found.sealed.record.time_ms, finding)

    def _may_be_marked(self, event: Event) -> bool:
        """Any tool may carry a command, and an outcome leaves that to its intent."""
        return any(
            (rule.commands or event["tool_name"] in rule.tools) and event["agent_id"] in rule.agents
            for rule in (self._policy.approvals if self._policy else ())
        )

    def _rule_for(self, event: Event) -> ApprovalRule | None:
        if not self._policy or not self._policy.approvals:
            return None
        by_command = any(rule.commands for rule in self._policy.approvals)
        arguments = _parsed(event["arguments"]) if by_command else None
        try:
            return rule_for(self._policy, event["agent_id"], event["tool_name"], arguments)
        except FormatError:  # too many parts, which the guard refuses
            return rule_for(self._policy, event["agent_id"], event["tool_name"], None)

    def _problem(self, event: Event, rule: ApprovalRule) -> tuple[str, str] | None:
        attributes = _parsed(event["attributes"])
        if not isinstance(attributes, dict) or ATTRIBUTE not in attributes:
            return "approval-missing", f"has no approval, which [approvals.{rule.name}] asks for"
        try:
            decision = parse_decision(attributes[ATTRIBUTE])
            fault = fault_of(decision, rule, event)
        except FormatError as error:
            return "approval-bad", f"has an approval that cannot be checked: {error}"
        if fault:
            return "approval-bad", f"has the approval {named(decision.approval_id)}, which {_FAULTS[fault]}"
        call = ascii([event[name] for name in ("event_id", "stream_id", "stream_seq", "timestamp")])
        self._scratch.execute("INSERT OR IGNORE INTO approvals VALUES (?, ?)", (decision.fingerprint, call))
        query = "SELECT call FROM approvals WHERE fingerprint = ?"
        if self._scratch.execute(query, (decision.fingerprint,)).fetchone() != (call,):
            return "approval-reused", f"has the approval {named(decision.approval_id)}, as another call does"
        return None


def _is_outcome(call: Event) -> bool:
    return call["execution_status"] != "started" and bool(call["intent_id"])


def _subject(event: Event) -> str:
    agent, call, tool = (named(event[name]) for name in ("agent_id", "event_id", "tool_name"))
    return f"{agent}'s call {call} of {tool}"


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
