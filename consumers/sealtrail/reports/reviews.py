"""A review says who examined a period, and what they saw. It is the `details` of an operator's action."""

from datetime import datetime
from hashlib import sha256

import msgspec
from msgspec import Struct

from sealtrail.base.files import format_version
from sealtrail.chain.manifest import Time
from sealtrail.chain.note import format_notes
from sealtrail.errors import FormatError
from sealtrail.events.schema import Event
from sealtrail.reader import Archive, Verdict

ACTION = "reviewed"
FORMAT = 1
MAX_LISTED_HEADS = 1000  # so that the review fits in one event; `checkpoint_sha256` covers any number
MAX_LISTED_PROBLEMS = 100


class NewerReviewError(FormatError):
    pass


class Head(Struct, frozen=True):
    topic: str
    partition: int
    generation: int
    sequence: int
    size: int
    root: str


class Review(Struct, frozen=True):
    format: int
    since: Time
    until: Time
    verdict: Verdict
    records: int
    problems: list[str]  # ids
    accepted: list[str]
    notes: list[str]  # kinds
    unchecked: list[str]
    sealed_until: Time | None  # every partition was sealed up to here
    checkpoint_sha256: str
    checkpoint: list[Head]


def pin_of(archive: Archive) -> bytes:
    """What `sealtrail checkpoint` prints."""
    return format_notes(head.note for head in archive.heads.values() if head).encode()


def review_of(archive: Archive, since: datetime, until: datetime) -> Review:
    """Call it once the period has been verified."""
    report, heads = archive.report, list(archive.last_manifests.values())
    return Review(
        format=FORMAT,
        since=since,
        until=until,
        verdict=report.verdict,
        records=report.records,
        problems=[finding.id for finding in report.problems[:MAX_LISTED_PROBLEMS]],
        accepted=[finding.id for finding in report.accepted[:MAX_LISTED_PROBLEMS]],
        notes=sorted({note.kind for note in report.notes}),
        unchecked=report.unchecked,
        sealed_until=archive.sealed_until(),
        checkpoint_sha256=sha256(pin_of(archive)).hexdigest(),
        checkpoint=[
            Head(*m.partition, m.log.generation, m.sequence, m.end.tree_size, m.end.tree.root.hex())
            for m in heads[:MAX_LISTED_HEADS]
        ],
    )


def read_review(event: Event) -> Review | None:
    if (event["kind"], event.get("action")) != ("operator_action", ACTION):
        return None
    try:
        if format_version(event["details"]) > FORMAT:
            raise NewerReviewError
        return msgspec.json.decode(event["details"], type=Review)
    except (msgspec.DecodeError, RecursionError):
        return None
