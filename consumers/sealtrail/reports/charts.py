"""Scales for the charts, whose shapes the templates draw."""

import math
from datetime import datetime, timedelta
from typing import Any, NamedTuple

MAX_TICKS = 8
_TICK_MINUTES = (1, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2 * 1440, 7 * 1440)


class Tick(NamedTuple):
    share: float  # of the axis
    label: str


class Bars(NamedTuple):
    top: float
    shares: list[float]


def ticks(start: datetime, length: timedelta) -> list[Tick]:
    steps = (timedelta(minutes=minutes) for minutes in _TICK_MINUTES)
    step = next((s for s in steps if length / s <= MAX_TICKS), timedelta(days=length.days // MAX_TICKS + 1))
    form = "%Y-%m-%d" if step.days else "%m-%d %H:%M" if length > timedelta(days=1) else "%H:%M"
    shares = (number * step / length for number in range(math.ceil(length / step)))
    return [Tick(share, f"{start + n * step:{form}}") for n, share in enumerate(shares) if share < 0.94]


def bars(rows: list[dict[str, Any]], name: str) -> Bars:
    """Costs are what agents claim. One that is negative or no number draws nothing."""
    values = [max(value, 0) if isinstance(value := row.get(name), int | float) else 0 for row in rows]
    top = max(values, default=0)
    return Bars(top, [value / top if top else 0 for value in values])
