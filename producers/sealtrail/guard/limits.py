"""What each session has used, in a file that the processes of one machine share.

It uses sqlite3 directly: a hook starts anew for every call, and cannot wait for SQLAlchemy to load.
"""

import hashlib
import os
import sqlite3
import time
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from sealtrail.errors import RefusedError, UnavailableError
from sealtrail.policy.guard import GuardLimits

FILE_NAME = "sessions-v1.sqlite"
KEEP_SECONDS = 90 * 86_400  # after a session's last call
_LOCK_SECONDS = 10
_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS sessions (session BLOB PRIMARY KEY, steps, tokens, cost_usd, first, last);
CREATE INDEX IF NOT EXISTS by_last ON sessions (last);
"""
_ADD = """
INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5, ?5) ON CONFLICT (session) DO UPDATE
SET steps = steps + ?2, tokens = tokens + ?3, cost_usd = cost_usd + ?4, last = ?5
"""


class Usage(NamedTuple):
    steps: int
    tokens: float
    cost_usd: float
    seconds: float


class SessionUsage:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._unwritten: deque[tuple[bytes, int, float, float, float]] = deque()

    def add(self, session: str, *, steps: int = 0, tokens: float = 0, cost_usd: float = 0) -> Usage:
        """Return the session's totals. What was spent and cannot be written now is written the next time."""
        key, now = hashlib.sha256(session.encode(errors="backslashreplace")).digest(), time.time()
        entries = [(key, steps, tokens, cost_usd, now)]
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=_LOCK_SECONDS)) as database, database:
                database.executescript(_SCHEMA)
                database.execute("BEGIN IMMEDIATE")
                while self._unwritten:
                    entries.append(self._unwritten.pop())
                database.executemany(_ADD, entries)
                database.execute("DELETE FROM sessions WHERE last < ?", (now - KEEP_SECONDS,))
                query = "SELECT steps, tokens, cost_usd, ? - first FROM sessions WHERE session = ?"
                return Usage(*database.execute(query, (now, key)).fetchone())
        except (OSError, sqlite3.Error) as error:
            self._unwritten.extend(entry for entry in entries if entry[2] or entry[3])
            cause = os.strerror(error.errno or 0) if isinstance(error, OSError) else error
            raise UnavailableError(
                f"Sessions' totals cannot be kept in {self._path} ({cause}).", fix="Check guard.state_dir."
            ) from None


def has_limits(bounds: GuardLimits) -> bool:
    return any((bounds.max_steps, bounds.max_tokens, bounds.max_cost_usd, bounds.max_seconds))


def check_limits(bounds: GuardLimits, usage: Usage) -> None:
    """`usage` counts the call that is asking."""
    for used, limit, unit in (
        (usage.steps - 1, bounds.max_steps, "steps"),
        (usage.tokens, bounds.max_tokens, "tokens"),
        (round(usage.cost_usd, 9), bounds.max_cost_usd, "US dollars"),
        (usage.seconds, bounds.max_seconds, "seconds"),
    ):
        if limit is not None and used >= limit:
            raise RefusedError(
                f"this session has reached its limit of {limit:,.12g} {unit}. Stop, and say what is left."
            )
