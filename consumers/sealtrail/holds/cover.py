"""Which objects a hold covers: all that verifying its range reads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sealtrail.archive.manifests import Manifests
from sealtrail.archive.store import History, history_of
from sealtrail.base.times import Span


@dataclass(frozen=True)
class HeldRange:
    """Sequence numbers in one partition."""

    whole: range = range(0)  # with their segments and schemas
    manifests: range = range(0)  # also the one on either side, which show that the range is complete


@dataclass(frozen=True)
class Covered:
    """A manifest, and what is needed along with it. Other versions at these keys are evidence too."""

    manifest: History
    segments: list[History]
    schema_keys: list[str]


def cover_of(chain: Manifests, newest: int, span: Span) -> HeldRange:
    since, until = span.since, span.until
    first = chain.first_where(lambda m: m.period.end > since, newest)[0] if since else 0
    last = newest
    if until and (reaching := chain.first_where(lambda m: m.covered_until >= until, newest)[1]):
        last = reaching.sequence
        while last < newest and _has_record_in(chain, last + 1, Span(None, until)):
            last += 1
    if first > last:
        return HeldRange()
    return HeldRange(range(first, last + 1), range(max(first - 1, 0), min(last + 1, newest) + 1))


def covered(chain: Manifests, covers: Iterable[HeldRange], start: int = 0) -> Iterator[tuple[int, Covered]]:
    """Each manifest in any of the covers once, in order, from the sequence number `start` on."""
    ordered = sorted((cover for cover in covers if cover.manifests), key=lambda cover: cover.manifests.start)
    for cover in ordered:
        start = max(start, cover.manifests.start)
        if start >= cover.manifests.stop:
            continue
        for sequence, history in chain.histories(start):
            if sequence is None:
                continue
            if sequence >= cover.manifests.stop:
                break
            whole = any(sequence in other.whole for other in ordered)
            yield sequence, _with_contents(chain, sequence, history) if whole else Covered(history, [], [])
        start = cover.manifests.stop


def _with_contents(chain: Manifests, sequence: int, history: History) -> Covered:
    manifests = [c.trusted.manifest for c in chain.read(sequence, history).candidates if c.trusted]
    segment_keys = {manifest.segment.key for manifest in manifests if manifest.segment}
    schema_keys = {schema.key for manifest in manifests for schema in manifest.schemas if schema.key}
    return Covered(history, [history_of(chain.store, key) for key in segment_keys], sorted(schema_keys))


def _has_record_in(chain: Manifests, sequence: int, span: Span) -> bool:
    """A record that came late joined a later period."""
    winner = chain.slot(sequence).winner()
    times = winner.manifest.record_times if winner else None
    return times is not None and span.holds(times.least_ms)
