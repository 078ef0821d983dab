"""Decodes each verified segment once, and shows its events to every deep check."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sealtrail.base.partition import Partition
from sealtrail.chain.manifest import Manifest
from sealtrail.errors import UnavailableError
from sealtrail.policy.model import Policy
from sealtrail.reader.archive import Archive, records_in
from sealtrail.reader.duplicates import Deduplicator
from sealtrail.reader.events import Undecodable, decode_records
from sealtrail.reader.findings import Finding
from sealtrail.verify.events.approvals import Approvals
from sealtrail.verify.events.authorship import Authorship
from sealtrail.verify.events.check import Check
from sealtrail.verify.events.earlier import Earlier
from sealtrail.verify.events.intents import Intents
from sealtrail.verify.events.streams import Streams


class EventChecks:
    """`policy` is the auditor's own: no key found in the archive is trusted."""

    def __init__(self, archive: Archive, policy: Policy | None) -> None:
        self._archive, self._policy = archive, policy
        self._scratch = sqlite3.connect("")  # a file with no name, so that memory stays flat
        self._merger = Deduplicator()
        self._streams, self._authorship = Streams(self._scratch), Authorship(policy)
        self._earlier = Earlier(archive)
        self._approvals = Approvals(self._scratch, policy, self._earlier, self._merger)
        self._checks: list[Check] = [self._streams, Intents(self._scratch), self._authorship, self._approvals]
        self._next_sequence: dict[Partition, int] = {}

    def read(self, manifest: Manifest, verified: bytes | None) -> None:
        """Call for every manifest in turn, with its segment if that verified."""
        if manifest.content != "events":
            return
        if manifest.sequence != self._next_sequence.get(manifest.partition, 0):
            self._streams.from_start = False
        self._next_sequence[manifest.partition] = manifest.sequence + 1
        self._earlier.note(manifest, verified)
        records, schemas = records_in(manifest, verified), self._archive.schemas(manifest)
        with _explaining_disk_errors():
            for found in decode_records(manifest, records, schemas, self._undecodable):
                sighting = self._merger.see(found.event)
                found.resent, found.id_conflict = sighting == "resent", sighting == "conflict"
                for check in self._checks:
                    self._archive.report.add(check.see(found))

    def _undecodable(self, record: Undecodable) -> None:
        message, offset = f"The record cannot be decoded: {record.cause}.", record.sealed.record.offset
        finding = Finding(
            "undecodable", message, None, record.manifest.partition, offset, record.sealed.link.hex()
        )
        self._archive.report.add([finding])

    def finish(self) -> None:
        report = self._archive.report
        with _explaining_disk_errors():
            for check in self._checks:
                report.add(check.finish())
        self._merger.close()
        self._scratch.close()
        if self._streams.unclosed:
            report.unchecked.append(
                f"The tails of streams that have no end in the range: {self._streams.unclosed:,}."
            )
        if unjudged := self._approvals.unjudged:
            report.unchecked.append(f"Approvals of calls that no rule in a --policy marks: {unjudged:,}.")
        if alone := self._approvals.without_intent:
            report.unchecked.append(
                f"Outcomes that may have needed an approval, and whose intent was not found: {alone:,}."
            )
        if self._policy is None:
            report.unchecked.append(
                "Agents' signatures. Give the policy that lists their keys with --policy."
            )
        elif self._authorship.unsigned:
            report.unchecked.append(
                f"Unsigned events, whose agent is only claimed: {self._authorship.unsigned:,}."
            )


@contextmanager
def _explaining_disk_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise UnavailableError(
            f"--deep cannot keep its notes: {error}.", fix="Set TMPDIR to a folder with room."
        ) from None
