"""A call in words, for the terminal and the page alike."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sealtrail.events.times import NS_PER_SECOND, parse_ns

SKEW_SECONDS = 300
_STATUS_WORDS = {"started": "unfinished"}
_LISTS = {
    "credential_handles_used": "credentials",
    "personal_data_fields": "personal data",
    "destination_hosts": "hosts",
    "recipients": "recipients",
    "secret_fingerprints": "secrets found",
}


class Described(NamedTuple):
    call: dict[str, Any]
    status: str
    measures: str
    hand_off: str | None  # on the first call of a run that another agent started
    facts: list[tuple[str, str]]
    warnings: list[str]


def describe(calls: Iterable[dict[str, Any]], max_chars: int) -> Iterator[Described]:
    introduced = set()
    for call in calls:
        run = tuple(call[name] for name in ("parent_agent_id", "parent_session_id", "agent_id", "session_id"))
        hand_off = None
        if any(run[:2]) and run not in introduced:
            introduced.add(run)
            hand_off = f"{_party(*run[:2])} handed work to {_party(*run[2:])}"
        facts = [(label, cut(text, max_chars)) for label, text in _facts(call) if text]
        status = _STATUS_WORDS.get(call["execution_status"], call["execution_status"])
        yield Described(call, status, _measures(call), hand_off, facts, list(_warnings(call)))


def cut(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[:max_chars]}... ({len(text):,} characters)"


def dollars(amount: object) -> str:
    if not isinstance(amount, int | float):
        return "-" if amount is None else "not a number"
    if abs(amount) >= 1e12 or 0 < abs(amount) < 0.0001:
        return f"${amount:.3g}"
    return f"${amount:,.4f}" if 0 < abs(amount) < 1 else f"${amount:,.2f}"


def _party(agent: str, session: str) -> str:
    return (agent or "an agent") + (f" (session {session})" if session else "")


def _facts(call: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if call["arguments"] is not None:
        yield "arguments", json.dumps(call["arguments"], ensure_ascii=False)
    yield "reason", call["rejection_reason"]
    yield "result", call["result_summary"]
    yield from ((label, ", ".join(call[name] or ())) for name, label in _LISTS.items())
    yield "on behalf of", call["on_behalf_of"]
    yield "purpose", call["purpose"]


def _measures(call: dict[str, Any]) -> str:
    duration = None if call["duration_ms"] is None else f"{call['duration_ms']:,.2g} ms"
    if duration and 1 <= call["duration_ms"] < 1e7:
        duration = f"{call['duration_ms']:,.0f} ms"
    cost = None if call["cost_usd"] is None else dollars(call["cost_usd"])
    return ", ".join(filter(None, [duration, cost]))


def _warnings(call: dict[str, Any]) -> Iterator[str]:
    if call["execution_status"] == "started":
        yield "No outcome is sealed. The tool may have run."
    if call["intent_missing"]:
        yield "This is an outcome whose intent was not found."
    if call["id_conflict"]:
        yield "Another event has this id and another content."
    if call["outcomes"] > 1:
        yield f"{call['outcomes']} outcomes name this call. Query `events` by intent_id for all."
    skew_ns = abs(parse_ns(call["timestamp"]) - parse_ns(call["broker_time"]))
    if call["captured"] == "live" and skew_ns > SKEW_SECONDS * NS_PER_SECOND:
        yield f"The time is the agent's claim. Kafka received it at {call['broker_time']}."
