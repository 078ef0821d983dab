"""Finds a partition's manifests in a store."""

from collections.abc import Callable

from sealtrail.archive import winners
from sealtrail.archive.store import Store, Version
from sealtrail.archive.winners import Candidate, Chain
from sealtrail.base.partition import Partition
from sealtrail.chain import names
from sealtrail.chain.keys import Keyring
from sealtrail.chain.manifest import (
    MAX_MANIFEST_BYTES,
    Manifest,
    NewerFormatError,
    SignedManifest,
    UntrustedKeyError,
    check_manifest_trust,
)
from sealtrail.errors import FormatError, newer_format

Slot = winners.Slot[SignedManifest]


class Manifests(Chain[SignedManifest]):
    def __init__(self, store: Store, partition: Partition, keyring: Keyring) -> None:
        super().__init__(store, names.manifest_folder(partition))
        self.partition = partition
        self._keyring = keyring

    def first_where(self, reached: Callable[[Manifest], bool], newest: int) -> tuple[int, Slot | None]:
        return self.bisect(lambda signed: reached(signed.manifest), newest)

    def _judge(self, sequence: int, key: str, version: Version) -> Candidate[SignedManifest] | None:
        if version.size > MAX_MANIFEST_BYTES:
            return Candidate(version, fault="it is too large to be a manifest")
        stored = self.store.get(key, version)
        if stored is None:
            return None
        try:
            signed, fault = check_manifest_trust(stored.data, self._keyring), None
        except UntrustedKeyError as error:
            signed, fault = error.signed, f"its {error}"
        except NewerFormatError:
            raise newer_format(key) from None
        except FormatError as error:
            return Candidate(version, stored, fault=str(error))
        if (signed.manifest.partition, signed.manifest.sequence) != (self.partition, sequence):
            return Candidate(version, stored, fault="it belongs at another key")
        return Candidate(version, stored, signed, fault)


def partitions_in(store: Store) -> list[Partition]:
    """The partitions that have a folder of manifests."""
    found = (
        names.parse_partition(topic, folder)
        for topic in store.folders(names.MANIFESTS)
        for folder in store.folders(f"{names.MANIFESTS}{topic}/")
    )
    return [partition for partition in found if partition]
