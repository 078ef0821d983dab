"""What verification found, and the verdict that follows from it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Literal, NamedTuple

from sealtrail.base.partition import Partition
from sealtrail.base.times import format_time
from sealtrail.chain.manifest import Period
from sealtrail.errors import FormatError
from sealtrail.reader.cold import Cold
from sealtrail.reader.fixed import FixedHistory

Verdict = Literal["intact", "incomplete", "tampered"]
Level = Literal["note", "incomplete", "tampered"]
Question = Literal["integrity", "conduct"]
ExcisionStanding = Literal["sealed", "pending", "unconfirmed", "invalid"]

LEVELS: dict[str, Level] = {
    "record-altered": "tampered",
    "object-altered": "tampered",
    "object-missing": "tampered",
    "object-hidden": "tampered",
    "foreign-version": "tampered",
    "lock-absent": "tampered",
    "chain-broken": "tampered",
    "manifest-wrong": "tampered",
    "content-altered": "tampered",
    "content-missing": "tampered",
    "excision-invalid": "tampered",
    "release-invalid": "tampered",
    "hold-unflagged": "tampered",
    "act-unsigned": "tampered",
    "pin-invalid": "tampered",
    "pin-conflict": "tampered",
    "anchor-conflict": "tampered",
    "signature-bad": "tampered",
    "signature-missing": "tampered",
    "approval-missing": "tampered",
    "approval-bad": "tampered",
    "approval-reused": "tampered",
    "proof-invalid": "tampered",
    "export-altered": "tampered",
    "nothing": "incomplete",
    "cold": "incomplete",
    "stream-hole": "incomplete",
    "declared-loss": "incomplete",
    "new-generation": "incomplete",
    "compacted": "incomplete",
    "uncovered": "incomplete",
    "retention-unknown": "incomplete",
    "retention-short": "incomplete",
    "excision-unconfirmed": "incomplete",
    "release-unconfirmed": "incomplete",
    "excised-early": "incomplete",
    "pin-beyond": "incomplete",
    "pin-expired": "incomplete",
    "signed-then-lost": "incomplete",
    "pin-unreached": "incomplete",
    "unanchored": "incomplete",
    "anchored-late": "incomplete",
    "witness-ahead": "incomplete",
    "written-late": "incomplete",
    "anchor-pending": "note",
    "anchor-expired": "note",
    "sealed-late": "note",
    "expired": "note",
    "content-expired": "note",
    "excision-pending": "note",
    "excision-unfinished": "note",
    "release-pending": "note",
    "orphan": "note",
    "stray": "note",
    "source-problem": "note",
    "open-period": "note",
    "topic-settings": "note",
    "unknown-schema": "note",
    "undecodable": "note",
    "no-outcome": "note",
    "backdated": "note",
    "future-dated": "note",
    "id-conflict": "note",
}
NEVER_ACCEPTED = {
    "record-altered",
    "object-altered",
    "content-altered",
    "chain-broken",
    "manifest-wrong",
    "pin-conflict",
    "anchor-conflict",
    "nothing",
}
# These are about what was done and recorded. An archive that has them may be exactly as it was sealed.
CONDUCT = {
    "signature-bad",
    "signature-missing",
    "approval-missing",
    "approval-bad",
    "approval-reused",
    "act-unsigned",
    "stream-hole",
    "undecodable",
    "no-outcome",
    "backdated",
    "future-dated",
    "id-conflict",
}
MAX_LISTED = {"note": 100, "incomplete": 10_000, "tampered": 10_000}  # of each kind; the rest are counted
MAX_LISTED_COLD = 100  # years of segments may be, and `Report.cold` sums them up
# For a list of what was not searched.
UNVERIFIED_PART = "the part of the archive that does not verify, which `sealtrail verify` names"
_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    object: str | None = None
    partition: Partition | None = None
    offset: int | None = None
    # A detail that goes into the id, such as a version's hash, so that accepting this accepts no other.
    evidence: str = ""

    @property
    def level(self) -> Level:
        return LEVELS[self.kind]

    @property
    def question(self) -> Question:
        return "conduct" if self.kind in CONDUCT else "integrity"

    @property
    def id(self) -> str:
        return sha256(
            ascii([self.kind, self.object, str(self.partition), self.offset, self.evidence]).encode()
        ).hexdigest()[:32]

    @property
    def can_be_accepted(self) -> bool:
        return self.level != "note" and self.kind not in NEVER_ACCEPTED

    def __str__(self) -> str:
        return ": ".join(
            str(part) for part in (self.kind, self.object or self.partition, self.message) if part
        )


def cold(key: str, partition: Partition | None = None, period: Period | None = None) -> Finding:
    """`period` is a segment's."""
    times = (format_time(period.start), format_time(period.end)) if period else ()
    return Finding(
        "cold", "It is in cold storage, and was not read.", key, partition, evidence=" ".join(times)
    )


class ListedExcision(NamedTuple):
    key: str
    by: str
    reason: str
    at: str
    records: int
    scheduled: bool
    standing: ExcisionStanding
    signed: bool = False  # or else `by` is only claimed


@dataclass
class Report:
    accepted_ids: Collection[str] = ()
    problems: list[Finding] = field(default_factory=list)
    accepted: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    unlisted: Counter[str] = field(default_factory=Counter)
    unchecked: list[str] = field(default_factory=list)
    records: int = 0  # of the events topic
    other_records: int = 0
    segments: int = 0
    manifests: int = 0
    newest_sealed_at: datetime | None = None
    oldest_period_start: datetime | None = None
    excisions: list[ListedExcision] = field(default_factory=list)
    without_content: Counter[str] = field(default_factory=Counter)  # records, by what became of it
    fixed: FixedHistory | None = None  # None unless the auditor asked for anchors
    cold: Cold = field(default_factory=Cold)
    _listed: Counter[str] = field(default_factory=Counter)
    _ids: set[str] = field(default_factory=set)

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding.id in self._ids:
                continue
            is_accepted = finding.can_be_accepted and finding.id in self.accepted_ids
            if (is_cold := finding.kind == "cold") and not is_accepted:
                self.cold.add(finding.object or "", finding.evidence)
            if is_accepted:
                self.accepted.append(finding)
            elif self._listed[finding.kind] < (MAX_LISTED_COLD if is_cold else MAX_LISTED[finding.level]):
                self._listed[finding.kind] += 1
                (self.notes if finding.level == "note" else self.problems).append(finding)
            else:
                self.unlisted[finding.kind] += 1
                continue
            self._ids.add(finding.id)

    @property
    def verdict(self) -> Verdict:
        levels = {problem.level for problem in self.problems}
        return "tampered" if "tampered" in levels else "incomplete" if levels else "intact"


def parse_accepted(text: str) -> set[str]:
    """Each line starts with a finding's id, and may go on with an explanation. `#` starts a comment."""
    ids = set()
    for number, line in enumerate(text.splitlines(), 1):
        if words := line.partition("#")[0].lower().split():
            if not _ID.fullmatch(words[0]):
                raise FormatError(f"line {number} does not start with a finding's id, as verify prints it")
            ids.add(words[0])
    return ids
