"""The alerts as columns, so that many people can filter, count and page a long queue at once."""

from collections.abc import Collection
from functools import reduce
from typing import Annotated, Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta, Struct

from sealtrail.alerts.acts import Resolution
from sealtrail.alerts.queue import NOBODY, TriagedAlert
from sealtrail.alerts.triage import Status
from sealtrail.base.text import cut
from sealtrail.base.times import ALL_TIME, Span, to_ms
from sealtrail.errors import unknown_cursor
from sealtrail.ocsf import Alert, bounded
from sealtrail.ocsf.alert import MAX_MESSAGE_CHARS
from sealtrail.settings.sections import ALERT_SEVERITIES

MAX_COUNTED_VALUES = 50
MAX_LISTED_NAMES = 20
_LATEST_MS = 2**43  # in the year 2248

Severity = Literal["informational", "low", "medium", "high", "critical", "unknown"]
Order = Literal["newest", "oldest", "severity"]
_FACETS = ("status", "severity", "rule", "agent", "assignee")
_RANKS = (*ALERT_SEVERITIES, "unknown")  # an unknown severity could be the highest
_SEPARATOR = "\x1f"  # around each of several names in one cell
_SCHEMA = pa.schema(
    [(name, pa.large_string()) for name in ("id", *_FACETS, "session", "text")]
    + [(name, pa.int64()) for name in ("first_ms", "last_ms", "rank", "known_ms")]
    + [("is_recent", pa.bool_())]
)


class AlertRow(Struct, frozen=True):
    """An alert as a list shows it. Times are the broker's, in milliseconds."""

    id: str
    title: str
    message: str
    rule: str
    severity: Severity
    first_ms: int
    last_ms: int
    count: int
    episode: Literal["open", "closed", "notice"]
    agents: list[str]
    tools: list[str]
    sessions: list[str]
    status: Annotated[Status | None, Meta(description="Null if the acts of triage could not be read.")]
    assignee: str | None
    resolution: Resolution | None
    silenced_by: str | None


class AlertQuery(NamedTuple):
    """An alert must have one of the values of each criterion that is given, and all the words of `text`."""

    status: Collection[str] = ()
    severity: Collection[str] = ()
    rule: Collection[str] = ()
    agent: Collection[str] = ()
    assignee: Collection[str] = ()
    session: Collection[str] = ()
    text: str = ""
    span: Span = ALL_TIME


class Count(Struct, frozen=True):
    value: str
    count: int


def row_of(one: TriagedAlert) -> AlertRow:
    """Whoever can write alerts chooses their values, so each is bounded here."""
    alert, triage = one.alert, one.triage
    severity: Any = "unknown"
    if type(alert.severity_id) is int and 0 < alert.severity_id <= len(ALERT_SEVERITIES):
        severity = ALERT_SEVERITIES[alert.severity_id - 1]
    names = (alert.named("agent"), alert.named("tool"), _sessions(alert))
    agents, tools, sessions = (list(map(bounded, some[:MAX_LISTED_NAMES])) for some in names)
    return AlertRow(
        id=alert.uid,
        title=bounded(alert.finding_info.title or alert.rule),
        message=cut(alert.message, MAX_MESSAGE_CHARS),
        rule=bounded(alert.rule),
        severity=severity,
        first_ms=min(max(alert.first_ms, 0), _LATEST_MS),
        last_ms=min(max(alert.last_ms, 0), _LATEST_MS),
        count=min(alert.count, 2**53),
        episode=alert.state,
        agents=agents,
        tools=tools,
        sessions=sessions,
        status=triage.status if triage else None,
        assignee=triage.assignee if triage else None,
        resolution=triage.resolution if triage else None,
        silenced_by=one.silenced_by,
    )


class AlertTable:
    """It never changes, so any number of threads may read it."""

    def __init__(self, table: pa.Table | None = None) -> None:
        self._table = _SCHEMA.empty_table() if table is None else table

    def with_rows(self, rows: Collection[tuple[TriagedAlert, int, bool]]) -> "AlertTable":
        """Each row is an alert, the time since which it is known, and whether it is recent."""
        if not rows:
            return self
        columns = zip(*(_cells(*row) for row in rows), strict=True)
        new = pa.table(list(map(list, columns)), schema=_SCHEMA)
        kept = self._table.filter(pc.invert(pc.is_in(self._table["id"], new["id"])))
        return AlertTable(pa.concat_tables([kept, new]).combine_chunks())

    def matching(self, query: AlertQuery) -> "Matches":
        return Matches(self._table, query)


class Matches:
    def __init__(self, table: pa.Table, query: AlertQuery) -> None:
        self._table, self._tests = table, _tests(table, query)
        columns = table.select(["id", "first_ms", "last_ms", "rank", "known_ms"])
        self._rows = columns.filter(reduce(pc.and_, self._tests.values()))

    def __len__(self) -> int:
        return len(self._rows)

    def ids_known_by(self, time_ms: int) -> list[str]:
        ids: list[str] = self._rows["id"].filter(pc.less_equal(self._rows["known_ms"], time_ms)).to_pylist()
        return ids

    def page(self, order: Order, limit: int, cursor: str | None) -> tuple[list[str], str | None]:
        """Ids, and the next page's cursor. That names a place in the order, so new alerts shift no page."""
        key = self._rows["first_ms"] if order == "oldest" else pc.negate(self._rows["last_ms"])
        if order == "severity":
            key = pc.subtract(key, pc.multiply(self._rows["rank"], 2 * _LATEST_MS))
        rows = pa.table({"key": key, "id": self._rows["id"]})
        if cursor:
            after, _, after_id = cursor.partition(".")
            try:
                place = pa.scalar(int(after), pa.int64())
            except (ValueError, OverflowError):
                raise unknown_cursor() from None
            tied = pc.and_(pc.equal(key, place), pc.greater(rows["id"], after_id))
            rows = rows.filter(pc.or_(pc.greater(key, place), tied))
        first = _first(rows, limit, [("key", "ascending"), ("id", "ascending")])
        following = f"{first[-1]['key']}.{first[-1]['id']}" if len(rows) > limit else None
        return [row["id"] for row in first], following

    def counts(self) -> dict[str, list[Count]]:
        """Each facet's commonest values. Its own criterion is left out, so that it shows the alternatives."""
        counts = {}
        for facet in _FACETS:
            others = reduce(pc.and_, (test for name, test in self._tests.items() if name != facet))
            found = pa.Table.from_struct_array(pc.value_counts(self._table[facet].filter(others)))
            if facet == "agent":
                names = pc.split_pattern(found["values"], _SEPARATOR)
                amounts = found["counts"].take(pc.list_parent_indices(names))
                each = pa.table({"values": pc.list_flatten(names), "counts": amounts})
                summed = each.group_by("values", use_threads=False).aggregate([("counts", "sum")])
                found = summed.rename_columns({"counts_sum": "counts"})
            found = found.filter(pc.not_equal(found["values"], ""))
            most = _first(found, MAX_COUNTED_VALUES, [("counts", "descending"), ("values", "ascending")])
            counts[facet] = [Count(one["values"], one["counts"]) for one in most]
        return counts


def _first(table: pa.Table, count: int, order: list[tuple[str, str]]) -> list[dict[str, Any]]:
    return list(table.take(pc.select_k_unstable(table, count, order)).to_pylist()) if len(table) else []


def _tests(table: pa.Table, query: AlertQuery) -> dict[str, Any]:
    """For each criterion, which rows pass it."""
    since, until = query.span.since, query.span.until
    tests = {"since": pc.greater_equal(table["last_ms"], to_ms(since)) if since else table["is_recent"]}
    if until:
        tests["until"] = pc.less(table["first_ms"], to_ms(until))
    assignees = [name.strip().casefold() for name in query.assignee]
    whole = {"status": query.status, "severity": query.severity, "rule": query.rule, "assignee": assignees}
    for name, values in whole.items():
        if values:
            tests[name] = pc.is_in(table[name], pa.array(list(values), pa.large_string()))
    for name, values in {"agent": query.agent, "session": query.session}.items():
        if values:
            tests[name] = reduce(pc.or_, (_contains(table[name], _joined([one])) for one in values))
    if words := query.text.casefold().split():
        tests["text"] = reduce(pc.and_, (_contains(table["text"], word) for word in words))
    return tests


def _contains(column: Any, text: str) -> Any:
    """As a pattern, since RE2 finds a literal several times faster than Arrow's own search."""
    return pc.match_substring_regex(column, "".join(f"\\x{{{ord(char):x}}}" for char in text))


def _cells(one: TriagedAlert, known_ms: int, is_recent: bool) -> tuple[object, ...]:
    row, alert = row_of(one), one.alert
    names, sessions = [resource.name for resource in alert.resources], _sessions(alert)
    return (
        row.id,
        row.status or "",
        row.severity,
        row.rule,
        _joined(alert.named("agent")),
        (row.assignee or NOBODY).casefold(),
        _joined(sessions),
        " ".join([row.id, row.title, row.message, row.rule, *names, *sessions]).casefold(),
        row.first_ms,
        row.last_ms,
        _RANKS.index(row.severity),
        known_ms,
        is_recent,
    )


def _sessions(alert: Alert) -> list[str]:
    of_evidence = (one.data.get("session_id") for one in alert.evidences)
    named = (*alert.named("session"), *(one for one in of_evidence if one and isinstance(one, str)))
    return list(dict.fromkeys(named))


def _joined(names: Collection[str]) -> str:
    """The separator is spelt out within a name, or one agent could pass for another."""
    spelt = (bounded(name).replace(_SEPARATOR, "\\x1f") for name in dict.fromkeys(names))
    return _SEPARATOR.join(["", *spelt, ""])
