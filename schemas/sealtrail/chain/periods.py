"""Periods are multiples of their length from the Unix epoch, so that hourly ones are UTC hours."""

from datetime import datetime, timedelta

from sealtrail.base.times import NS_PER_SECOND, from_ns, to_ns
from sealtrail.chain.manifest import Manifest, Period


def period_at(moment: datetime, seconds: int) -> Period:
    start = from_ns(to_ns(moment) - to_ns(moment) % (seconds * NS_PER_SECOND))
    return Period(start, start + timedelta(seconds=seconds))


def period_after(manifest: Manifest, seconds: int) -> Period:
    """The period that the sealer works on next, after it has committed `manifest`."""
    last, current = manifest.period, period_at(manifest.covered_until, seconds)
    if manifest.covered_until == last.end:
        return Period(last.end, current.end)
    return Period(max(last.start, current.start), last.end)
