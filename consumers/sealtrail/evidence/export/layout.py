"""An export's four files. docs/evidence.md describes them."""

import json

from msgspec import Struct

from sealtrail.base.times import Span
from sealtrail.chain.checkpoint import Count
from sealtrail.chain.manifest import Hash, Time
from sealtrail.evidence.steps import evidence_row
from sealtrail.reader.events import SealedEvent
from sealtrail.reader.findings import Verdict

KIND = "sealtrail-export"
FORMAT = 2  # the newest
EVENTS, PROOFS, SOURCES, MANIFEST = FILES = (
    "events.jsonl",
    "proofs.ndjson",
    "sources.ndjson",
    "manifest.json",
)
MAX_LINE_BYTES = 64 << 20  # the manifest's limit too


class Selection(Struct, frozen=True):
    since: Time | None = None
    until: Time | None = None
    agents: tuple[str, ...] = ()  # none means all
    sessions: tuple[str, ...] = ()
    person: bool = False  # never who: the manifest is handed out, and the selection is sealed

    @property
    def span(self) -> Span:
        return Span(self.since, self.until)

    @property
    def format(self) -> int:
        """A checker that knows only format 1 would take these selections for whole agents."""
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
    holds: tuple[HoldNote, ...] | None  # None in format 2, as a case may be about somebody else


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


class RecordStep(_Step, frozen=True, tag="record"):
    index: Count
    skipped: tuple[Hash, ...]
    previous_link: Hash
    frame: bytes


class EndStep(_Step, frozen=True, tag="end"):
    skipped: tuple[Hash, ...]


Step = ManifestStep | SchemaStep | RecordStep | EndStep


def event_line(found: SealedEvent) -> bytes:
    """One spelling, so that lines are compared as bytes and no two JSON readers can differ on them."""
    row = evidence_row(found) | {"id_conflict": found.id_conflict}
    return json.dumps(row, separators=(",", ":"), allow_nan=False).encode() + b"\n"
