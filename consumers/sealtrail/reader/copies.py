"""Removes local copies of content that has been excised or has expired.

Beside each file of the query cache that holds erasable content lies a label, which says whose content that
is. Labels need no lock and no index, so any command can sweep any cache, even one whose build was killed.
"""

from collections.abc import Container, Iterator, Sequence
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from sealtrail.base.files import write_atomically
from sealtrail.base.partition import Partition
from sealtrail.chain.manifest import ContentRef, Manifest
from sealtrail.reader.archive import Archive
from sealtrail.reader.content_terms import owed_until

LABEL = ".label"


class Copy(Struct, frozen=True):
    """The content of one segment, as it was copied."""

    cluster_id: str
    partition: Partition
    sequence: int
    excisions: tuple[str, ...]  # the hashes of those that named the segment by then
    expires_at: datetime

    @classmethod
    def of(cls, archive: Archive, manifest: Manifest, reference: ContentRef) -> "Copy":
        place = manifest.partition, manifest.sequence
        expires_at = owed_until(manifest, reference, archive.content.days)
        return cls(manifest.log.cluster_id, *place, _naming(archive, *place), expires_at)

    def is_behind(self, archive: Archive) -> bool:
        return not set(_naming(archive, self.partition, self.sequence)) <= set(self.excisions)


def write_label(file: Path, copies: Sequence[Copy]) -> None:
    """Call it before the file is written."""
    if copies:
        write_atomically(file.with_suffix(LABEL), msgspec.json.encode(copies))


def drop_excised(root: Path, archive: Archive) -> int:
    """Deletes each file that lacks one of the archive's excisions, whatever keys it was read with."""
    if not (labelled := list(_labelled(root))):
        return 0
    clusters = {head.log.cluster_id for head in archive.last_manifests.values()}

    def is_stale(copy: Copy) -> bool:
        return copy.cluster_id in clusters and copy.is_behind(archive)

    return _delete([file for file, copies in labelled if not copies or any(map(is_stale, copies))])


def drop_expired(
    root: Path, now: datetime, folder: Path | None = None, checked: Container[tuple[Partition, int]] = ()
) -> int:
    """Deletes each file with content past its date, unless it is in `folder` and was `checked` just now."""

    def is_stale(file: Path, copy: Copy) -> bool:
        is_checked = file.parent.parent == folder and (copy.partition, copy.sequence) in checked
        return copy.expires_at <= now and not is_checked

    return _delete([file for file, copies in _labelled(root) if any(is_stale(file, one) for one in copies)])


def _naming(archive: Archive, partition: Partition, sequence: int) -> tuple[str, ...]:
    return tuple(file.sha256 for file, _ in archive.excisions.found.naming(partition, sequence))


def _labelled(root: Path) -> Iterator[tuple[Path, list[Copy]]]:
    """A label that cannot be read gives no copies."""
    for label in root.glob(f"*/date=*/*{LABEL}"):
        if (file := label.with_suffix(".parquet")).exists():
            try:
                yield file, msgspec.json.decode(label.read_bytes(), type=list[Copy])
            except (msgspec.DecodeError, UnicodeError, FileNotFoundError):
                yield file, []


def _delete(files: list[Path]) -> int:
    for file in files:
        file.unlink(missing_ok=True)
    return len(files)
