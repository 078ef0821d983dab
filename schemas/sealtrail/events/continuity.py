"""Judges an agent's clock and its numbering of events, for the pipeline rule, `verify` and timelines."""

from bisect import bisect_right
from typing import Literal

from sealtrail.base.times import NS_PER_MS

MAX_AHEAD_MS = 5 * 60_000
MAX_BEHIND_MS = 15 * 60_000

Skew = Literal["future-dated", "backdated"]


def skew_of(timestamp_ns: int, broker_time_ms: int, captured: str) -> Skew | None:
    """None if the agent's clock is near the broker's. Imported events are old by nature, so they pass."""
    ahead_ms = timestamp_ns // NS_PER_MS - broker_time_ms
    if captured == "imported" or -MAX_BEHIND_MS <= ahead_ms <= MAX_AHEAD_MS:
        return None
    return "future-dated" if ahead_ms > 0 else "backdated"


def clock_differs(timestamp_ns: int, broker_time_ns: int, captured: str) -> bool:
    """Whether a timeline should show the broker's time too. That is no finding, so the bound is tighter."""
    return captured == "live" and abs(timestamp_ns - broker_time_ns) > MAX_AHEAD_MS * NS_PER_MS


def add_number(runs: list[int], number: int) -> None:
    """Note one of a stream's numbers, in any order and any number of times.

    `runs` holds the start and end (exclusive) of each unbroken run in turn: [0, 3, 5, 6] is 0, 1, 2 and 5.
    """
    if runs and runs[-1] == number:
        runs[-1] += 1
        return
    at = bisect_right(runs, number)
    if at % 2:
        return
    joins_left = at > 0 and runs[at - 1] == number
    joins_right = at < len(runs) and runs[at] == number + 1
    runs[at - joins_left : at + joins_right] = [number] * (not joins_left) + [number + 1] * (not joins_right)
