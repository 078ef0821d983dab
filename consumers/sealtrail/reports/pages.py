"""Fills the templates. Every value is escaped, and invisible characters are spelt out."""

import base64
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache
from hashlib import sha256
from importlib import metadata, resources
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

from sealtrail.base.text import cut, visible
from sealtrail.base.times import NS_PER_MS, from_ns
from sealtrail.base.times import format_time as when
from sealtrail.errors import ConfigError
from sealtrail.query.descriptions import describe, dollars
from sealtrail.query.timeline import Timeline
from sealtrail.reader.archive import Archive
from sealtrail.reports import charts

if TYPE_CHECKING:
    from sealtrail.reports.build import Contents

MAX_TIMELINE_CALLS = 10_000
MAX_TIMELINE_OTHER_EVENTS = 100_000
MAX_TEXT_CHARS = 2000


def report_page(contents: "Contents") -> Iterator[str]:
    return _render("report.html", **vars(contents), report=contents.archive.report)


def timeline_page(timeline: Timeline, archive: Archive, checked_at: datetime) -> Iterator[str]:
    totals = timeline.totals()
    if totals["calls"] > MAX_TIMELINE_CALLS or totals["others"] > MAX_TIMELINE_OTHER_EVENTS:
        raise ConfigError(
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
        checked_at=checked_at,
    )


def _render(template: str, **values: object) -> Iterator[str]:
    style = (resources.files(__package__) / "templates" / "style.css").read_text(encoding="utf-8")
    style_hash = base64.b64encode(sha256(style.encode()).digest()).decode()
    fixed = {"style": Markup(style), "style_hash": style_hash, "version": metadata.version("sealtrail")}
    return _environment().get_template(template).generate(**values, **fixed, charts=charts)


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
        number=lambda value: f"{value or 0:,}",
        time=_time,
        time_of_ms=lambda time_ms: _time(from_ns(time_ms * NS_PER_MS)),
        length_of_time=_length_of_time,
    )
    return environment


def _visible(value: object) -> object:
    return value if isinstance(value, Markup) else visible(str(value))


def _time(moment: datetime) -> str:
    return when(moment).replace("T", " ").removesuffix("Z")


def _length_of_time(length: timedelta) -> str:
    minutes = length // timedelta(minutes=1)
    size, unit = next(pair for pair in ((1440, "day"), (60, "hour"), (1, "minute")) if minutes % pair[0] == 0)
    return f"1 {unit}" if minutes == size else f"{minutes // size} {unit}s"
