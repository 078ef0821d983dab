"""Fetches a segment's content object, checks each record of it against its frame, and joins the two."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from itertools import takewhile

from sealtrail.archive import History, Store, Stored, history_of
from sealtrail.base.text import cut
from sealtrail.base.times import format_time, to_ms
from sealtrail.chain import names
from sealtrail.chain.blocks import LISTED_BYTES, computed_hashes, hashes_in, sealed_hashes
from sealtrail.chain.content import EMPTY_OBJECT, Content, content_headers, fits, parse_content_object
from sealtrail.chain.excision import MAX_CLOCK_SKEW, Offsets
from sealtrail.chain.links import Record, parse_frame
from sealtrail.chain.manifest import MAX_SEGMENT_BYTES, Manifest
from sealtrail.chain.segment import parse_blocks
from sealtrail.errors import ConfigError, FormatError, UnavailableError
from sealtrail.reader.checks import UNPACK_MARGIN_BYTES, about
from sealtrail.reader.content_terms import NEVER, ContentTerms, owed_until
from sealtrail.reader.findings import Finding
from sealtrail.reader.records import ContentState, SealedRecord

MAX_READS = 10  # of an object that excisions keep rewriting
EARLIER_SEQUENCES = 16  # how far back an orphan that holds a segment's records is looked for
MAX_OFFSETS_CHARS = 200  # in a message
MAX_ORPHAN_BYTES = 8 << 30  # unpacked, a block at a time
_MS_PER_DAY = 86_400_000


@dataclass
class FetchedContent:
    data: bytes | None = None
    findings: list[Finding] = field(default_factory=list)
    gone: dict[ContentState, Offsets] = field(default_factory=dict)  # the records whose content is not shown

    @property
    def is_damaged(self) -> bool:
        return "damaged" in self.gone


def fetch_content(terms: ContentTerms, manifest: Manifest, segment: bytes, now: datetime) -> FetchedContent:
    """`segment` has verified."""
    with explaining_access(terms.store):
        history, stored = _newest(terms, now)
        check = _Check(terms, manifest, now)
        if terms.excised.runs or not stored or not _is_whole(terms, manifest, segment, stored.data):
            check.compare(segment, stored)
        check.judge_storage(history, stored)
        if check.excised and not check.remains:
            check.remains = _lies_elsewhere(terms, manifest, history, check.excised)
    return check.result(stored)


def check_has_no_content(manifest: Manifest, segment: bytes) -> FetchedContent:
    """For a manifest of format 2 that names no content object."""
    records = (one for count, block in _blocks(manifest, segment) for one in hashes_in(block, count))
    if owed := Offsets.of(offset for offset, hashes, _ in records if hashes):
        message = "It names no content object, though its records have content."
        return FetchedContent(None, [about(manifest, "manifest-wrong", message)], {"damaged": owed})
    return FetchedContent()


def with_content(
    records: Iterator[SealedRecord], manifest: Manifest, fetched: FetchedContent
) -> Iterator[SealedRecord]:
    """Adds to each record the content that `fetch_content` found to fit it, or says why there is none."""
    contents, gone = _Contents(fetched.data, manifest), fetched.gone.items()
    for record, index, previous_link, link, *_ in records:
        state: ContentState = "present"
        for reason, offsets in gone:
            state = reason if record.offset in offsets else state
        content = contents.take(record.offset) if state == "present" else ()
        # Content that no frame asks for is a finding, and is never shown.
        shown = content if content and content_headers(record.headers) else ()
        yield SealedRecord(record, index, previous_link, link, shown, state)


@contextmanager
def explaining_access(store: Store) -> Iterator[None]:
    try:
        yield
    except (UnavailableError, ConfigError) as error:
        if not store.has_locks:
            raise
        raise UnavailableError(
            f"The events' content, in {store.location}, could not be checked. {error.problem}",
            fix="Use credentials that can read that bucket too, as the auditor's role can. If it has moved, "
            "name it in archive.content_bucket or SEALTRAIL_ARCHIVE_CONTENT_BUCKET.",
            code=error.code,
        ) from None


def _blocks(manifest: Manifest, segment: bytes) -> Iterator[tuple[int, bytes]]:
    return parse_blocks(
        segment, (manifest.segment.unpacked_size if manifest.segment else 0) + UNPACK_MARGIN_BYTES
    )


def _is_whole(terms: ContentTerms, manifest: Manifest, segment: bytes, content: bytes) -> bool:
    """True only if `_Check.compare`, which is slower and names what is wrong, would find nothing."""
    if not content.startswith(EMPTY_OBJECT):
        return False
    blocks = parse_blocks(content, terms.reference.unpacked_size + UNPACK_MARGIN_BYTES)
    try:
        sealed = _summary(sealed_hashes(block, count) for count, block in _blocks(manifest, segment))
        computed = _summary(computed_hashes(block, count) for count, block in blocks)
    except FormatError:
        return False
    return sealed is not None and sealed == computed and sealed[0] == terms.reference.record_count


def _summary(listings: Iterable[bytes | None]) -> tuple[int, bytes] | None:
    """How many records are listed, and a hash of all."""
    size, digest = 0, sha256()
    for listed in listings:
        if listed is None:
            return None
        size += len(listed)
        digest.update(listed)
    return size // LISTED_BYTES, digest.digest()


def _newest(terms: ContentTerms, now: datetime) -> tuple[History, Stored | None]:
    """An excision writes a new version and then deletes the old, perhaps just after it was listed here."""
    for _ in range(MAX_READS):
        history = history_of(terms.store, terms.reference.key)
        if not history.versions or (history.hidden and terms.expires_at <= now):
            return history, None
        if history.versions[-1].size > MAX_SEGMENT_BYTES:
            return history, Stored(b"")
        if stored := terms.store.get(history.key, history.versions[-1]):
            return history, stored
    raise UnavailableError(f"{terms.reference.key} keeps changing while it is read.")


class _Contents:
    """Reads a content object in step with its segment."""

    def __init__(self, data: bytes | None, manifest: Manifest) -> None:
        self.fault: str | None = None
        self.passed_over = 0  # records that nobody asked for
        size = manifest.content_object.unpacked_size if manifest.content_object else 0
        self._contents = iter(()) if data is None else parse_content_object(data, size + UNPACK_MARGIN_BYTES)
        self._next = self._read()

    def take(self, offset: int) -> tuple[bytes, ...]:
        while self._next and self._next.offset <= offset:
            content, self._next = self._next, self._read()
            if content.offset == offset:
                return content.headers
            self.passed_over += 1
        return ()

    @property
    def has_others(self) -> bool:
        return bool(self.passed_over or self._next)

    def _read(self) -> Content | None:
        try:
            return next(self._contents, None)
        except FormatError as error:
            self.fault = error.problem
            return None


class _Check:
    def __init__(self, terms: ContentTerms, manifest: Manifest, now: datetime) -> None:
        self._terms, self._manifest, self._now = terms, manifest, now
        self._findings: list[Finding] = []
        self._absent: list[int] = []
        self._unfit: list[int] = []
        self._early: dict[str, list[int]] = {}  # by the excision's key
        self.excised: dict[int, Record] = {}  # each with only its content's hashes
        self.remains = False

    def compare(self, segment: bytes, stored: Stored | None) -> None:
        contents, named = _Contents(stored.data if stored else None, self._manifest), self._terms.excised
        owed = added = 0
        for count, block in _blocks(self._manifest, segment):
            for offset, hashes, position in hashes_in(block, count):
                content = contents.take(offset)
                owed += bool(hashes)
                if not hashes:
                    added += bool(content)
                elif named.runs and offset in named:
                    self._note_excised(parse_frame(block, position)[0])
                    self.remains |= bool(content)
                elif not content:
                    (self._unfit if contents.fault else self._absent).append(offset)
                elif hashes != tuple([sha256(header).digest() for header in content]):
                    self._unfit.append(offset)
        if self._unfit:
            why = f"cannot be read: {contents.fault}" if contents.fault else "does not have its sealed hash"
            self._found("content-altered", f"The content {_at(self._unfit)} {why}.", self._unfit)
        elif contents.fault:
            self._found("content-altered", f"It cannot be read to its end: {contents.fault}.")
        if added or contents.has_others:
            self._found("content-altered", "It holds content that belongs to no record of its segment.")
        if owed != self._terms.reference.record_count:
            self._found("manifest-wrong", "Its manifest is wrong about how many records have content.")

    def judge_storage(self, history: History, stored: Stored | None) -> None:
        terms, manifest, promised = self._terms, self._manifest, self._terms.reference.retain_until
        if self._now < terms.expires_at:
            what = "A delete marker hides it." if history.hidden else "A delete marker once hid it."
            self._findings += [
                Finding("object-hidden", what, history.key, manifest.partition, None, marker)
                for marker in history.delete_markers
            ]
        locks = (stored.locked_until, stored.governed_until) if stored else ()
        locked_until = max(filter(None, locks), default=None)
        is_locked = locked_until is not None and locked_until >= promised
        if stored and terms.store.has_locks and self._now < promised and not is_locked:
            self._found("lock-absent", f"It has no lock until {format_time(promised)}, as its manifest says.")
        elif max(locked_until or promised, promised, self._now) < owed_until(
            manifest, terms.reference, terms.days
        ):
            message = (
                f"Content was locked for {(promised - manifest.sealed_at).days} days, not the {terms.days} "
                "expected. If it need not last as long as the chain, give --content-retain-days."
            )
            self._findings.append(
                Finding("retention-short", message, None, manifest.partition, None, message)
            )

    def result(self, stored: Stored | None) -> FetchedContent:
        has_expired = self._terms.expires_at <= self._now
        if self._absent and has_expired:
            self._note_expiry()
        elif self._absent:
            message = f"The content {_at(self._absent)} is gone, and no excision excuses it. {self._advice()}"
            self._found("content-missing", message.strip(), self._absent)
        for key, offsets in self._early.items():
            days = self._terms.personal_data_days
            message = f"Its schedule took the content {_at(offsets)} before the {days} days expected."
            evidence = f"{self._manifest.sequence} {days}"
            self._findings.append(
                Finding("excised-early", message, key, self._manifest.partition, offsets[0], evidence)
            )
        if self.remains:
            message = "Excised content is still stored, though not shown. Run `sealtrail excise --finish`."
            self._found("excision-unfinished", message)
        gone: dict[ContentState, Offsets] = {
            "excised": Offsets.of(self.excised),
            "expired": Offsets.of(self._absent if has_expired else ()),
            "damaged": Offsets.of(self._unfit if has_expired else self._unfit + self._absent),
        }
        data = stored.data if stored else None
        return FetchedContent(data, self._findings, {state: some for state, some in gone.items() if some})

    def _note_excised(self, record: Record) -> None:
        self.excised[record.offset] = record._replace(key=None, value=None)
        if days := self._terms.personal_data_days:
            for key, at, offsets in self._terms.scheduled:
                is_early = to_ms(at + MAX_CLOCK_SKEW) < record.time_ms + days * _MS_PER_DAY
                if is_early and record.offset in offsets:
                    self._early.setdefault(key, []).append(record.offset)

    def _note_expiry(self) -> None:
        if self._terms.days:
            kind, message = "content-expired", "Content past its retention is gone."
        else:
            kind = "retention-unknown"
            message = (
                "Content is gone whose retention has ended, by the sealer's word. Give the period that you "
                "expect with --content-retain-days."
            )
        self._findings.append(Finding(kind, message, None, self._manifest.partition, None, "content"))

    def _advice(self) -> str:
        terms = self._terms
        if terms.expires_at == NEVER:
            return "It is under a legal hold, so it could not expire."
        if terms.reference.retain_until <= self._now:
            return f"It was owed until {format_time(terms.expires_at)}. Check --content-retain-days."
        if not terms.store.has_locks:
            return f"A whole copy also has the bucket {terms.reference.bucket} synced into the same folder."
        return ""

    def _found(self, kind: str, message: str, offsets: list[int] | None = None) -> None:
        key, partition = self._terms.reference.key, self._manifest.partition
        evidence = str(Offsets.of(offsets)) if offsets else message
        self._findings.append(
            Finding(kind, message, key, partition, offsets[0] if offsets else None, evidence)
        )


def _at(offsets: list[int]) -> str:
    return f"at offset{'s' * (len(offsets) > 1)} {cut(str(Offsets.of(offsets)), MAX_OFFSETS_CHARS)}"


def _lies_elsewhere(
    terms: ContentTerms, manifest: Manifest, read: History, excised: dict[int, Record]
) -> bool:
    """Whether an older version, or an orphan that a sealer left, still holds any of the excised content."""
    store, folder = terms.store, names.content_folder(manifest.partition)
    first, last = min(excised), max(excised)
    nearby = store.histories(folder, after=f"{folder}{max(manifest.sequence - EARLIER_SEQUENCES, 0):012d}")
    for history in takewhile(lambda one: one.key < f"{folder}{manifest.sequence + 1:012d}", nearby):
        name = names.parse_content_key(manifest.partition, history.key)
        if name is None or name.offsets.start > last or name.offsets.stop <= first:
            continue
        for version in history.versions:
            was_read = history.key == read.key and version == read.current
            if was_read or not 0 < version.size <= MAX_SEGMENT_BYTES:
                continue
            stored = store.get(history.key, version)
            with suppress(FormatError):
                for offset, headers in parse_content_object(stored.data if stored else b"", MAX_ORPHAN_BYTES):
                    if offset in excised and fits(excised[offset], headers):
                        return True
    return False
