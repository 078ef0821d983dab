"""What an auditor expects of erasable content, and so what may excuse its absence from one segment."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from sealtrail.archive import Store
from sealtrail.base.times import Span
from sealtrail.chain.excision import ExcisionFile, Offsets
from sealtrail.chain.manifest import ContentRef, Manifest
from sealtrail.reader.retention import Retention

NEVER = datetime.max.replace(tzinfo=UTC)


class HeldTime(NamedTuple):
    """A legal hold: the time that it covers, and when it was in force."""

    span: Span
    placed_at: datetime
    released_at: datetime | None

    def covers(self, manifest: Manifest) -> bool:
        since, until, times = self.span.since, self.span.until, manifest.record_times
        begins = until is None or manifest.period.start < until
        came_late = times is not None and Span(None, until).holds(times.least_ms)
        return (begins or came_late) and (since is None or since < manifest.period.end)


@dataclass(frozen=True)
class ContentOptions:
    days: int | None = None  # how long content must be kept. Default: as long as the chain
    personal_data_days: int | None = None  # how long before a schedule may excise it
    open_bucket: Callable[[str], Store] | None = None  # None if it lies in the archive's own folder
    read_holds: Callable[[], Sequence[HeldTime]] = tuple


class Scheduled(NamedTuple):
    """The records of one segment that a scheduled excision names."""

    key: str
    at: datetime
    offsets: Offsets


@dataclass(frozen=True)
class ContentTerms:
    """All that checking one content object needs, in a form that a worker process can be given."""

    store: Store
    reference: ContentRef
    days: int | None
    personal_data_days: int | None
    excised: Offsets
    scheduled: tuple[Scheduled, ...]
    expires_at: datetime  # NEVER while a hold keeps it


class ContentSource:
    """Finds the content bucket and the legal holds, each when it is first needed."""

    def __init__(self, archive_store: Store, retention: Retention, options: ContentOptions) -> None:
        self.days, self.personal_data_days = options.days or retention.days, options.personal_data_days
        self._archive_store, self._now, self._options = archive_store, retention.now, options
        self._stores: dict[str, Store] = {}

    def store_of(self, reference: ContentRef) -> Store:
        if self._options.open_bucket is None:
            return self._archive_store
        if reference.bucket not in self._stores:
            self._stores[reference.bucket] = self._options.open_bucket(reference.bucket)
        return self._stores[reference.bucket]

    def terms(
        self, manifest: Manifest, reference: ContentRef, excisions: list[tuple[ExcisionFile, Offsets]]
    ) -> ContentTerms:
        expires_at = owed_until(manifest, reference, self.days)
        if expires_at <= self._now:
            expires_at = prolonged(expires_at, manifest, self._holds)
        return ContentTerms(
            self.store_of(reference),
            reference,
            self.days,
            self.personal_data_days,
            Offsets(run for _, offsets in excisions for run in offsets.runs),
            tuple(Scheduled(f.key, f.excision.at, some) for f, some in excisions if f.excision.scheduled),
            expires_at,
        )

    @cached_property
    def _holds(self) -> Sequence[HeldTime]:
        return self._options.read_holds()


def owed_until(manifest: Manifest, reference: ContentRef, days: int | None) -> datetime:
    """The later of the sealer's date and the auditor's."""
    return max(reference.retain_until, manifest.sealed_at + timedelta(days=days or 0))


def prolonged(expires_at: datetime, manifest: Manifest, holds: Iterable[HeldTime]) -> datetime:
    """A hold keeps the content that had not expired when it was placed, until it is released."""
    for hold in sorted(holds, key=lambda hold: hold.placed_at):
        if hold.placed_at <= expires_at and hold.covers(manifest):
            expires_at = max(expires_at, hold.released_at or NEVER)
    return expires_at
