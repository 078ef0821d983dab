"""Alerts and evidence as lines of text. The caller makes each line safe for its terminal."""

import json
from collections.abc import Iterator

from sealtrail.alerts.evidence import Evidence, Row
from sealtrail.alerts.topics import Summary
from sealtrail.base.times import NS_PER_MS, from_ns
from sealtrail.events.held_calls import awaits_approval

MAX_DETAIL_CHARS = 300
MAX_NAME_CHARS = 80
_DETAILS = ("arguments", "credential_handles_used", "error_type", "message", "dropped", "cause", "size_bytes")
_RESULTS = ("rejection_reason", "result_summary")


def headline(summary: Summary, id_chars: int | None = None) -> str:
    info = summary.finding_info
    return (
        f"{info.uid[:id_chars]}  {_when(summary.first_ms)}  {info.analytic.name:<11}  {summary.state:<6}  "
        f"{summary.count:>7,}{'+' if summary.state == 'open' else ' '}"
    )


def describe_alert(summary: Summary) -> Iterator[str]:
    info = summary.finding_info
    count = {
        "open": " or more: the episode is open",
        "closed": ", final: the episode is closed",
        "notice": "",
    }
    seen = dict.fromkeys(map(_when, (summary.first_ms, summary.last_ms)))
    facts = [
        ("id", info.uid),
        ("rule", info.analytic.name),
        ("seen", " to ".join(seen)),
        ("count", f"{summary.count:,}{count[summary.state]}"),
        *((resource.type, resource.name) for resource in summary.resources),
        *((name, str(value)) for name, value in summary.unmapped.items() if name != "format_version"),
    ]
    yield from (info.title, summary.message, "")
    yield from (f"  {name:<13}  {value}" for name, value in facts)


def describe_exhibits(exhibits: list[Evidence]) -> Iterator[str]:
    for exhibit in exhibits:
        yield from ("", exhibit.title)
        for row in exhibit.rows:
            yield from _describe_row(row)
        if exhibit.note:
            yield f"  {exhibit.note}"
    if sealed := {_is_sealed(row) for exhibit in exhibits for row in exhibit.rows}:
        yield from ("", "> marks the evidence. Times are the broker's.")
    if True in sealed:
        yield "sealed: read from the archive, and verified."
    if False in sealed:
        yield "kafka: not yet sealed (or the archive did not give it), so read from Kafka and not verified."


def _describe_row(row: Row) -> Iterator[str]:
    outcome = row.get("outcome", row)
    what = [row.get("agent_id"), row.get("tool_name") or row["kind"], _ending(outcome)]
    if session := row.get("session_id"):
        what.append(f"in {session}")
    source = "sealed" if _is_sealed(row) else "kafka"
    names = "  ".join(_cut(str(part), MAX_NAME_CHARS) for part in what if part)
    yield f"{'>' if row['evidence'] else ' '} {row['broker_time'][:19]}Z  {source:<6}  {names}"
    for fields, holder in ((_DETAILS, row), (_RESULTS, outcome)):
        for name in fields:
            if (value := holder.get(name)) and (row["evidence"] or name == "arguments"):
                yield f"      {name}: {_cut(json.dumps(value, ensure_ascii=False), MAX_DETAIL_CHARS)}"


def _ending(row: Row) -> str | None:
    if "granted" in row:
        return "granted" if row["granted"] else "was denied"
    return "awaits approval" if awaits_approval(row) else row.get("execution_status")


def _is_sealed(row: Row) -> bool:
    return bool(row["sealed"] and row.get("outcome", row)["sealed"])


def _when(time_ms: int) -> str:
    return f"{from_ns(time_ms * NS_PER_MS):%Y-%m-%dT%H:%M:%SZ}"


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}... ({len(text):,} characters)"
