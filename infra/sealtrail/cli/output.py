"""Prints results to stdout and progress to stderr, with invisible characters spelt out."""

import json
import logging
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.util import find_spec

import click

from sealtrail.base.text import visible

log = logging.getLogger("sealtrail")


def say(text: str = "") -> None:
    click.echo(visible(text))


def warn(text: str) -> None:
    if logs_are_json():
        log.info("%s", text)
    else:
        click.echo(visible(text), err=True)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(record.getMessage())


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:  # not the exception's own text, which might quote an event
            line["stack"] = traceback.format_tb(record.exc_info[2])
        return json.dumps(line, separators=(",", ":"))


def start_logging(*, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    log.handlers = [handler]
    log.setLevel(logging.INFO)


def logs_are_json() -> bool:
    return any(isinstance(handler.formatter, _JsonFormatter) for handler in log.handlers)


def print_json(value: object) -> None:
    """One line of ASCII, so that it is safe in a terminal and under any line splitter."""
    line = json.dumps(value, separators=(",", ":"), allow_nan=False)
    sys.stdout.write(line + "\n")


def print_table(
    titles: Sequence[str], rows: Sequence[Sequence[str]], *, right: Collection[int] = (), rule: bool = False
) -> None:
    """`right` numbers the columns to align right, and `rule` underlines the titles.

    A row is always one line, however narrow the terminal, so that grep finds it whole.
    """
    from rich.cells import cell_len

    lines = [list(map(visible, line)) for line in (titles, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if rule:
        lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = (gap + line[n] if n in right else line[n] + gap for n, gap in enumerate(gaps))
        say("  ".join(cells).rstrip())


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar, which shows only on a terminal. The base install has none."""
    if not sys.stderr.isatty() or logs_are_json() or find_spec("rich") is None:
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)
