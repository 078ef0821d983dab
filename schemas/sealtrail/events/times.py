"""Times as people write them, and as sealtrail prints them."""

import re
from datetime import UTC, datetime, timedelta

from sealtrail.errors import FormatError

NS_PER_SECOND = 1_000_000_000
NS_PER_MS = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST_NS = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND * 1000
_LAST_NS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND * 1000
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")


def to_ns(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND * 1000


def from_ns(ns: int) -> datetime:
    """Clamps to the years 1 to 9999: a record's time is whatever its writer chose."""
    return _EPOCH + min(max(ns, _FIRST_NS), _LAST_NS) // 1000 * _MICROSECOND


def format_ns(ns: int) -> str:
    """RFC 3339 in UTC, with nanoseconds only where there are any."""
    text = from_ns(ns).replace(tzinfo=None).isoformat(timespec="microseconds")
    return f"{text}{ns % 1000:03d}Z" if ns % 1000 else f"{text}Z"


def parse_ns(text: str) -> int:
    """Read an ISO 8601 date or time. One with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.strip().upper().removesuffix("UTC").rstrip())
    except ValueError:
        raise FormatError("write the time year first, like 2026-01-31 or 2026-01-31T14:00:00Z") from None
    below = _BELOW_MICROSECONDS.search(text)
    return to_ns(moment.replace(tzinfo=moment.tzinfo or UTC)) + (int(below[1].ljust(3, "0")) if below else 0)
