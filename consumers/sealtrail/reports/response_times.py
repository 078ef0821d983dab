"""How soon a period's alerts were acknowledged and closed, counted from their first violation."""

from collections import Counter
from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

from sealtrail.alerts.triage import Triage


class Waits(NamedTuple):
    alerts: int
    median_ms: float
    longest_ms: int


class ResponseTimes(NamedTuple):
    by_status: Counter[str]  # a closed alert counts under its resolution
    to_acknowledge: Waits | None
    to_close: Waits | None


def response_times(alerts: Iterable[tuple[int, Triage]]) -> ResponseTimes:
    """Takes each alert's first time and its triage."""
    by_status, to_acknowledge, to_close = Counter[str](), [], []
    for first_ms, triage in alerts:
        by_status[f"closed as {triage.resolution}" if triage.resolution else triage.status] += 1
        if triage.acknowledged_time is not None:
            to_acknowledge.append(triage.acknowledged_time - first_ms)
        if triage.closed_time is not None:
            to_close.append(triage.closed_time - first_ms)
    return ResponseTimes(by_status, _waits(to_acknowledge), _waits(to_close))


def describe_wait(wait_ms: float) -> str:
    minutes, seconds = divmod(round(wait_ms / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days:,} d {hours} h"
    return (
        f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
    )


def _waits(waits_ms: list[int]) -> Waits | None:
    # Whoever writes an alert chooses its first time, so a wait may be negative or absurd.
    waits_ms = [min(max(wait, 0), 2**53) for wait in waits_ms]
    return Waits(len(waits_ms), median(waits_ms), max(waits_ms)) if waits_ms else None
