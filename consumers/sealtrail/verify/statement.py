"""What was checked, against what, when and by which release: what a verdict needs to be filed."""

import base64
from collections.abc import Iterator, Sequence
from datetime import datetime
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cryptography.hazmat.primitives.hashes import SHA256
from msgspec import Struct
from msgspec.structs import replace

from sealtrail.base.text import counted
from sealtrail.base.times import (
    ALL_TIME,
    NS_PER_MS,
    NS_PER_SECOND,
    Span,
    format_ns,
    format_time,
    to_ms,
    to_ns,
)
from sealtrail.chain.checkpoint import parse_checkpoint
from sealtrail.chain.keys import Keyring, PublicKey
from sealtrail.chain.note import Note, format_notes
from sealtrail.officers import Officers
from sealtrail.policy.model import Policy
from sealtrail.reader import Archive

if TYPE_CHECKING:
    from sealtrail.notaries.trust import AnchorTrust

MAX_LINES = 20  # of pins, roots and officers each, for a person. JSON has all.

Subject = Literal["archive", "export", "proof"]


class TrustedKey(Struct, frozen=True):
    key: str
    valid_from: str | None
    valid_until: str | None

    def __str__(self) -> str:
        bounds = (("from", self.valid_from), ("until", self.valid_until))
        return self.key + "".join(f" {word}={time}" for word, time in bounds if time)


class PinnedCheckpoint(Struct, frozen=True):
    origin: str
    size: int
    root: str
    sequence: int | None  # None in a live pin


class GivenPin(Struct, frozen=True):
    """One --pin. An export's pin is only a hash, and has no checkpoints."""

    given_as: str
    sha256: str  # of the checkpoints as `checkpoint` prints them, however the file was saved
    checkpoints: tuple[PinnedCheckpoint, ...] = ()

    def __str__(self) -> str:
        if not (count := len(self.checkpoints)):
            return f"the export's SHA-256 {self.sha256}"
        return f"{self.given_as}: {counted(count, 'checkpoint')}, SHA-256 {self.sha256}"


class TrustedRoot(Struct, frozen=True):
    subject: str
    sha256: str

    def __str__(self) -> str:
        return f"time stamps under {self.subject}, SHA-256 {self.sha256}"


class RequiredAnchors(Struct, frozen=True):
    """A witness's URL is left out, since it may hold a login."""

    tsa_roots: tuple[TrustedRoot, ...]
    witnesses: tuple[str, ...]  # their keys
    quorum: str | None
    origin: str | None  # None if it follows from the keys
    within_seconds: float

    def lines(self) -> list[str]:
        origin = f", in the log {self.origin}" if self.origin else ""
        lines = [f"required within {self.within_seconds:,.15g} s{origin}", *_first(self.tsa_roots)]
        lines += [f"cosigned by {self.quorum}"] * bool(self.quorum)
        return lines + [f"witness {key}" for key in self.witnesses]


class TrustedOfficers(Struct, frozen=True):
    since: str
    keys: tuple[TrustedKey, ...]

    def lines(self) -> list[str]:
        return [f"must sign from {self.since} on", *_first(self.keys)]


class Statement(Struct, frozen=True):
    """Times are RFC 3339. A proof or an export has, from `endpoint` on, at most `deep` and its policy."""

    subject: Subject
    location: str
    checked_at: str
    version: str
    since: str | None  # the range that was asked for, or an export's own
    until: str | None
    keys: tuple[TrustedKey, ...]
    pins: tuple[GivenPin, ...]
    anchors: RequiredAnchors | None
    endpoint: str | None = None
    sealed_from: str | None = None  # the start of the oldest period that was checked
    sealed_until: str | None = None  # every partition is sealed up to here
    checkpoint_sha256: str | None = None  # what a pin taken at this moment would have
    retain_days: int | None = None
    content_retain_days: int | None = None
    personal_data_days: int | None = None
    deep: bool = False
    policy_sha256: str | None = None
    policy_requires: tuple[str, ...] = ()  # of what `verify` can judge
    officers: TrustedOfficers | None = None  # a report judges releases by them even if it is not deep

    def facts(self) -> Iterator[tuple[str, list[str]]]:
        """Labels, each with its lines. The text and the page both show these."""
        yield self.subject.capitalize(), [self.location + f" at {self.endpoint}" * bool(self.endpoint)]
        yield "Range", self._range()
        if self.checkpoint_sha256:
            yield "Checkpoint", [f"SHA-256 {self.checkpoint_sha256}"]
        yield "Keys", list(map(str, self.keys))
        yield "Pins", _first(self.pins) or ["none"]
        yield "Anchors", self.anchors.lines() if self.anchors else ["none required"]
        if self.subject == "archive":
            yield "Retention", [self._retention()]
        if self.deep:
            yield "Policy", [f"SHA-256 {self.policy_sha256}" if self.policy_sha256 else "none"]
        if self.officers:
            yield "Officers", self.officers.lines()
        yield "Checked", [f"at {self.checked_at} by sealtrail {self.version}"]

    def _range(self) -> list[str]:
        if self.subject == "proof":
            return ["one event"]
        lines = [f"from {self.since or 'the start'} to {self.until or 'the end'}"]
        if self.sealed_from and self.sealed_until:
            lines.append(f"read from {self.sealed_from}; every partition is sealed to {self.sealed_until}")
        return lines

    def _retention(self) -> str:
        figures = {
            "objects": self.retain_days,
            "content": self.content_retain_days != self.retain_days and self.content_retain_days,
            "personal data": self.personal_data_days,
        }
        given = (f"{what} {counted(days, 'day')}" for what, days in figures.items() if days)
        return ", ".join(given) or "none given"


def given_pin(path: Path, pin: Sequence[Note] | str) -> GivenPin:
    """`pin` is the file's checkpoints, or an export's hash."""
    if isinstance(pin, str):
        return GivenPin(str(path), pin)
    checkpoints = tuple(
        PinnedCheckpoint(one.log.origin, one.size, base64.b64encode(one.root).decode(), one.sequence)
        for one in (parse_checkpoint(note.text) for note in pin)
    )
    return GivenPin(str(path), _digest(pin), checkpoints)


def statement_of(
    subject: Subject,
    location: str,
    checked_at: datetime,
    keyring: Keyring,
    pins: Sequence[GivenPin],
    trust: "AnchorTrust | None",
    span: Span = ALL_TIME,
) -> Statement:
    return Statement(
        subject=subject,
        location=location if "://" in location else str(Path(location).absolute()),
        checked_at=format_time(checked_at),
        version=metadata.version("sealtrail"),
        since=_exact(to_ns(span.since)) if span.since else None,
        until=_exact(to_ns(span.until)) if span.until else None,
        keys=tuple(map(_key, keyring)),
        pins=tuple(pins),
        anchors=_required(trust) if trust else None,
    )


def archive_statement(
    archive: Archive,
    span: Span,
    pins: Sequence[GivenPin],
    trust: "AnchorTrust | None",
    *,
    deep: bool = False,
    policy: Policy | None = None,
) -> Statement:
    """Call it once the archive has been verified."""
    store, start, end = archive.store, archive.report.oldest_period_start, archive.sealed_until()
    heads = [head.note for head in archive.heads.values() if head]
    return replace(
        statement_of("archive", store.location, archive.retention.now, archive.keyring, pins, trust, span),
        endpoint=store.endpoint,
        sealed_from=format_time(start) if start else None,
        sealed_until=format_time(end) if end and len(heads) == len(archive.heads) else None,
        checkpoint_sha256=_digest(heads) if heads else None,
        retain_days=archive.retention.days,
        content_retain_days=archive.content.days,
        personal_data_days=archive.content.personal_data_days,
        deep=deep,
        policy_sha256=policy.sha256 if deep and policy else None,
        policy_requires=_requirements(policy, archive.report.newest_sealed_at) if deep and policy else (),
        officers=_officers(policy.officers) if policy and policy.officers else None,
    )


def _requirements(policy: Policy, newest: datetime | None) -> tuple[str, ...]:
    """Officers whose `since` lies after all that was checked required nothing."""
    signed_acts = newest and policy.officers.govern(to_ms(newest))
    rules = {"signatures": policy.signers, "approvals": policy.approvals, "signed acts": signed_acts}
    return tuple(name for name, given in rules.items() if given)


def _officers(officers: Officers) -> TrustedOfficers:
    return TrustedOfficers(_exact(officers.since_ms * NS_PER_MS), tuple(map(_key, officers.keys)))


def _key(key: PublicKey) -> TrustedKey:
    return TrustedKey(
        key.format(), *(None if ns is None else _exact(ns) for ns in (key.from_ns, key.until_ns))
    )


def _required(trust: "AnchorTrust") -> RequiredAnchors:
    roots = (
        TrustedRoot(root.subject.rfc4514_string(), root.fingerprint(SHA256()).hex()) for root in trust.roots
    )
    return RequiredAnchors(
        tsa_roots=tuple(roots),
        witnesses=tuple(witness.format() for witness in trust.witnesses),
        quorum=trust.policy.describe(trust.policy.quorum) if trust.policy and trust.policy.quorum else None,
        origin=trust.origin,
        within_seconds=trust.allowance.total_seconds(),
    )


def _digest(notes: Sequence[Note]) -> str:
    return sha256(format_notes(notes).encode()).hexdigest()


def _exact(ns: int) -> str:
    """With a fraction of a second only if there is one."""
    return format_ns(ns) if ns % NS_PER_SECOND else f"{format_ns(ns).partition('.')[0]}Z"


def _first(items: Sequence[object]) -> list[str]:
    more = len(items) - MAX_LINES
    return [*map(str, items[:MAX_LINES]), *[f"and {more:,} more, which `verify --json` lists"] * (more > 0)]
