"""Fills the templates and scales their charts. Every value is escaped, and invisible characters spelt out."""

import base64
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import cache
from hashlib import sha256
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
from markupsafe import Markup

from sealtrail.base.text import cut, visible
from sealtrail.base.times import format_time, from_ms
from sealtrail.errors import ConfigError, InvalidInputError
from sealtrail.query import Timeline
from sealtrail.query.descriptions import describe, dollars
from sealtrail.reader import Archive
from sealtrail.reports.response_times import describe_wait
from sealtrail.verify.answers import answers_of
from sealtrail.verify.statement import Statement

if TYPE_CHECKING:
    from sealtrail.reports.build import Contents

MAX_TIMELINE_CALLS = 10_000
MAX_TIMELINE_OTHER_EVENTS = 100_000
MAX_TEXT_CHARS = 2000
MAX_TICKS = 8
_TICK_MINUTES = (1, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2 * 1440, 7 * 1440)


class Tick(NamedTuple):
    share: float  # of the axis
    label: str


class Bars(NamedTuple):
    top: float
    shares: list[float]


def report_page(contents: "Contents", statement: Statement) -> Iterator[str]:
    report = contents.archive.report
    answers = answers_of(report, statement)
    return _render("report.html", **vars(contents), report=report, statement=statement, answers=answers)


def timeline_page(timeline: Timeline, archive: Archive) -> Iterator[str]:
    totals = timeline.totals()
    if totals["calls"] > MAX_TIMELINE_CALLS or totals["others"] > MAX_TIMELINE_OTHER_EVENTS:
        raise InvalidInputError(
            f"A page holds {MAX_TIMELINE_CALLS:,} calls and {MAX_TIMELINE_OTHER_EVENTS:,} other events, "
            f"and this timeline has {totals['calls']:,} and {totals['others']:,}.",
            fix="Narrow it with --since and --until, or leave out --html.",
        )
    return _render(
        "timeline.html",
        timeline=timeline,
        span=timeline.span,
        totals=totals,
        entries=describe(timeline.rows(all_kinds=True), MAX_TEXT_CHARS),
        archive=archive,
        report=archive.report,
        checked_at=timeline.checked_at,
    )


def write_page(path: Path, html: Iterable[str]) -> None:
    """The page goes to `path` only once it is whole."""
    try:
        with tempfile.TemporaryFile() as draft:
            draft.writelines(part.encode() for part in html)
            draft.seek(0)
            with path.open("wb") as page:
                shutil.copyfileobj(draft, page)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}.", fix="Name a file in a folder that exists."
        ) from None


def _render(template: str, **values: object) -> Iterator[str]:
    style = (resources.files(__package__) / "templates" / "style.css").read_text(encoding="utf-8")
    style_hash = base64.b64encode(sha256(style.encode()).digest()).decode()
    fixed = {"style": Markup(style), "style_hash": style_hash, "version": metadata.version("sealtrail")}
    return _environment().get_template(template).generate(**values, **fixed, ticks=_ticks, bars_of=_bars)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        cut=cut,
        dollars=dollars,
        wait=describe_wait,
        number=lambda value: f"{value or 0:,}",
        time=_time,
        time_of_ms=lambda time_ms: _time(from_ms(time_ms)),
        length_of_time=_length_of_time,
    )
    return environment


def _visible(value: object) -> object:
    return value if isinstance(value, Markup) else visible(str(value))


def _time(moment: datetime) -> str:
    return format_time(moment).replace("T", " ").removesuffix("Z")


def _length_of_time(length: timedelta) -> str:
    minutes = length // timedelta(minutes=1)
    size, unit = next(pair for pair in ((1440, "day"), (60, "hour"), (1, "minute")) if minutes % pair[0] == 0)
    return f"1 {unit}" if minutes == size else f"{minutes // size} {unit}s"


def _ticks(start: datetime, length: timedelta) -> list[Tick]:
    steps = (timedelta(minutes=minutes) for minutes in _TICK_MINUTES)
    step = next((s for s in steps if length / s <= MAX_TICKS), timedelta(days=length.days // MAX_TICKS + 1))
    form = "%Y-%m-%d" if step.days else "%m-%d %H:%M" if length > timedelta(days=1) else "%H:%M"
    shares = (number * step / length for number in range(math.ceil(length / step)))
    return [Tick(share, f"{start + n * step:{form}}") for n, share in enumerate(shares) if share < 0.94]


def _bars(rows: list[dict[str, Any]], name: str) -> Bars:
    """Costs are what agents claim. One that is negative or no number draws nothing."""
    values = [max(value, 0) if isinstance(value := row.get(name), int | float) else 0 for row in rows]
    top = max(values, default=0)
    return Bars(top, [value / top if top else 0 for value in values])
