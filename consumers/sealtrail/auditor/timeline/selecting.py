"""Finds the sessions that belong to a timeline, then their calls."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from sealtrail.auditor.reader import Span
from sealtrail.auditor.tables import views
from sealtrail.auditor.tables.database import Tables
from sealtrail.errors import ConfigError
from sealtrail.events.times import format_ns

MAX_HAND_OFF_DEPTH = 100
MAX_LISTED_SESSIONS = 1000  # up to this many are named to DuckDB, which then skips what cannot hold them

Clock = Literal["agent", "broker"]
_COLUMNS: dict[Clock, str] = {"agent": '"timestamp"', "broker": "broker_time"}
_EVENTS = "cache.nearby_events"
# A run is one agent's part in one session. Outside any session, only its parent tells it from another.
_RUN_PARENT = """CASE WHEN session_id = '' THEN parent_agent_id ELSE '' END AS run_agent,
    CASE WHEN session_id = '' THEN parent_session_id ELSE '' END AS run_session"""
_RUN = f"agent_id, session_id, {_RUN_PARENT}"
_SAME_RUN = "USING (agent_id, session_id, run_agent, run_session)"


class Subject(NamedTuple):
    """Whatever is given must all match."""

    session_id: str | None = None
    agent_id: str | None = None
    trace_id: str | None = None

    @property
    def given(self) -> dict[str, object]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def __str__(self) -> str:
        return ", ".join(f"{name.removesuffix('_id')} {value}" for name, value in self.given.items())


class Timeline:
    def __init__(
        self, tables: Tables, subject: Subject, span: Span, clock: Clock, *, hand_offs: bool
    ) -> None:
        self.subject, self.span, self.clock = subject, span, clock
        self._tables = tables
        asked = " AND ".join(f"{name} = ${name}" for name in subject.given)
        tables.keep("runs", f"SELECT DISTINCT {_RUN}, 0 AS depth FROM {_EVENTS} WHERE {asked}", subject.given)
        if hand_offs:
            self._follow_hand_offs()
        listed, sessions = self._among("session_id", "runs")
        events = f"FROM (SELECT *, {_RUN_PARENT} FROM {_EVENTS} WHERE {listed})"
        tables.keep("picked", f"{events} SEMI JOIN runs {_SAME_RUN} WHERE kind = 'tool_call'", sessions)
        calls = f"(SELECT *, {_RUN_PARENT} FROM ({views.calls('picked')}))"
        tables.keep(
            "timeline",
            f"""SELECT * EXCLUDE (run_agent, run_session) FROM {calls} JOIN runs {_SAME_RUN}
            WHERE depth > 0 OR {asked}""",
            subject.given,
        )
        self._inside = views.within(span, _COLUMNS[clock])

    def calls(self) -> Iterator[dict[str, Any]]:
        first = "timestamp_ns, broker_time" if self.clock == "agent" else "broker_time"
        sql = f"FROM timeline WHERE {self._inside} ORDER BY {first}, {views.SEALED_ORDER}, outcome_offset"
        for call in self._tables.select(sql).dicts():
            call["timestamp"] = format_ns(call.pop("timestamp_ns") or 0)
            call["hand_off_depth"] = call.pop("depth")
            del call["date"]
            yield call

    def totals(self) -> dict[str, Any]:
        """`other_clock` counts the calls that are left out, and that the other clock puts in the range."""
        inside, other = self._inside, _COLUMNS["broker" if self.clock == "agent" else "agent"]
        statuses = ", ".join(
            f"count(*) FILTER ({inside} AND execution_status = '{status}') AS {status}"
            for status in ("success", "failure", "rejected", "started")
        )
        sql = f"""SELECT count(*) FILTER ({inside}) AS calls, {statuses},
            count(DISTINCT agent_id) FILTER ({inside}) AS agents, sum(cost_usd) FILTER ({inside}) AS cost_usd,
            count(*) FILTER (NOT ({inside}) AND {views.within(self.span, other)}) AS other_clock
            FROM timeline"""
        return next(self._tables.select(sql).dicts())

    def _follow_hand_offs(self) -> None:
        for depth in range(1, MAX_HAND_OFF_DEPTH + 2):
            parents = f"(FROM runs WHERE depth = {depth - 1})"
            # A child may name its parent's session, its agent, or both. An agent alone is followed only
            # from no session, or when that agent is the subject: it could be any of the agent's sessions.
            whole_agent = depth == 1 and list(self.subject.given) == ["agent_id"]
            listed, sessions = self._among("parent_session_id", parents)
            child = f"""(SELECT DISTINCT {_RUN}, parent_agent_id, parent_session_id FROM {_EVENTS}
                WHERE (parent_agent_id <> '' OR parent_session_id <> '')
                AND {"true" if whole_agent else listed})"""
            children = f"""FROM {child} c SEMI JOIN {parents} p ON c.parent_session_id = p.session_id
                AND (c.parent_agent_id = p.agent_id OR (c.parent_agent_id = '' AND p.session_id <> ''))"""
            if whole_agent:
                children += f" UNION FROM {child} WHERE parent_agent_id = $agent_id"
            self._tables.keep(
                "children",
                f"""SELECT DISTINCT agent_id, session_id, run_agent, run_session, {depth} AS depth
                FROM ({children}) ANTI JOIN runs {_SAME_RUN}""",
                self.subject.given if whole_agent else sessions,
            )
            if not list(self._tables.select("FROM children LIMIT 1").rows):
                return
            self._tables.keep("runs", "FROM runs UNION ALL FROM children")
        raise ConfigError(
            f"Hand-offs go more than {MAX_HAND_OFF_DEPTH} deep. Use --no-hand-offs, or a later session."
        )

    def _among(self, column: str, runs: str) -> tuple[str, dict[str, object]]:
        found = self._tables.select(f"SELECT DISTINCT session_id FROM {runs} LIMIT {MAX_LISTED_SESSIONS + 1}")
        sessions: dict[str, object] = {f"s{number}": row[0] for number, row in enumerate(found.rows)}
        if len(sessions) > MAX_LISTED_SESSIONS:
            return "true", {}
        return f"{column} IN ({', '.join(f'${name}' for name in sessions) or 'NULL'})", sessions
