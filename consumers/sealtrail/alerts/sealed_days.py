"""Reads a partition of the archive day by day, and keeps each finished day's verified records in a file.

A month is over 700 manifests for each topic, which is too many to fetch whenever somebody lists the alerts.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec

from sealtrail.base.files import write_atomically
from sealtrail.base.partition import Partition
from sealtrail.base.times import Span
from sealtrail.reader import Archive

FORMAT = 1  # part of each file's name, so another format starts afresh
_DAY = timedelta(days=1)


class Published(NamedTuple):
    time_ms: int  # the broker's
    value: bytes


def read_days(
    archive: Archive, partition: Partition, since: datetime, until: datetime | None, folder: Path | None
) -> Iterator[Published]:
    """The records of the UTC days that overlap the range. A period over midnight comes with both days."""
    if (head := archive.last_manifests.get(partition)) is None:
        yield from _read(archive, partition, Span(since, until))  # which reports why it has no manifest
        return
    _, slot = archive.chain(partition).first_where(
        lambda manifest: manifest.period.end > since, head.sequence
    )
    if slot is None or (first := slot.winner()) is None:
        return
    day = max(since, first.manifest.period.start).replace(hour=0, minute=0, second=0, microsecond=0)
    while day < min(until or head.period.end, head.period.end):
        span = Span(day, day + _DAY)
        # A record that comes late is sealed in the next period, so that one must have ended too.
        if folder and day + _DAY + timedelta(seconds=head.period_seconds) <= head.covered_until:
            basis = [FORMAT, archive.store.location, sorted(map(repr, archive.keyring)), head.log.origin, day]
            yield from _kept(
                archive, partition, span, folder / sha256(ascii(basis).encode()).hexdigest()[:32]
            )
        else:
            yield from _read(archive, partition, span)
        day += _DAY


def _kept(archive: Archive, partition: Partition, day: Span, file: Path) -> list[Published]:
    with suppress(OSError, msgspec.MsgspecError):
        data = file.read_bytes()
        if data[:32] == sha256(data[32:]).digest():
            return msgspec.msgpack.decode(data[32:], type=list[Published])
    records = list(_read(archive, partition, day))
    if not archive.report.problems:  # so that damage is reported every time
        with suppress(OSError):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            data = msgspec.msgpack.encode(records)
            write_atomically(file, sha256(data).digest() + data)
    return records


def _read(archive: Archive, partition: Partition, span: Span) -> Iterator[Published]:
    for entry in archive.manifests_of(partition, span):
        yield from (Published(one.record.time_ms, one.record.value or b"") for one in archive.records(entry))
