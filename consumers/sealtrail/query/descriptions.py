"""Puts a timeline's rows into words, for the terminal and the HTML page alike."""

import json
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from sealtrail.base.text import cut
from sealtrail.base.times import parse_ns
from sealtrail.events.continuity import clock_differs
from sealtrail.events.held_calls import awaits_approval
from sealtrail.events.schema import schema_of
from sealtrail.evidence.steps import PLACE_FIELDS

_LISTS = {
    "credential_handles_used": "credentials",
    "personal_data_fields": "personal data",
    "destination_hosts": "hosts",
    "recipients": "recipients",
    "secret_fingerprints": "secrets found",
}
_ABSENCES = {
    "excised": "Content was excised here. `sealtrail verify` says who did that, and why.",
    "expired": "Content has expired here.",
    "damaged": "Content was changed or removed here, and is not shown. Run `sealtrail verify`.",
    "unreadable": "The agent sent content here that cannot be read.",
}
# The fields that are not listed under an event: its heading shows them, or they only say how it was recorded.
_NOT_FACTS = {
    *(field["name"] for field in schema_of("log").fields),
    *_LISTS,
    *PLACE_FIELDS,
    *("kind", "content", "sealed", "id_conflict", "hand_off_depth", "duration_ms", "cost_usd", "granted"),
} - {"name", "message", "attributes", "on_behalf_of"}


class Described(NamedTuple):
    row: dict[str, Any]
    status: str
    title: str
    measures: str
    hand_off: str | None  # on the first row of a run that another agent started
    facts: list[tuple[str, str]]
    warnings: list[str]


def describe(rows: Iterable[dict[str, Any]], max_chars: int) -> Iterator[Described]:
    introduced = set()
    for row in rows:
        run = [
            row.get(name) or "" for name in ("parent_agent_id", "parent_session_id", "agent_id", "session_id")
        ]
        hand_off = None
        if any(run[:2]) and (key := sha256(ascii(run).encode()).digest()) not in introduced:
            introduced.add(key)
            hand_off = f"{_party(*run[:2])} handed work to {_party(*run[2:])}"
        if row["kind"] == "tool_call":
            status, title, facts = _call_status(row), row["tool_name"], _call_facts(row)
        else:
            status = "denied" if row.get("granted") is False else "event"
            title, facts = row["kind"], _event_facts(row, max_chars)
        shown = [(label, cut(text, max_chars)) for label, text in facts if text]
        yield Described(row, status, title, _measures(row), hand_off, shown, list(_warnings(row)))


def place_of(row: dict[str, Any]) -> str:
    place = f"(partition {row['partition']}, offset {row['offset']})"
    if row["record_hash"] is None:
        return f"not sealed yet {place}"
    return (
        f"{row['record_hash']} {place}{'' if row.get('sealed', True) else '; its outcome is not sealed yet'}"
    )


def dollars(amount: object) -> str:
    if not isinstance(amount, int | float):
        return "-" if amount is None else "not a number"
    if abs(amount) >= 1e12 or 0 < abs(amount) < 0.0001:
        return f"${amount:.3g}"
    return f"${amount:,.4f}" if 0 < abs(amount) < 1 else f"${amount:,.2f}"


def _party(agent: str, session: str) -> str:
    return (agent or "an agent") + (f" (session {session})" if session else "")


def _call_status(call: dict[str, Any]) -> str:
    # A call with an outcome has its intent's attributes, which say nothing of why the outcome is a rejection.
    if not call["outcomes"] and awaits_approval(call):
        return "waiting"
    return "unfinished" if call["execution_status"] == "started" else str(call["execution_status"])


def _call_facts(call: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if call["arguments"] is not None:
        yield "arguments", json.dumps(call["arguments"], ensure_ascii=False)
    yield "reason", call["rejection_reason"]
    yield "result", call["result_summary"]
    yield from ((label, ", ".join(call[name] or ())) for name, label in _LISTS.items())
    yield "on behalf of", call["on_behalf_of"]
    yield "purpose", call["purpose"]


def _event_facts(event: dict[str, Any], max_chars: int) -> Iterator[tuple[str, str]]:
    lists = {label: ", ".join(event.get(name) or ()) for name, label in _LISTS.items()}
    if event["kind"] == "credential_access":
        # The names are cut short enough to leave room for the answer.
        names = cut(lists.pop("credentials"), max_chars // 2) or "one with no name"
        verb = "were" if len(event["credential_handles_used"]) > 1 else "was"
        yield "credentials", f"{names} {verb} {'used' if event['granted'] else 'denied'}"
    for name, value in event.items():
        if name not in _NOT_FACTS and value is not None:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield name.replace("_", " "), text
    if event.get("severity") not in (None, "info"):
        yield "severity", event["severity"]
    yield from lists.items()


def _measures(row: dict[str, Any]) -> str:
    duration_ms, cost_usd, measures = row.get("duration_ms"), row.get("cost_usd"), []
    if duration_ms is not None:
        measures.append(f"{duration_ms:,.0f} ms" if 1 <= duration_ms < 1e7 else f"{duration_ms:,.2g} ms")
    if cost_usd is not None:
        measures.append(dollars(cost_usd))
    return ", ".join(measures)


def _warnings(row: dict[str, Any]) -> Iterator[str]:
    if row["kind"] == "tool_call":
        if row["execution_status"] == "started":
            so_far = "is sealed" if row.get("sealed", True) else "has arrived"
            yield f"No outcome {so_far}. The tool may have run."
        if row["intent_missing"]:
            yield "This is an outcome whose intent was not found."
        if row["outcomes"] > 1:
            yield f"{row['outcomes']} outcomes name this call. Query `events` by intent_id for all."
    if absence := _ABSENCES.get(row.get("content", "present")):
        yield absence
    if row["id_conflict"]:
        yield "Another event has this id and another content."
    if clock_differs(parse_ns(row["timestamp"]), parse_ns(row["broker_time"]), row["captured"]):
        yield f"The time is the agent's claim. Kafka received it at {row['broker_time']}."
