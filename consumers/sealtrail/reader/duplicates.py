"""Tells a re-sent event from another event under the same id."""

import sqlite3
from hashlib import blake2b
from typing import Literal

import msgspec

from sealtrail.base.scratch import open_scratch, scratch_error
from sealtrail.events.schema import Event

HASH_BYTES = 16
MEMORY_KIB = 64 << 10
DuplicateStatus = Literal["first", "resent", "conflict"]


def content_hash(event: Event) -> bytes:
    """Ignores the stream's id and number, because a retry through another gateway gets new ones."""
    content = {**event, "stream_id": None, "stream_seq": None}
    return blake2b(msgspec.msgpack.encode(content), digest_size=HASH_BYTES).digest()


class Deduplicator:
    """Remembers every id and content in a temporary file, so it is exact and its memory is flat."""

    def __init__(self, memory_kib: int = MEMORY_KIB) -> None:
        self._seen = open_scratch(
            f"PRAGMA cache_size = -{memory_kib};"
            "CREATE TABLE firsts (id BLOB PRIMARY KEY, content BLOB) WITHOUT ROWID;"
            "CREATE TABLE others (content BLOB PRIMARY KEY) WITHOUT ROWID;"
        )

    def see(self, event: Event) -> DuplicateStatus:
        name = blake2b(str(event.get("event_id")).encode(), digest_size=HASH_BYTES).digest()
        content, execute = content_hash(event), self._seen.execute
        try:
            if execute("INSERT OR IGNORE INTO firsts VALUES (?, ?)", (name, content)).rowcount:
                return "first"
            if execute("SELECT content FROM firsts WHERE id = ?", (name,)).fetchone() == (content,):
                return "resent"
            is_new = execute("INSERT OR IGNORE INTO others VALUES (?)", (content,)).rowcount
        except sqlite3.OperationalError as error:
            raise scratch_error(error) from None
        return "conflict" if is_new else "resent"

    def close(self) -> None:
        self._seen.close()
