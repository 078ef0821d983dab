"""Alerts and evidence as lines of text. The caller makes each line safe for its terminal."""

import json
from collections.abc import Iterable, Iterator

from sealtrail.alerts.evidence import Evidence, Row
from sealtrail.alerts.queue import TriagedAlert
from sealtrail.base.text import cut
from sealtrail.base.times import format_ms
from sealtrail.events.held_calls import awaits_approval
from sealtrail.ocsf import Alert
from sealtrail.officers import shown

MAX_DETAIL_CHARS = 300
MAX_NAME_CHARS = 80
_DETAILS = ("arguments", "credential_handles_used", "error_type", "message", "dropped", "cause", "size_bytes")
_NOT_SHOWN = ("format_version", "triage")
_RESULTS = ("rejection_reason", "result_summary")


def headline(alert: Alert, id_chars: int | None = None) -> str:
    info = alert.finding_info
    return (
        f"{info.uid[:id_chars]}  {format_ms(alert.first_ms)}  {info.analytic.name:<11}  {alert.state:<6}  "
        f"{alert.count:>7,}{'+' if alert.state == 'open' else ' '}"
    )


def standing(one: TriagedAlert) -> str:
    if (triage := one.triage) is None:
        return "[triage unknown]"
    status = f"closed as {triage.resolution}" if triage.resolution else triage.status
    assigned = triage.assignee and f"assigned to {triage.assignee}"
    return f"[{', '.join(filter(None, (status, assigned, one.silenced_by and 'silenced')))}]"


def describe_triage(one: TriagedAlert) -> Iterator[str]:
    yield from ("", f"Triage: {standing(one)[1:-1]}")
    for entry in one.triage.history if one.triage else ():
        what = "became new again, after a further violation"
        if entry.by:
            what = f"{shown(entry.by, entry.signed)} {entry.step}"
        if entry.step == "assigned":
            what += f" it to {entry.assignee or 'nobody'}"
        elif entry.resolution:
            what += f" it as {entry.resolution}"
        yield f"  {format_ms(entry.time)}  {what}{': ' if entry.text else ''}{entry.text}"


def describe_alert(alert: Alert) -> Iterator[str]:
    info = alert.finding_info
    count = {
        "open": " or more: the episode is open",
        "closed": ", final: the episode is closed",
        "notice": "",
    }
    seen = dict.fromkeys(map(format_ms, (alert.first_ms, alert.last_ms)))
    facts = [
        ("id", info.uid),
        ("rule", info.analytic.name),
        *([("description", info.desc)] if info.desc else []),
        *([("tags", " ".join(f"{tag.name}.{tag.value}" for tag in info.tags))] if info.tags else []),
        ("seen", " to ".join(seen)),
        ("count", f"{alert.count:,}{count[alert.state]}"),
        *((resource.type, resource.name) for resource in alert.resources),
        *((name, str(value)) for name, value in alert.unmapped.items() if name not in _NOT_SHOWN),
    ]
    yield from (info.title, alert.message, "")
    yield from (f"  {name:<13}  {value}" for name, value in facts)


def describe_evidence(gathered: list[Evidence]) -> Iterator[str]:
    for evidence in gathered:
        yield from ("", evidence.title)
        for row in evidence.rows:
            yield from _describe_row(row)
        if evidence.note:
            yield f"  {evidence.note}"
    if sealed := {_is_sealed(row) for evidence in gathered for row in evidence.rows}:
        yield from ("", "> marks the evidence. Times are the broker's.")
    if True in sealed:
        yield "sealed: read from the archive, and verified."
    if False in sealed:
        yield "kafka: not yet sealed (or the archive did not give it), so read from Kafka and not verified."


def describe_events(rows: Iterable[Row]) -> Iterator[str]:
    """Sealed events, as `cat` prints them, that are all evidence."""
    for row in rows:
        yield from (f"  {line}" for line in _describe_row({**row, "evidence": True, "sealed": True}))


def _describe_row(row: Row) -> Iterator[str]:
    outcome = row.get("outcome", row)
    what = [row.get("agent_id"), row.get("tool_name") or row["kind"], _ending(outcome)]
    if session := row.get("session_id"):
        what.append(f"in {session}")
    source = "sealed" if _is_sealed(row) else "kafka"
    names = "  ".join(cut(str(part), MAX_NAME_CHARS) for part in what if part)
    yield f"{'>' if row['evidence'] else ' '} {row['broker_time'][:19]}Z  {source:<6}  {names}"
    for fields, holder in ((_DETAILS, row), (_RESULTS, outcome)):
        for name in fields:
            if (value := holder.get(name)) and (row["evidence"] or name == "arguments"):
                yield f"      {name}: {cut(json.dumps(value, ensure_ascii=False), MAX_DETAIL_CHARS)}"


def _ending(row: Row) -> str | None:
    if "granted" in row:
        return "granted" if row["granted"] else "was denied"
    return "awaits approval" if awaits_approval(row) else row.get("execution_status")


def _is_sealed(row: Row) -> bool:
    return bool(row["sealed"] and row.get("outcome", row)["sealed"])
