"""Tells an event that its producer sent again from a new one, within one partition's recent past."""

from collections import OrderedDict
from hashlib import sha256

from sealtrail.base.varint import decode_long
from sealtrail.errors import FormatError
from sealtrail.events.schema import PREFIX_BYTES
from sealtrail.rules.processor import Output, Saved, entries_under

# Digests are kept and forgotten a page at a time. A page's bounds follow from the time and offset alone, so
# a replay that starts anywhere soon remembers exactly what the live run did.
PAGE_MS = 60_000
PAGE_OFFSETS = 1024
HORIZON_MS = 60 * PAGE_MS
HORIZON_OFFSETS = 64 * PAGE_OFFSETS
_DIGEST_BYTES = 12
_ENTRY = "seen/"

_Page = tuple[int, int]  # a minute, and a block of offsets


class RecentDuplicates:
    def __init__(self, output: Output, saved: Saved) -> None:
        self._output = output
        self._pages: OrderedDict[_Page, list[bytes]] = OrderedDict()
        self._page_of: dict[bytes, _Page] = {}
        self._open: tuple[_Page, list[bytes]] = ((-1, -1), [])
        self._open_entry = ""
        self._last_ms = -1
        for page, digests in sorted(entries_under(saved, _ENTRY, tuple[_Page, list[bytes]])):
            self._pages[page] = digests
            self._page_of.update(dict.fromkeys(digests, page))

    def is_copy(self, offset: int, time_ms: int, value: bytes, numbering: tuple[int, int]) -> bool:
        """Compares all bytes outside the range `numbering`, and remembers this event or copy anew."""
        page, digests = self._open
        if time_ms != self._last_ms or offset // PAGE_OFFSETS != page[1]:
            page, digests = self._turn_to(offset, time_ms)
        digest = sha256(value[: numbering[0]] + value[numbering[1] :]).digest()[:_DIGEST_BYTES]
        seen_in = self._page_of.get(digest)
        if seen_in != page:
            self._page_of[digest] = page
            digests.append(digest)
            self._output.state[self._open_entry] = self._open
        return seen_in is not None

    def _turn_to(self, offset: int, time_ms: int) -> tuple[_Page, list[bytes]]:
        self._last_ms = time_ms
        if (page := (time_ms // PAGE_MS, offset // PAGE_OFFSETS)) != self._open[0]:
            self._forget_far_from(page)
            self._open, self._open_entry = (page, self._pages.setdefault(page, [])), _entry(page)
        return self._open

    def _forget_far_from(self, page: _Page) -> None:
        while self._pages:
            oldest = next(iter(self._pages))
            # Either way: a clock can be set back, and a topic made anew.
            minutes, blocks = abs(page[0] - oldest[0]), abs(page[1] - oldest[1])
            if minutes * PAGE_MS <= HORIZON_MS and blocks * PAGE_OFFSETS <= HORIZON_OFFSETS:
                return
            for digest in self._pages.pop(oldest):
                if self._page_of.get(digest) == oldest:
                    del self._page_of[digest]
            self._output.state[_entry(oldest)] = None


def _entry(page: _Page) -> str:
    return f"{_ENTRY}{page[0]}/{page[1]}"


def find_numbering(value: bytes) -> tuple[int, int]:
    """Where `stream_id` and `stream_seq` stand, the fourth and fifth field, which a retry may change."""
    try:
        start = PREFIX_BYTES
        for _ in range(3):
            size, start = decode_long(value, start)
            start += size
        size, end = decode_long(value, start)
        return start, decode_long(value, end + size)[1]
    except (FormatError, IndexError):
        return 0, 0  # no recorder wrote it, so only the very same bytes are a copy
