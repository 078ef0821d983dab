"""Reads the proofs and the events side by side, and ties each line to the sealer's signature."""

from collections.abc import Callable, Iterator

import msgspec

from sealtrail.chain.keys import Keyring
from sealtrail.chain.manifest import Manifest
from sealtrail.chain.tree import check_range
from sealtrail.errors import FormatError
from sealtrail.events.schema import Schema
from sealtrail.evidence.export import layout
from sealtrail.evidence.export.files import HashedFile
from sealtrail.evidence.export.layout import EVENTS, PROOFS, Selection, Step
from sealtrail.evidence.steps import claimed_event, schemas_for, signed_schema, trusted_manifest
from sealtrail.reader.duplicates import Deduplicator
from sealtrail.reader.events import SealedEvent
from sealtrail.reader.findings import Finding, Report

MAX_NAMED_LINES = 10  # one line removed shifts all after it
_STEP: msgspec.json.Decoder[Step] = msgspec.json.Decoder(Step)


class LineCheck:
    def __init__(
        self, events: HashedFile, selection: Selection, keyring: Keyring, merger: Deduplicator, report: Report
    ) -> None:
        self._events, self._keyring, self._merger, self._report = events, keyring, merger, report
        self._span, self._agents = selection.span, frozenset(selection.agents)
        self._sessions = frozenset(selection.sessions)
        self._schemas: dict[str, Schema] = {}
        self._proof_line = self._event_line = self._right_lines = self._wrong_lines = 0

    def run(self, proofs: HashedFile, advance: Callable[[int], None]) -> None:
        steps, last, first_line = self._steps(proofs), None, 1
        try:
            for step in steps:
                if not isinstance(step, layout.ManifestStep):
                    raise FormatError("a sealer's manifest is missing here")
                manifest = trusted_manifest(step.text, self._keyring)
                place = (manifest.partition, manifest.sequence)
                if manifest.content != "events" or (last and place <= last):
                    raise FormatError("the manifest is repeated, out of order or of another topic")
                self._check_segment(manifest, steps)
                advance(self._event_line + 1 - first_line)
                last, first_line = place, self._event_line + 1
        except FormatError as error:
            message = f"Line {self._proof_line:,}: {error}. Events from line {first_line:,} on are unproven."
            self._report.add([Finding("proof-invalid", message, PROOFS)])
            return
        if self._events.read_line():
            self._event_line += 1
            self._wrong("is one more than there are proofs: a line was added")
        if (more := self._wrong_lines - MAX_NAMED_LINES) > 0:
            self._report.add([Finding("export-altered", f"{more:,} more lines are wrong.", EVENTS)])

    def _steps(self, proofs: HashedFile) -> Iterator[Step]:
        while line := proofs.read_line():
            self._proof_line += 1
            try:
                yield _STEP.decode(line)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                raise FormatError("it is malformed") from None

    def _check_segment(self, manifest: Manifest, steps: Iterator[Step]) -> None:
        self._right_lines = 0  # they count only once the segment's whole proof holds
        check_range(manifest.start.tree, manifest.end.tree, self._runs(manifest, steps))
        self._report.manifests += 1
        self._report.segments += 1
        self._report.records += self._right_lines

    def _runs(self, manifest: Manifest, steps: Iterator[Step]) -> Iterator[tuple[int, list[bytes]]]:
        """Yields one segment's leaves as `check_range` takes them, and checks each event's line."""
        schemas = schemas_for(manifest, self._schemas)
        for step in steps:
            match step:
                case layout.RecordStep(index, skipped, previous_link, frame):
                    found = claimed_event(manifest, index, bytes.fromhex(previous_link), frame, schemas)
                    yield index, list(map(bytes.fromhex, skipped))
                    yield index + 1, [found.sealed.link]
                    self._right_lines += self._check_line(found)
                case layout.SchemaStep(text):
                    schema = signed_schema(manifest, text)
                    self._schemas[schema.sha256] = schema
                    schemas = schemas_for(manifest, self._schemas)
                case layout.EndStep(skipped):
                    yield manifest.end.tree_size, list(map(bytes.fromhex, skipped))
                    return
                case _:
                    break
        raise FormatError("a segment's proof is cut short")

    def _check_line(self, found: SealedEvent) -> bool:
        self._event_line += 1
        sighting = self._merger.see(found.event)
        found.id_conflict = sighting == "conflict"
        line, expected = self._events.read_line(), layout.event_line(found)
        if not line:
            self._wrong("is missing", found)
        elif line == expected[:-1] + b"\r\n" or line == b"\xef\xbb\xbf" + expected:
            self._wrong("was saved again with CRLF or a byte-order mark: get an untouched copy", found)
        elif line != expected:
            self._wrong(
                "is not the sealed event: it was changed, or lines were added, removed or moved", found
            )
        elif sighting == "resent":
            self._wrong("repeats an earlier event", found)
        elif not self._span.holds(found.sealed.record.time_ms) or (
            self._agents and found.event.get("agent_id") not in self._agents
        ):
            self._wrong("is outside the agents or the range that the manifest names", found)
        elif self._sessions and found.event.get("session_id") not in self._sessions:
            self._wrong("is outside the sessions that the manifest names", found)
        else:
            return True
        return False

    def _wrong(self, what: str, found: SealedEvent | None = None) -> None:
        self._wrong_lines += 1
        if self._wrong_lines <= MAX_NAMED_LINES:
            message = f"Line {self._event_line:,} {what}."
            partition, offset = (
                (found.manifest.partition, found.sealed.record.offset) if found else (None, None)
            )
            self._report.add([Finding("export-altered", message, EVENTS, partition, offset, message)])
