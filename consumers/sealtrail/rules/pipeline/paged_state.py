"""Saves a large table in few entries of a processor's state.

Every rule reads the whole state topic when partitions move, so an entry for each stream would slow them all.
Rows that changed are saved together as the next page. Once half of all rows are stale, the oldest pages go.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

import msgspec

from sealtrail.rules.processor import Output, Saved

MAX_PAGE_BYTES = 400_000
_SLACK_ROWS = 100

Row = TypeVar("Row")


class PagedState(Generic[Row]):
    def __init__(self, name: str, output: Output) -> None:
        self.changed: set[bytes] = set()
        self._prefix = f"{name}/"
        self._output = output
        self._pages: deque[tuple[int, list[bytes]]] = deque()
        self._page_of: dict[bytes, int] = {}
        self._stored_rows = 0
        self._next_page = 0

    def restore(self, saved: Saved, row_type: type[Row]) -> dict[bytes, Row]:
        rows: dict[bytes, Row] = {}
        pages = (entry.removeprefix(self._prefix) for entry in saved if entry.startswith(self._prefix))
        for number in sorted(map(int, pages)):
            page = msgspec.msgpack.decode(saved[f"{self._prefix}{number}"], type=dict[bytes, bytes])
            self._note(number, page)
            for key, row in page.items():
                if row:
                    rows[key] = msgspec.msgpack.decode(row, type=row_type)
                else:
                    rows.pop(key, None)
        return rows

    def save(self, rows: Mapping[bytes, Row]) -> None:
        """Write the rows in `changed`. One that is no longer in `rows` is written empty."""
        if not self.changed:
            return
        while self._pages and self._stored_rows > 2 * len(rows) + _SLACK_ROWS:
            number, keys = self._pages.popleft()
            self._stored_rows -= len(keys)
            self._output.state[f"{self._prefix}{number}"] = None
            for key in keys:
                if self._page_of.get(key) == number:
                    del self._page_of[key]
                    if key in rows:
                        self.changed.add(key)
        for page in self._paginate(rows):
            self._output.state[f"{self._prefix}{self._next_page}"] = page
            self._note(self._next_page, page)
        self.changed = set()

    def _paginate(self, rows: Mapping[bytes, Row]) -> Iterator[dict[bytes, bytes]]:
        page: dict[bytes, bytes] = {}
        size = 0
        for key in self.changed:
            page[key] = msgspec.msgpack.encode(rows[key]) if key in rows else b""
            size += len(key) + len(page[key]) + 5
            if size > MAX_PAGE_BYTES:
                yield page
                page, size = {}, 0
        if page:
            yield page

    def _note(self, number: int, page: Mapping[bytes, bytes]) -> None:
        self._pages.append((number, list(page)))
        self._page_of.update(dict.fromkeys(page, number))
        self._stored_rows += len(page)
        self._next_page = number + 1

    def forget(self, key: bytes) -> None:
        """Note that a row is gone. One that was never saved needs no note."""
        if key in self._page_of:
            self.changed.add(key)
        else:
            self.changed.discard(key)
