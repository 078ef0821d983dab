"""Checks that each call which the auditor's policy marks carries a valid approval, used only once."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from sealtrail.auditor.deep.check import at, named
from sealtrail.auditor.events.reading import SealedEvent
from sealtrail.auditor.findings import Finding
from sealtrail.errors import FormatError
from sealtrail.events.schema import Event
from sealtrail.policy.approvals import ApprovalRule, rule_for
from sealtrail.policy.decisions import ATTRIBUTE, fault_of, parse_decision
from sealtrail.policy.model import Policy

_FAULTS = {
    "invalid": "is not validly signed by somebody other than the agent",
    "revoked": "is by a key that the policy did not allow to give it then",
    "mismatch": "is of another call",
    "expired": "was not in force then",
}


class Approvals:
    """An intent holds its own approval, so only the approvals' use is kept, in `scratch`."""

    def __init__(self, scratch: sqlite3.Connection, policy: Policy | None) -> None:
        scratch.execute("CREATE TABLE approvals (fingerprint PRIMARY KEY, call) WITHOUT ROWID")
        self._scratch = scratch
        self._policy = policy
        self.unjudged = 0  # calls with an approval that no rule of the policy asks for

    def see(self, found: SealedEvent) -> Iterator[Finding]:
        event = found.event
        if event["kind"] != "tool_call" or found.resent or event["execution_status"] == "rejected":
            return
        if event["execution_status"] != "started" and event["intent_id"]:  # its intent is judged
            return
        rule = self._rule_for(event)
        if rule is None:
            self.unjudged += f'"{ATTRIBUTE}"' in event["attributes"]
        elif problem := self._problem(event, rule):
            agent, call, tool = (named(event[name]) for name in ("agent_id", "event_id", "tool_name"))
            yield at(found, problem[0], f"{agent}'s call {call} of {tool} {problem[1]}.")

    def finish(self) -> Iterable[Finding]:
        return ()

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


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
