"""Calls, rejections and cost, over time and by agent."""

import math
from datetime import datetime, timedelta
from typing import Any

from sealtrail.base.times import to_ns
from sealtrail.query.large_values import with_short_ids
from sealtrail.query.session import QuerySession
from sealtrail.reports.calls import calls_of, cut_text

MAX_BARS = 96
MAX_AGENTS = 15
_STEPS = [timedelta(minutes=minutes) for minutes in (1, 5, 15, 60, 180, 360, 1440, 7 * 1440)]
_SUMS = """sum(calls) AS calls, sum(rejected) AS rejected, sum(failed) AS failed,
    sum(unfinished) AS unfinished, sum(cost_usd) AS cost_usd, sum(imported) AS imported,
    sum(id_conflicts) AS id_conflicts"""


class Activity:
    """A call counts when Kafka received its first event. Cost is that of tool calls and model calls."""

    def __init__(self, tables: QuerySession, start: datetime, end: datetime) -> None:
        fitting = (step for step in _STEPS if (end - start) / step <= MAX_BARS)
        self.step = next(fitting, timedelta(days=math.ceil((end - start).days / MAX_BARS) + 1))
        self.start, count = start, math.ceil((end - start) / self.step)
        step_us = self.step // timedelta(microseconds=1)
        bar = f"(epoch_us(broker_time) - ({to_ns(start) // 1000})) // {step_us}"
        tables.keep(
            "activity",
            f"""SELECT least(greatest({bar}, 0), {count - 1}) AS bar,
                agent_id, count(status) AS calls, sum(cost_usd) AS cost_usd,
                count(*) FILTER (status = 'rejected') AS rejected,
                count(*) FILTER (status = 'failure') AS failed,
                count(*) FILTER (status = 'started') AS unfinished,
                count(*) FILTER (id_conflict) AS id_conflicts,
                count(status) FILTER (captured = 'imported') AS imported
            FROM (
                SELECT broker_time, agent_id, execution_status AS status, cost_usd, captured, id_conflict
                FROM {calls_of(tables)}
                UNION ALL
                SELECT broker_time, agent_id, NULL, cost_usd, captured, id_conflict
                FROM {with_short_ids("events")}
                WHERE kind = 'model_call'
            ) GROUP BY ALL""",
        )
        [self.totals] = tables.select(
            f"SELECT {_SUMS}, count(DISTINCT agent_id) AS agents FROM activity"
        ).dicts()
        found = {
            row["bar"]: row for row in tables.select(f"SELECT bar, {_SUMS} FROM activity GROUP BY 1").dicts()
        }
        self.bars: list[dict[str, Any]] = [found.get(number, {}) for number in range(count)]
        by_agent = f"""SELECT {cut_text("agent_id")} AS agent_id, {_SUMS} FROM activity
            GROUP BY activity.agent_id ORDER BY rejected DESC, calls DESC, 1"""
        self.agents = list(tables.select(f"{by_agent} LIMIT {MAX_AGENTS}").dicts())
