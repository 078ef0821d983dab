"""Finds a partition's manifests in a store.

Anybody with write access can add versions at a manifest's key. The one that counts, the *winner*, is the
oldest that a trusted key signed and that links to the winner before it. The sealer and the verifier both use
this module, so they follow the same chain.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256

from sealtrail.archive.store import History, Store, Stored, Version, history_of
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
from sealtrail.errors import ConfigError, FormatError

PROBE_PAGE_SIZE = 4


@dataclass(frozen=True)
class Candidate:
    """One version at a manifest's key."""

    version: Version
    stored: Stored | None = None
    signed: SignedManifest | None = None  # set if it is well-formed and belongs at this key
    fault: str | None = None  # None if a trusted key signed it too

    @property
    def identity(self) -> str:
        return sha256(self.stored.data).hexdigest() if self.stored else self.version.id

    @property
    def trusted(self) -> SignedManifest | None:
        return None if self.fault else self.signed


@dataclass(frozen=True)
class Slot:
    """Every version at one sequence number's key, oldest first."""

    sequence: int
    history: History
    candidates: tuple[Candidate, ...]

    def winner(self, previous: SignedManifest | None = None) -> SignedManifest | None:
        """The oldest trusted version that links to `previous`, where that is known."""
        for candidate in self.candidates:
            if candidate.trusted and (previous is None or links_to(candidate.trusted, previous)):
                return candidate.trusted
        return None


Choose = Callable[[Slot, SignedManifest | None], SignedManifest | None]


def links_to(signed: SignedManifest, previous: SignedManifest) -> bool:
    return signed.manifest.previous is not None and signed.manifest.previous.sha256 == previous.sha256


def is_trusted(slot: Slot) -> bool:
    return slot.winner() is not None


class Manifests:
    def __init__(self, store: Store, partition: Partition, keyring: Keyring) -> None:
        self.store = store
        self.partition = partition
        self._keyring = keyring

    def slot(self, sequence: int) -> Slot:
        return self.read(sequence, history_of(self.store, names.manifest_key(self.partition, sequence)))

    def before(self, sequence: int) -> SignedManifest | None:
        """The winner at `sequence - 1`. Where trusted versions compete, earlier slots decide between them."""
        slots = []
        for earlier in range(sequence - 1, -1, -1):
            slots.append(self.slot(earlier))
            if len({candidate.identity for candidate in slots[-1].candidates if candidate.trusted}) < 2:
                break
        winner = None
        for slot in reversed(slots):
            winner = slot.winner(winner)
        return winner

    def histories(self, start: int, page_size: int = 1000) -> Iterator[tuple[int | None, History]]:
        """Every key from sequence `start` on. One that is no manifest's name has no sequence."""
        after = names.manifest_key(self.partition, start - 1) if start else ""
        folder = names.manifest_folder(self.partition)
        for history in self.store.histories(folder, after=after, page_size=page_size):
            yield names.parse_manifest_key(self.partition, history.key), history

    def read(self, sequence: int, history: History) -> Slot:
        candidates = (self._judge(sequence, history.key, version) for version in history.versions)
        return Slot(sequence, history, tuple(filter(None, candidates)))

    def first(self, start: int, below: int, counts: Callable[[Slot], bool] = is_trusted) -> Slot | None:
        """The first slot from `start` up to `below` for which `counts` is true. Gaps are skipped."""
        for sequence, history in self.histories(start, PROBE_PAGE_SIZE):
            if sequence is not None:
                if sequence >= below:
                    break
                if counts(slot := self.read(sequence, history)):
                    return slot
        return None

    def head(
        self, counts: Callable[[Slot], bool] = is_trusted, choose: Choose = Slot.winner
    ) -> SignedManifest | None:
        """The chain's last manifest. Sealers build only on winners, so the whole log need not be walked."""
        below = names.MAX_SEQUENCE
        while slot := self._newest(counts, below):
            if head := choose(slot, self.before(slot.sequence)):
                while following := choose(self.slot(head.manifest.sequence + 1), head):
                    head = following
                return head
            below = slot.sequence
        return None

    def _newest(self, counts: Callable[[Slot], bool], below: int) -> Slot | None:
        """S3 lists only forwards, so this probes in doubling steps and then bisects."""
        best = self.first(0, below, counts)
        stride = 1
        while best and best.sequence + 1 < below:
            probe = min(best.sequence + stride, (best.sequence + 1 + below) // 2)
            if found := self.first(probe, below, counts):
                best, stride = found, stride * 2
            else:
                below = probe
        return best

    def first_where(self, reached: Callable[[Manifest], bool], newest: int) -> tuple[int, Slot | None]:
        """Bisects for the first trusted manifest for which `reached` is true. It must then stay true.

        Returns the lowest sequence where that manifest could be, and its slot. Any in between are missing.
        """
        low, high, best = 0, newest + 1, None
        while low < high:
            middle = (low + high) // 2
            slot = self.first(middle, high)
            winner = slot.winner() if slot else None
            if slot and winner and not reached(winner.manifest):
                low = slot.sequence + 1
            else:
                high, best = middle, slot or best
        return low, best

    def _judge(self, sequence: int, key: str, version: Version) -> Candidate | None:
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
            raise ConfigError(f"{key} was written by a newer sealtrail.", fix="Upgrade this one.") from None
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
