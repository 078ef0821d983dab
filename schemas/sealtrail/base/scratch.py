"""A temporary database, for work on more data than memory should hold."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sealtrail.errors import UnavailableError


def open_scratch(tables: str = "") -> sqlite3.Connection:
    database = sqlite3.connect("")  # a file with no name, which is gone however the process ends
    database.executescript(f"PRAGMA journal_mode = OFF; {tables}")
    return database


def scratch_error(error: sqlite3.OperationalError) -> UnavailableError:
    return UnavailableError(f"Cannot use a temporary file: {error}.", fix="Set TMPDIR to a folder with room.")


@contextmanager
def explaining_scratch_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise scratch_error(error) from None
