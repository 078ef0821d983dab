"""Counts a period's calls, rejections and cost, over time and by agent."""

import math
from datetime import datetime, timedelta
from typing import Any

from sealtrail.base.times import to_ns
from sealtrail.query import QuerySession, views
from sealtrail.query.large_values import with_short_ids

MAX_BARS = 96
MAX_AGENTS = 15
_STEPS = [timedelta(minutes=minutes) for minutes in (1, 5, 15, 60, 180, 360, 1440, 7 * 1440)]
_SUMS = """sum(calls) AS calls, sum(rejected) AS rejected, sum(failed) AS failed,
    sum(unfinished) AS unfinished, sum(cost_usd) AS cost_usd, sum(imported) AS imported,
    sum(id_conflicts) AS id_conflicts, sum(waiting) AS waiting"""
MAX_VALUE_CHARS = 200


class Activity:
    """A call counts when Kafka received its first event. Cost is that of tool calls and model calls."""

    def __init__(self, database: QuerySession, start: datetime, end: datetime) -> None:
        fitting = (step for step in _STEPS if (end - start) / step <= MAX_BARS)
        self.step = next(fitting, timedelta(days=math.ceil((end - start).days / MAX_BARS) + 1))
        self.start, count = start, math.ceil((end - start) / self.step)
        step_us = self.step // timedelta(microseconds=1)
        bar = f"(epoch_us(broker_time) - ({to_ns(start) // 1000})) // {step_us}"
        table = database.keep(
            f"""SELECT least(greatest({bar}, 0), {count - 1}) AS bar,
                agent_id, count(status) AS calls, sum(cost_usd) AS cost_usd,
                count(*) FILTER (status = 'rejected') AS rejected,
                count(*) FILTER (status = 'waiting') AS waiting,
                count(*) FILTER (status = 'failure') AS failed,
                count(*) FILTER (status = 'started') AS unfinished,
                count(*) FILTER (id_conflict) AS id_conflicts,
                count(status) FILTER (captured = 'imported') AS imported
            FROM (
                SELECT broker_time, agent_id, execution_status AS status, cost_usd, captured, id_conflict
                FROM {calls_of(database)}
                UNION ALL
                SELECT broker_time, agent_id, NULL, cost_usd, captured, id_conflict
                FROM {with_short_ids("events")}
                WHERE kind = 'model_call'
            ) GROUP BY ALL""",
        )
        [self.totals] = database.select(
            f"SELECT {_SUMS}, count(DISTINCT agent_id) AS agents FROM {table}"
        ).dicts()
        found = {
            row["bar"]: row for row in database.select(f"SELECT bar, {_SUMS} FROM {table} GROUP BY 1").dicts()
        }
        self.bars: list[dict[str, Any]] = [found.get(number, {}) for number in range(count)]
        by_agent = f"""SELECT {cut_text("agent_id")} AS agent_id, {_SUMS} FROM {table} AS activity
            GROUP BY activity.agent_id ORDER BY rejected DESC, calls DESC, 1"""
        self.agents = list(database.select(f"{by_agent} LIMIT {MAX_AGENTS}").dicts())


def cut_text(text: str) -> str:
    start = f"left({text}, {MAX_VALUE_CHARS})"
    return f"CASE WHEN {start} = {text} THEN {text} ELSE {start} || '...' END"


def calls_of(database: QuerySession) -> str:
    """SQL for the view `calls` with small rows: long texts are cut, and personal data is only flagged.

    A call that only waits for approval has the status `waiting` here.
    """
    events = f"""(
        SELECT * REPLACE (
            {cut_text("purpose")} AS purpose, {cut_text("legal_basis")} AS legal_basis,
            CASE WHEN {views.AWAITS_APPROVAL} THEN 'waiting' ELSE execution_status END AS execution_status,
            CASE WHEN len(personal_data_fields) > 0 THEN ['some'] ELSE [] END AS personal_data_fields
        ) FROM {with_short_ids("cache.nearby_events")}
    )"""
    return f"(FROM ({views.calls(events)}) WHERE {views.within(database.snapshot.span)})"
