"""An export's files. docs/evidence.md describes them."""

import json
import os
from hashlib import sha256
from pathlib import Path
from typing import Literal

from msgspec import Struct

from sealtrail.base.times import Span
from sealtrail.chain.checkpoint import Count
from sealtrail.chain.manifest import Hash, Time
from sealtrail.errors import FormatError
from sealtrail.evidence.proof import ExcisionProof
from sealtrail.evidence.steps import Carried, evidence_row
from sealtrail.reader import SealedEvent, Verdict

KIND = "sealtrail-export"
FORMAT = 3  # the newest
ERASABLE_FORMAT = 3  # of an export that has events of the erasable topic
EVENTS, PROOFS, SOURCES, MANIFEST = FILES = (
    "events.jsonl",
    "proofs.ndjson",
    "sources.ndjson",
    "manifest.json",
)
ANCHORS = "anchors.ndjson"  # only if the archive has anchors, or the exporter gave a pin
READ_BYTES = 1 << 20
MAX_LINE_BYTES = 64 << 20  # the manifest's limit too


class Selection(Struct, frozen=True):
    since: Time | None = None
    until: Time | None = None
    agents: tuple[str, ...] = ()  # none means all
    sessions: tuple[str, ...] = ()
    person: bool = False  # it never says who, because the selection is handed out and sealed

    @property
    def span(self) -> Span:
        return Span(self.since, self.until)

    @property
    def format(self) -> int:
        """Sessions and persons need format 2: a format 1 checker would take them for whole agents."""
        return 2 if self.sessions or self.person else 1


class HoldNote(Struct, frozen=True):
    case: str
    since: Time | None
    until: Time | None


class Origin(Struct, frozen=True):
    """The archive, as the exporter found it in the range."""

    location: str
    verdict: Verdict
    problems: tuple[str, ...]
    holds: tuple[HoldNote, ...] | None  # None for sessions or a person, as a case may be about another


class FileRef(Struct, frozen=True):
    size: Count
    sha256: Hash


class ExportManifest(Struct, frozen=True):
    kind: str
    format: int
    exported_by: str
    exported_at: Time
    reason: str
    selection: Selection
    events: Count
    resent_left_out: Count
    undecodable_left_out: Count
    archive: Origin
    files: dict[str, FileRef]


class Source(Struct, frozen=True):
    """An object that events came from. Null is what a folder lacks, or the exporter could not read."""

    key: str
    sha256: str
    version_id: str | None
    locked_until: Time | None
    legal_hold: bool | None


class _Step(Struct, frozen=True, forbid_unknown_fields=True, tag_field="step"):
    pass


class ManifestStep(_Step, frozen=True, tag="manifest"):
    text: str


class SchemaStep(_Step, frozen=True, tag="schema"):
    text: str


class RecordStep(_Step, frozen=True, tag="record", omit_defaults=True):
    index: Count
    skipped: tuple[Hash, ...]
    previous_link: Hash
    frame: bytes
    content: Carried = ()


class ExcisionStep(_Step, frozen=True, tag="excision"):
    excision: ExcisionProof


class EndStep(_Step, frozen=True, tag="end"):
    skipped: tuple[Hash, ...]


Step = ManifestStep | SchemaStep | ExcisionStep | RecordStep | EndStep


def event_line(found: SealedEvent) -> bytes:
    """The only valid spelling of an event's line. Checkers compare it as bytes, without parsing it."""
    row = evidence_row(found) | {"id_conflict": found.id_conflict}
    return json.dumps(row, separators=(",", ":"), allow_nan=False).encode() + b"\n"


class HashedFile:
    """Hashes a file while it is written or read, so that the hash covers exactly the bytes used."""

    def __init__(self, path: Path, mode: Literal["rb", "xb"]) -> None:
        self._file, self._hash, self._size = path.open(mode), sha256(), 0

    def write(self, line: bytes) -> None:
        if len(line) > MAX_LINE_BYTES:
            raise FormatError("An event takes more than 64 MiB as a line.", fix="Choose a range without it.")
        self._file.write(self._hashed(line))

    def read_line(self) -> bytes:
        """Empty at the end. A line past the limit comes in pieces, none of which is valid."""
        return self._hashed(self._file.readline(MAX_LINE_BYTES))

    def finish(self) -> FileRef:
        if self._file.writable():
            self._file.flush()
            os.fsync(self._file.fileno())
        else:
            while self._hashed(self._file.read(READ_BYTES)):
                pass
        return FileRef(self._size, self._hash.hexdigest())

    def close(self) -> None:
        self._file.close()

    def _hashed(self, data: bytes) -> bytes:
        self._hash.update(data)
        self._size += len(data)
        return data


def files_in(folder: Path) -> tuple[str, ...]:
    """The manifest comes last."""
    return (ANCHORS, *FILES) if (folder / ANCHORS).exists() else FILES
