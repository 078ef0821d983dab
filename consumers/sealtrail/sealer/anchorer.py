"""Adds what is newly sealed to the anchor log. Any number of anchorers may race."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice

from sealtrail.archive import Manifests, Store
from sealtrail.archive.anchors import ANCHORED_EXCISIONS, AnchorLog
from sealtrail.archive.manifests import partitions_in
from sealtrail.base.partition import Partition
from sealtrail.chain.anchor import (
    FORMAT,
    MAX_LEAVES,
    Anchor,
    Leaf,
    SignedAnchor,
    TreeState,
    default_origins,
    origin_of,
    sign_anchor,
)
from sealtrail.chain.excision import EXCISIONS, parse_excision_key
from sealtrail.chain.keys import Keyring, PublicKey, Signer
from sealtrail.chain.manifest import Previous
from sealtrail.chain.tree import Tree
from sealtrail.errors import ConfigError
from sealtrail.sealer.commit import Attachment, ChainCommitter, PausedError, Trust, lock_end

PARALLEL_READS = 8


def choose_origin(head: SignedAnchor | None, configured: str | None, key: PublicKey, keyring: Keyring) -> str:
    if head is None:
        origins = default_origins(keyring)
        return configured or (origin_of(key) if origin_of(key) in origins else origins[0])
    if configured not in (None, head.anchor.origin):
        raise ConfigError(
            f"This archive's anchor log has the origin {head.anchor.origin}, and keeps it.",
            fix="Remove anchor.origin, or set it to that.",
        )
    return head.anchor.origin


@dataclass
class _Batch:
    retain_until: datetime
    leaves: list[Leaf] = field(default_factory=list)
    has_more: bool = False
    paused: PausedError | None = None


@dataclass(frozen=True)
class Extended:
    head: SignedAnchor | None  # None while nothing is sealed
    new_leaves: int
    paused: list[PausedError]  # partitions that wait at a manifest under an unknown key


@dataclass(kw_only=True)
class Anchorer:
    store: Store
    key: Signer
    trust: Trust
    retain_days: int
    now: Callable[[], datetime]
    origin: str | None = None
    max_leaves: int = MAX_LEAVES

    def extend(self, advance: Callable[[int], None] = lambda _: None) -> Extended:
        """The head that it returns was read back as the winner. No other anchor may be shown to a witness."""
        committer = ChainCommitter(AnchorLog(self.store, self.trust.keyring), self.trust.junk)
        head, new_leaves = committer.head(), 0
        while True:
            origin = choose_origin(head, self.origin, self.key.public, self.trust.keyring)
            sealed_at = max(self.now(), head.anchor.sealed_at) if head else self.now()
            batch, paused = self._collect(head, sealed_at, advance)
            if batch.leaves:
                signed = self._sign(origin, head, batch, sealed_at)
                if not committer.commit(signed, head, _excision_marks(head, batch.retain_until)):
                    head = committer.head()
                    continue
                head, new_leaves = signed, new_leaves + len(batch.leaves)
            if not batch.has_more:
                return Extended(head, new_leaves, paused)

    def _collect(
        self, head: SignedAnchor | None, sealed_at: datetime, advance: Callable[[int], None]
    ) -> tuple[_Batch, list[PausedError]]:
        until = lock_end(sealed_at, self.retain_days)
        partitions, paused = partitions_in(self.store), []
        share = max(1, self.max_leaves // max(1, len(partitions)))
        read = partial(self._new_manifests, head.newest_leaves if head else {}, share, until)
        batch = _Batch(until, list(islice(self._new_excisions(head), self.max_leaves + 1)))
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            for found in pool.map(read, partitions):
                batch.leaves += found.leaves
                batch.retain_until = max(batch.retain_until, found.retain_until)
                batch.has_more |= found.has_more
                paused += [found.paused] if found.paused else []
                advance(len(found.leaves))
        batch.has_more |= len(batch.leaves) > self.max_leaves
        del batch.leaves[self.max_leaves :]
        return batch, paused

    def _new_manifests(
        self, newest: dict[Partition, Leaf], most: int, until: datetime, partition: Partition
    ) -> _Batch:
        """Passes over a gap, as where old manifests have expired. Judging it is for `verify`."""
        chain, batch = Manifests(self.store, partition, self.trust.keyring), _Batch(until)
        committer = ChainCommitter(chain, self.trust.junk)
        for sequence, history in chain.histories(
            newest[partition].sequence + 1 if partition in newest else 0
        ):
            if sequence is None:
                continue
            if len(batch.leaves) == most:
                batch.has_more = True
                break
            slot = chain.read(sequence, history)
            try:
                winner = committer.winner(slot, chain.before(sequence) if len(slot.candidates) > 1 else None)
            except PausedError as error:  # passing over it would leave it without a leaf for good
                batch.paused = error
                break
            if winner:
                batch.leaves.append(Leaf(winner.sha256, partition, sequence))
                batch.retain_until = max(batch.retain_until, winner.retain_until)
        return batch

    def _new_excisions(self, head: SignedAnchor | None) -> Iterator[Leaf]:
        marked = {h.key.removeprefix(ANCHORED_EXCISIONS) for h in self.store.histories(ANCHORED_EXCISIONS)}
        marked.update(_excisions_in(head))
        for history in self.store.histories(EXCISIONS):
            if history.versions and (digest := parse_excision_key(history.key)) and digest not in marked:
                yield Leaf(digest)

    def _sign(
        self, origin: str, head: SignedAnchor | None, batch: _Batch, sealed_at: datetime
    ) -> SignedAnchor:
        own = self.key.public
        if not self.trust.lists(own, sealed_at):
            raise ConfigError(
                f"The signing key {own.name}+{own.id.hex()} is not listed as valid now in "
                "archive.public_key_file, so nobody would accept its anchors.",
                fix="Add its public key there, or start again with the sealers' new key.",
            )
        busy = {leaf.partition for leaf in batch.leaves}
        newest = head.newest_leaves if head else {}
        anchor = Anchor(
            format=FORMAT,
            origin=origin,
            sequence=head.sequence + 1 if head else 0,
            previous=Previous(head.sha256, head.anchor.sealed_at, head.retain_until) if head else None,
            sealed_at=sealed_at,
            retain_until=batch.retain_until,
            start=TreeState.of(head.end if head else Tree()),
            leaves=tuple(leaf.format() for leaf in batch.leaves),
            idle=tuple(leaf.format() for partition, leaf in sorted(newest.items()) if partition not in busy),
        )
        return sign_anchor(anchor, self.key)


def _excisions_in(head: SignedAnchor | None) -> list[str]:
    return [leaf.sha256 for leaf in head.leaves if leaf.partition is None] if head else []


def _excision_marks(head: SignedAnchor | None, until: datetime) -> list[Attachment]:
    """Written before the next anchor, so that each anchored excision is either in the head or marked."""
    return [Attachment(ANCHORED_EXCISIONS + digest, b"anchored\n", until) for digest in _excisions_in(head)]
