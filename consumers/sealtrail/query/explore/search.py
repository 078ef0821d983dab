"""Finds sessions and events, the newest first.

Sessions are found in the summaries. Events, and sessions by their text, are found by reading back through
time for as long as a page may take. The answer says how far it got, and the next page goes on from there.
"""

import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from sealtrail.errors import unknown_cursor
from sealtrail.query.columns import event_columns
from sealtrail.query.explore.steps import Step, steps_by_record
from sealtrail.query.explore.summaries import COUNTED, RECEIVED_MS, Question, key, short

PAGE_SECONDS = 0.3  # after this long, a page starts on no further window
WINDOW_EVENTS = 100_000
MAX_LISTED_NAMES = 6
_END_MS = 253_402_300_800_000  # of the year 9999
_CURSOR = re.compile(r"-?[0-9]{1,18}(?:\.[0-9]{1,20}){2}")
_PERSONAL = [f'"{name}"' for name in (*event_columns(), "other_fields") if name != "timestamp"]
_TEXTS = [f'"{name}"' for name, kind in event_columns().items() if kind in ("VARCHAR", "JSON")]
_LISTS = [f"array_to_string({name}, ' ')" for name, kind in event_columns().items() if kind == "VARCHAR[]"]

T = TypeVar("T")
Only = Literal["calls", "rejected", "waiting", "failed", "costly", "unsealed", "without_content"]


class Person(Protocol):
    def may_be_in(self, text: str) -> bool: ...

    def matches(self, event: dict[str, Any]) -> bool: ...


@dataclass(frozen=True)
class Criteria:
    """All that is given must hold. Letter case never counts. Times are the broker's."""

    agent: str = ""  # a whole name, in which * stands for any text; so are the next two
    tool: str = ""
    credential: str = ""
    session: str = ""  # a part of its id
    text: str = ""
    person: Person | None = None
    only: Only | None = None
    since_ms: int | None = None
    until_ms: int | None = None


class SessionRow(Struct):
    """Its totals are of the whole session, without the work that it handed on."""

    session_id: str  # empty for one agent's events that have no session
    agents: list[str]
    parent_agent_id: str
    tools: list[str]
    first_ms: int
    last_ms: int
    events: int
    calls: int
    rejected: int
    waiting: int
    failed: int
    unsealed: int
    cost_usd: float
    hand_offs: int = 0
    match: Step | None = None  # the newest, in a search for a text or a person


class Found(Struct, Generic[T]):
    items: list[T]
    next: str | None
    searched_back_to_ms: int | None = None  # set if time ran out before the page was full
    without_content: int = 0  # events in the range whose content is gone, if the search needed it


class _Place(NamedTuple):
    """Orders events, and is the cursor of a page."""

    received_ms: int
    offset: int = 0
    partition: int = 0  # a hash of topic and partition

    def __str__(self) -> str:
        return ".".join(map(str, self))


class _Match(NamedTuple):
    place: _Place
    key: int
    session_id: str
    record_hash: str
    ids: tuple[str, str]  # its own, and its intent's


def find_sessions(asking: Question, wanted: Criteria, cursor: str | None, limit: int) -> Found[SessionRow]:
    if wanted.text or wanted.person:
        found = _scan(asking, wanted, cursor, limit, one_a_session=True)
        rows = _session_rows(asking, [match.key for match in found.items])
        steps = _steps(asking, found.items)
        for row, step in zip(rows, steps, strict=True):
            row.match = step
        return Found(rows, found.next, found.searched_back_to_ms, found.without_content)
    last_ms, last_key, _ = _parse(cursor) if cursor else _Place(_END_MS)
    page = asking.rows(
        f"""SELECT max(last_ms), key FROM runs WHERE is_work AND {_on_runs(asking, wanted)} GROUP BY key
        HAVING max(last_ms) < {last_ms} OR (max(last_ms) = {last_ms} AND key < {last_key})
        ORDER BY 1 DESC, 2 DESC LIMIT {limit + 1}"""
    )
    following = str(_Place(*page[limit - 1])) if len(page) > limit else None
    return Found(_session_rows(asking, [its_key for _, its_key in page[:limit]]), following)


def find_events(asking: Question, wanted: Criteria, cursor: str | None, limit: int) -> Found[Step]:
    """A call whose two events both match, and fall on two pages, is on both."""
    found = _scan(asking, wanted, cursor, limit, one_a_session=False)
    steps = list({id(step): step for step in _steps(asking, found.items) if step}.values())
    return Found(steps, found.next, found.searched_back_to_ms, found.without_content)


def _scan(
    asking: Question, wanted: Criteria, cursor: str | None, limit: int, *, one_a_session: bool
) -> Found[_Match]:
    deadline = time.monotonic() + PAGE_SECONDS
    before = _parse(cursor) if cursor else _Place(_END_MS)
    files = asking.rows(
        f"SELECT file, min(first_ms), max(last_ms) FROM runs WHERE {_on_runs(asking, wanted)} GROUP BY file"
    )
    found = Found[_Match]([], None)
    if wanted.text or wanted.person:
        absent = f"SELECT coalesce(sum(without_content), 0) FROM runs WHERE {_on_runs(asking, wanted)}"
        [[found.without_content]] = asking.rows(absent)
    condition, is_first = _on_events(asking, wanted), True
    # A cursor between two windows leaves nothing of its millisecond. Reading that again would never end.
    end_ms = before.received_ms + (before != _Place(before.received_ms))
    for since_ms, until_ms in _windows(asking, wanted, end_ms):
        if not (inside := [file for file, first, last in files if first < until_ms and last >= since_ms]):
            continue
        if not is_first and time.monotonic() > deadline:
            found.next, found.searched_back_to_ms = str(_Place(until_ms)), until_ms
            break
        is_first = False
        events = asking.events(inside, f"{_received(since_ms, until_ms)} AND {condition}")
        if wanted.person:
            events = _naming(asking, events, wanted.person)
        seen = [match.key for match in found.items] if one_a_session else None
        found.items += _matches(asking, events, before, limit + 1 - len(found.items), seen)
        if len(found.items) > limit:
            found.items.pop()
            found.next = str(found.items[-1].place)
            break
    return found


def _windows(asking: Question, wanted: Criteria, until_ms: int) -> Iterator[tuple[int, int]]:
    """Ranges of time that hold about as many events each, the newest first."""
    since_ms = max(wanted.since_ms or 0, 0)
    until_ms = min(until_ms, _END_MS if wanted.until_ms is None else wanted.until_ms)
    size = WINDOW_EVENTS // 10 if wanted.person else WINDOW_EVENTS  # a person is looked for in Python
    minutes = f"""SELECT at_ms, sum(sum(events)) OVER (ORDER BY at_ms DESC) - sum(events) AS newer
        FROM activity WHERE at_ms > {since_ms} AND at_ms < {until_ms} GROUP BY at_ms"""
    starts = asking.rows(f"SELECT min(at_ms) FROM ({minutes}) GROUP BY newer // {size} ORDER BY 1 DESC")
    for [start] in [*starts[:-1], [since_ms]]:
        if start < until_ms:
            yield start, until_ms
        until_ms = start


def _matches(
    asking: Question, events: str, before: _Place, limit: int, seen: list[int] | None
) -> list[_Match]:
    """With `seen`, it gives only the newest of each session, and none of those sessions."""
    ids = ", ".join(
        f"{short(name)} AS {name}" for name in ("agent_id", "session_id", "event_id", "intent_id")
    )
    placed = f"""SELECT {RECEIVED_MS} AS ms, "offset", hash(topic, partition) AS part, record_hash, {ids}
        FROM {events}"""
    order = 'ORDER BY ms DESC, "offset" DESC, part DESC'
    rows = f"""FROM ({placed})
        WHERE (ms, "offset"::UBIGINT, part) < ({before.received_ms}, {before.offset}, {before.partition})"""
    if seen is not None:
        rows += f" AND NOT {asking.among(key(), seen)}" if seen else ""
        rows += f" QUALIFY row_number() OVER (PARTITION BY {key()} {order}) = 1"
    newest = f"({rows} {order} LIMIT {limit})"
    columns = f'ms, "offset", part, {key()}, session_id, record_hash, event_id, intent_id'
    found = asking.rows(f"SELECT {columns} FROM {newest} {order}")
    return [_Match(_Place(*row[:3]), row[3], row[4], row[5], row[6:]) for row in found]


def _naming(asking: Question, events: str, person: Person) -> str:
    """The events that name the person. Most are ruled out by their text, which is far quicker to fetch."""
    texts = asking.stream(f"SELECT record_hash, concat_ws(' ', {', '.join(_PERSONAL)}) FROM {events}", 256)
    hashes = [record_hash for record_hash, text in texts if person.may_be_in(text)]
    if hashes:
        suspects = f"FROM {events} WHERE record_hash IN (SELECT unnest({asking.value(hashes)}))"
        hashes = [
            record_hash
            for record_hash, *values in asking.stream(
                f"SELECT record_hash, {', '.join(_PERSONAL)} {suspects}"
            )
            if person.matches({name.strip('"'): v for name, v in zip(_PERSONAL, values, strict=True) if v})
        ]
    named = f"record_hash IN (SELECT unnest({asking.value(hashes)}))" if hashes else "false"
    return f"(FROM {events} WHERE {named})"


def _steps(asking: Question, matches: list[_Match]) -> list[Step | None]:
    """The step of each match, so that an intent comes with its outcome."""
    if not matches:
        return []
    keys = asking.among("key", {match.key for match in matches})
    [(files, first_ms, last_ms)] = asking.rows(
        f"SELECT list(DISTINCT file), min(first_ms), max(last_ms) FROM runs WHERE {keys}"
    )
    ids = f"(SELECT unnest({asking.value([one for match in matches for one in match.ids if one] or [''])}))"
    related = f"({short('event_id')} IN {ids} OR {short('intent_id')} IN {ids})"
    sessions = asking.of_sessions({match.session_id for match in matches})
    events = asking.events(files, f"{_received(first_ms, last_ms + 1)} AND {sessions} AND {related}")
    steps = steps_by_record(asking, events, [match.record_hash for match in matches])
    return [steps.get(match.record_hash) for match in matches]


def _session_rows(asking: Question, keys: list[int]) -> list[SessionRow]:
    totals = ", ".join(f"sum({name})" for name in SessionRow.__struct_fields__[6:13])
    found = asking.rows(
        f"""SELECT key, min(session_id), list_sort(list(DISTINCT agent_id))[:{MAX_LISTED_NAMES}],
            max(parent_agent_id), list_sort(list_distinct(flatten(list(tools))))[:{MAX_LISTED_NAMES}],
            min(first_ms), max(last_ms), {totals}
        FROM runs WHERE {asking.among("key", keys)} GROUP BY key"""
    )
    rows = {its_key: SessionRow(*values) for its_key, *values in found}
    children = f"""SELECT parent_key, count(DISTINCT (key, agent_id)) FROM runs
        WHERE {asking.among("parent_key", keys)} GROUP BY parent_key"""
    for its_key, count in asking.rows(children):
        rows[its_key].hand_offs = count
    return [rows[its_key] for its_key in keys]


def _on_runs(asking: Question, wanted: Criteria) -> str:
    tests = _named(asking, wanted, lambda like: _any("tools", like), "credentials")
    tests += [f"{wanted.only} > 0"] if wanted.only else []
    tests += [f"last_ms >= {wanted.since_ms}"] if wanted.since_ms is not None else []
    tests += [f"first_ms < {wanted.until_ms}"] if wanted.until_ms is not None else []
    return " AND ".join(tests) or "true"


def _on_events(asking: Question, wanted: Criteria) -> str:
    tests = _named(asking, wanted, lambda like: f"tool_name {like}", "credential_handles_used")
    tests += [f"({COUNTED[wanted.only]})"] if wanted.only else []
    if text := wanted.text:
        # In a JSON field, quotes and other letters may be spelled with a backslash.
        cases = (text, text.lower(), text.upper(), text.title())
        forms = {text, json.dumps(text, ensure_ascii=False)[1:-1], *(json.dumps(one)[1:-1] for one in cases)}
        values = [asking.value(form) for form in sorted({form.lower() for form in forms})]
        whole = f"lower(concat_ws(chr(10), {', '.join([*_TEXTS, *_LISTS, 'other_fields'])}))"
        tests.append(f"({' OR '.join(f'contains({whole}, {value})' for value in values)})")
    return " AND ".join(tests) or "true"


def _named(asking: Question, wanted: Criteria, tool_is: Callable[[str], str], credentials: str) -> list[str]:
    def like(pattern: str) -> str:
        escaped = re.sub(r"[%_\\]", r"\\\g<0>", pattern).replace("*", "%")
        return f"ILIKE {asking.value(escaped)} ESCAPE '\\'"

    tests = [f"{short('agent_id')} {like(wanted.agent)}"] if wanted.agent else []
    tests += [f"session_id {like(f'*{wanted.session}*')}"] if wanted.session else []
    tests += [tool_is(like(wanted.tool))] if wanted.tool else []
    return tests + ([_any(credentials, like(wanted.credential))] if wanted.credential else [])


def _any(names: str, like: str) -> str:
    return f"list_bool_or([x {like} FOR x IN {names}])"


def _received(since_ms: int, until_ms: int) -> str:
    since, until = (f"make_timestamptz({time_ms * 1000})" for time_ms in (since_ms, until_ms))
    return f"broker_time >= {since} AND broker_time < {until}"


def _parse(cursor: str) -> _Place:
    if not _CURSOR.fullmatch(cursor):
        raise unknown_cursor()
    return _Place(*map(int, cursor.split(".")))
