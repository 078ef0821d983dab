"""Reads the sealed alerts."""

from collections.abc import Iterator
from typing import NamedTuple

from sealtrail.base.partition import Partition
from sealtrail.base.times import Span
from sealtrail.chain.manifest import Manifest
from sealtrail.reader.archive import Archive, SealedRecord
from sealtrail.reader.events import select_records


class SealedAlert(NamedTuple):
    """A verified record of an alert topic. `ocsf.alert.parse_alert` tells whether its value is an alert."""

    value: bytes
    manifest: Manifest
    sealed: SealedRecord


def alert_partitions(archive: Archive, rule: str | None = None) -> list[Partition]:
    partitions = archive.partitions("alerts")
    return [one for one in partitions if rule is None or one.topic.endswith(f".alerts.{rule}")]


def read_sealed_alerts(archive: Archive, span: Span, rule: str | None = None) -> Iterator[SealedAlert]:
    """Every record that was published within the span, updates included, in each topic's order."""
    for partition in alert_partitions(archive, rule):
        for entry in archive.manifests_of(partition, span):
            for sealed in select_records(archive.records(entry), span):
                yield SealedAlert(sealed.record.value or b"", entry.manifest, sealed)
