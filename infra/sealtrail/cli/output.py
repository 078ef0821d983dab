"""Printing. Results go to stdout, progress to stderr, and agents' text stays text."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click


def terminal_safe(text: str) -> str:
    """Spell out control, direction and other invisible characters."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str = "") -> None:
    click.echo(terminal_safe(text))


def warn(text: str) -> None:
    click.echo(terminal_safe(text), err=True)


def print_json(value: object) -> None:
    """One line of ASCII, so that it is safe in a terminal and under any line splitter."""
    line = json.dumps(value, separators=(",", ":"), allow_nan=False)
    sys.stdout.write(line + "\n")


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar, which shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)
