"""Times as people write them, and as sealtrail prints them."""

import re
import time
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sealtrail.errors import FormatError

NS_PER_SECOND = 1_000_000_000
NS_PER_MS = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST_NS = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND * 1000
_LAST_NS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND * 1000
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
_MAX_TIME_CHARS = 100
_ISO_DATE_ALONE = re.compile(r"\d{4}-\d\d-\d\d[+-].*")  # Python would read its offset as the time of day
_DATE_AND_CLOCK = re.compile(
    r"(?P<date>.*?)(?:(?<=\d)[T:_]|,? (?:AT )?)"
    r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r" ?(?P<half>[AP]M\b)? ?(?P<zone>.*?)(?P<year> \d{4})?"
)
# After an offset, Go, Java and JavaScript add the zone's name, and Go its monotonic clock.
_ZONE = re.compile(
    r"(?:Z|UTC?|GMT)? ?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>[0-5]\d)?"
    r"(?: [A-Z]{1,5}| [+-]\d+| ?\[.*\]| \(.*\))?)?(?:\[(?:ETC/)?UTC\])?(?: M=[+-][\d.]+)?"
)
_WEEKDAY = re.compile(r"\A(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_YEAR_FIRST = "write the time year first, like 2026-01-31 or 2026-01-31T14:00:00Z"
_UNITS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86_400: "d day days",
    604_800: "w week weeks",
}
_SECONDS_IN = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}
_AMOUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([A-Za-z]+) ?")
_LIKE_90M = "write the length of time like 30s, 90m, 24h, 7d or 2w"


def to_ns(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND * 1000


def from_ns(ns: int) -> datetime:
    """Clamps to the years 1 to 9999: a record's time is whatever its writer chose."""
    return _EPOCH + min(max(ns, _FIRST_NS), _LAST_NS) // 1000 * _MICROSECOND


def to_ms(moment: datetime) -> int:
    return to_ns(moment) // NS_PER_MS


def to_ms_ceiling(moment: datetime) -> int:
    """The first whole millisecond that is not before it, as for either end of a span."""
    return -(-to_ns(moment) // NS_PER_MS)


def from_ms(time_ms: int) -> datetime:
    return from_ns(time_ms * NS_PER_MS)


def now_ms() -> int:
    return time.time_ns() // NS_PER_MS


def format_ns(ns: int) -> str:
    """RFC 3339 in UTC, with nanoseconds only where there are any."""
    text = from_ns(ns).replace(tzinfo=None).isoformat(timespec="microseconds")
    return f"{text}{ns % 1000:03d}Z" if ns % 1000 else f"{text}Z"


def format_time(moment: datetime) -> str:
    """RFC 3339 in UTC, to the second."""
    return format_ms(to_ms(moment))


def format_ms(time_ms: int) -> str:
    """RFC 3339 in UTC, to the second."""
    return from_ms(time_ms).replace(tzinfo=None).isoformat(timespec="seconds") + "Z"


def parse_ns(text: str) -> int:
    """Read a date or time that has its year first or its month by name. One with no zone is in UTC."""
    if len(text := text.strip()) > _MAX_TIME_CHARS:
        raise FormatError(_YEAR_FIRST)
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\u2212", "-").upper().split())
    if not _ISO_DATE_ALONE.fullmatch(text):
        with suppress(ValueError):
            return _iso_ns(text.removesuffix("UTC").rstrip())
    try:
        return _iso_ns(_as_iso(text))
    except ValueError:
        raise FormatError(_YEAR_FIRST) from None


def parse_duration(text: str) -> float:
    """The seconds in a length of time, such as `90m`, `7 days` or `1h30m`."""
    text = " ".join(unicodedata.normalize("NFKC", text[: _MAX_TIME_CHARS + 1]).split())
    amounts = _AMOUNT.findall(text)
    if not amounts or _AMOUNT.sub("", text) or any(unit.lower() not in _SECONDS_IN for _, unit in amounts):
        raise FormatError(_LIKE_90M)
    if [unit for _, unit in amounts] == ["M"]:
        raise FormatError("M could mean minutes or months, so write m for minutes, or give days, like 90d")
    return sum(float(number) * _SECONDS_IN[unit.lower()] for number, unit in amounts)


def parse_moment_ns(text: str, now_ns: int, *, ahead: bool = False) -> int:
    """A time as `parse_ns` reads it, or a length of time before `now_ns`. With `ahead`, after it."""
    length = text.strip() if ahead else text.strip().removeprefix("-").removesuffix(" ago")
    try:
        return parse_ns(text)
    except FormatError as error:
        if not _AMOUNT.match(length) or _AMOUNT.sub("", length):
            raise FormatError(f"{error}, or give a length of time, like 90m or 7d") from None
    return now_ns + round(parse_duration(length) * NS_PER_SECOND) * (1 if ahead else -1)


def _iso_ns(text: str) -> int:
    moment = datetime.fromisoformat(text)
    below = _BELOW_MICROSECONDS.search(text)
    return to_ns(moment.replace(tzinfo=moment.tzinfo or UTC)) + (int(below[1].ljust(3, "0")) if below else 0)


def _as_iso(text: str) -> str:
    if not (parts := _DATE_AND_CLOCK.fullmatch(text)):
        return _iso_date(text)
    day = _iso_date(parts["date"] + (parts["year"] or ""))
    if not (zone := _ZONE.fullmatch(parts["zone"])):
        raise FormatError(
            "write its zone as Z or as an offset like +02:00, as a name such as CST is ambiguous"
        )
    hour = int(parts["hour"])
    if parts["half"] and hour <= 12:
        hour = hour % 12 + (12 if parts["half"] == "PM" else 0)
    offset = f"{zone['sign']}{zone['hours']:0>2}:{zone['minutes'] or '00'}" if zone["sign"] else ""
    if not 0 <= hour <= 23:
        raise FormatError("its hour is not between 0 and 23")
    return f"{day}T{hour:02}{parts['rest']}{offset}"


def _iso_date(text: str) -> str:
    """01/02/2026 is refused, since it means January to some people and February to others."""
    words = re.findall(r"\d+|[A-Z]+", re.sub(r"(?<=\d)(?:ST|ND|RD|TH)\b", "", _WEEKDAY.sub("", text)))
    named = [word for word in words if word[:3] in _MONTHS]
    numbers = [word for word in words if word.isdigit()]
    if len(words) == 3 and len(named) == 1 and len(numbers) == 2:
        day, year = sorted(numbers, key=len)
        numbers = [year, str(_MONTHS.index(named[0][:3]) + 1), day]
    if len(words) != 3 or len(numbers) != 3 or len(numbers[0]) != 4:
        raise FormatError(_YEAR_FIRST)
    return "{}-{:0>2}-{:0>2}".format(*numbers)


@dataclass(frozen=True)
class Span:
    """A range of broker time, from `since` up to but not including `until`. None leaves that end open."""

    since: datetime | None = None
    until: datetime | None = None

    def holds(self, time_ms: int) -> bool:
        started = self.since is None or to_ns(self.since) <= time_ms * NS_PER_MS
        return started and (self.until is None or time_ms * NS_PER_MS < to_ns(self.until))

    def meets(self, first_ms: int, last_ms: int) -> bool:
        """Whether it holds any time from the first to the last."""
        return Span(self.since, None).holds(last_ms) and Span(None, self.until).holds(first_ms)

    def covers(self, other: "Span") -> bool:
        starts = self.since is None or (other.since is not None and self.since <= other.since)
        return starts and (self.until is None or (other.until is not None and other.until <= self.until))


ALL_TIME = Span()
