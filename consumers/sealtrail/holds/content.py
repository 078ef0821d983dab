"""What a hold keeps of erasable content: its objects, and the excisions that explain what they lack."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from sealtrail.archive import History, history_of
from sealtrail.archive.excisions import list_excisions
from sealtrail.archive.s3 import ContentStore, Locks, S3Store
from sealtrail.base.partition import Partition
from sealtrail.chain.manifest import ContentRef
from sealtrail.holds.objects import HeldRange

HeldRanges = Mapping[Partition, Collection[HeldRange]]


class HeldContent:
    """The settings name the content bucket, or else a manifest does. Threads may share this."""

    def __init__(self, archive: S3Store) -> None:
        self._archive, self._opening = archive, threading.Lock()
        self._stores: dict[str, ContentStore] = {}

    def objects(self, references: Iterable[ContentRef]) -> Iterator[tuple[Locks, History]]:
        settings = self._archive.settings
        for reference in references:
            with self._opening:
                if (bucket := settings.content_bucket or reference.bucket) not in self._stores:
                    self._stores[bucket] = ContentStore(replace(settings, bucket=None, content_bucket=bucket))
            yield Locks(self._stores[bucket]), history_of(self._stores[bucket], reference.key)

    def excision_keys(self, ranges: HeldRanges) -> set[str]:
        """Without its excision, a held manifest would look tampered once that had expired."""
        return {
            file.key
            for file in list_excisions(self._archive).files
            for partition, sequence in (target.place for target in file.excision.targets)
            if any(sequence in held.whole for held in ranges.get(partition, ()))
        }
