"""The interface of a check of events, and helpers for wording its findings."""

from collections.abc import Iterable
from typing import Protocol

from sealtrail.reader.events import SealedEvent
from sealtrail.reader.findings import Finding

MAX_NAME_CHARS = 120


class Check(Protocol):
    def see(self, found: SealedEvent) -> Iterable[Finding]:
        """Called for each event, a partition at a time and in offset order."""

    def finish(self) -> Iterable[Finding]: ...


def finding_at(found: SealedEvent, kind: str, message: str) -> Finding:
    """A finding about one event. Its id depends on the event's link."""
    manifest = found.manifest
    key = manifest.segment.key if manifest.segment else None
    return Finding(
        kind, message, key, manifest.partition, found.sealed.record.offset, found.sealed.link.hex()
    )


def shortened(text: object) -> str:
    """An agent's text, short enough for a message."""
    name = str(text)
    return name if len(name) <= MAX_NAME_CHARS else f"{name[:MAX_NAME_CHARS]}..."
