"""Commits a manifest or an anchor, with any number of sealers racing and no lock between them."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Generic

from sealtrail.archive import ColdError, Manifests, Store, history_of
from sealtrail.archive.store import Version
from sealtrail.archive.winners import Chain, S, Slot, links_to
from sealtrail.base.partition import Partition
from sealtrail.base.times import to_ns
from sealtrail.chain.keys import Keyring, PublicKey
from sealtrail.chain.manifest import SignedManifest
from sealtrail.errors import ConfigError, UnavailableError

MAX_ATTEMPTS = 5


@dataclass(frozen=True)
class Trust:
    keyring: Keyring
    junk: Collection[str] = ()

    def lists(self, own: PublicKey, at: datetime) -> bool:
        return any(key.id == own.id and key.valid_at(to_ns(at)) for key in self.keyring)


class PausedError(ConfigError):
    """A manifest under an unknown key may be a peer's. Writing over it could fork the chain."""

    def __init__(self, key: str, sha256: str, fault: str | None) -> None:
        super().__init__(
            f"Sealing is paused at {key}: {fault}.",
            fix="If the key is a sealer's, add it to "
            f'archive.public_key_file; if not, add "{sha256}" to sealer.junk_manifests.',
        )
        self.key, self.sha256 = key, sha256


class NoContentBucketError(ConfigError):
    def __init__(self, topic: str, cause: str) -> None:
        super().__init__(
            f"{topic} is not being sealed, since its content has nowhere to go: {cause}",
            fix="Name the content bucket in archive.content_bucket, and start the sealer again before Kafka "
            "deletes the events that wait. Other topics are sealed as usual.",
        )


@dataclass(frozen=True)
class Attachment:
    """An object that a manifest names."""

    key: str
    data: bytes
    retain_until: datetime
    sha256: str | None = None  # of `data`, if it is known already


class ContentUpload:
    """Writes a content object, so that an excision finds every copy and no late write undoes one.

    The key is this attempt's own, and is claimed with an empty object. If the manifest's place is free after
    that, then whoever excises these records later will list the key. Filling is conditional on the claim, so
    it fails once an excision has written there.
    """

    def __init__(self, store: Store, topic: str, content: Attachment) -> None:
        self._store, self._topic, self._content = store, topic, content

    def claim(self) -> Version:
        return self._put(b"", None, None)

    def fill(self, claim: Version) -> None:
        self._put(self._content.data, self._content.sha256, claim)

    def _put(self, data: bytes, sha256: str | None, over: Version | None) -> Version:
        key = self._content.key
        try:
            self._store.put(key, data, retain_until=self._content.retain_until, over=over, sha256=sha256)
            # A refusal settles nothing: the cause may be this same write, whose reply was lost.
            current = history_of(self._store, key).current
        except ConfigError as error:
            raise NoContentBucketError(self._topic, error.problem) from None
        # Only an excision writes here too, once another manifest has won. This one then cannot win.
        if current is None or current.size != len(data):
            raise _contested(key)
        return current


class ChainCommitter(Generic[S]):
    """The steps speak of manifests. An anchor is committed in the same way."""

    def __init__(self, chain: Chain[S], junk: Collection[str]) -> None:
        self._store = chain.store
        self._chain = chain
        self._junk = junk

    def head(self) -> S | None:
        return self._chain.head(self._may_be_a_sealers, self.winner)

    def commit(
        self,
        signed: S,
        previous: S | None,
        attachments: list[Attachment],
        content: ContentUpload | None = None,
    ) -> bool:
        """True if `signed` is now the chain's next manifest; False if another is, so resume from that."""
        # 1. Look first, so that a sealer that has been overtaken leaves nothing behind.
        slot = self._chain.slot(signed.sequence, or_cold=True)
        if self.winner(slot, previous):
            return False
        # 2. Whatever the manifest names is locked before the manifest exists.
        if content:
            claim = content.claim()
            slot = self._chain.slot(signed.sequence, or_cold=True)
            if self.winner(slot, previous):
                return False
            content.fill(claim)
        for attachment in attachments:
            self._ensure(attachment)
        for _ in range(MAX_ATTEMPTS):
            # 3. The manifest is the commit: If-None-Match, or If-Match over junk.
            failure = None
            try:
                self._store.put(
                    slot.history.key, signed.data, retain_until=signed.retain_until, over=slot.history.current
                )
            except UnavailableError as error:
                failure = error
            # 4. The reply settles nothing: it can be lost, and a delete marker lets a second writer in.
            slot = self._chain.slot(signed.sequence, or_cold=True)
            if winner := self.winner(slot, previous):
                self._uncover(slot, winner, signed)
                return winner.data == signed.data
            if failure:
                raise failure
        raise _contested(slot.history.key)

    def winner(self, slot: Slot[S], previous: S | None) -> S | None:
        """Raises PausedError if the choice would be another with a key that is not listed yet.

        Raises ColdError if it could be another once a version is restored.
        """
        winner = slot.winner(previous)
        for candidate in slot.candidates:
            if (
                candidate.is_cold
                and (name := sha256(candidate.identity.encode()).hexdigest()) not in self._junk
            ):
                if_stray = f'If no sealer wrote it, add "{name}" to sealer.junk_manifests instead.'
                raise ColdError.at(slot.history.key, otherwise=if_stray)
            signed = candidate.signed
            if signed is None or signed.sha256 in self._junk:
                continue
            if signed is winner:
                break
            if candidate.fault and (previous is None or links_to(signed, previous)):
                raise PausedError(slot.history.key, signed.sha256, candidate.fault)
        return winner

    def _may_be_a_sealers(self, slot: Slot[S]) -> bool:
        return any(c.trusted or (c.signed and c.signed.sha256 not in self._junk) for c in slot.candidates)

    def _uncover(self, slot: Slot[S], winner: S, mine: S) -> None:
        """A download takes the top version, so a loser that landed there puts the winner back over it."""
        top = slot.candidates[-1]
        if winner.data != mine.data and top.identity == mine.sha256:
            until = max(winner.retain_until, mine.retain_until)
            self._store.put(slot.history.key, winner.data, retain_until=until, over=slot.history.current)

    def _ensure(self, attachment: Attachment) -> None:
        key, data, until = attachment.key, attachment.data, attachment.retain_until
        current = None
        for _ in range(MAX_ATTEMPTS):
            if self._store.put(key, data, retain_until=until, over=current, sha256=attachment.sha256):
                return
            current = history_of(self._store, key).current
            stored = None
            with suppress(ColdError):  # then it writes a readable copy over it
                stored = self._store.get(key, current) if current and current.size == len(data) else None
            if stored and stored.data == data and stored.locked_until and stored.locked_until >= until:
                return
        raise _contested(key)


class Committer(ChainCommitter[SignedManifest]):
    def __init__(self, store: Store, partition: Partition, trust: Trust) -> None:
        super().__init__(Manifests(store, partition, trust.keyring), trust.junk)


def lock_end(sealed_at: datetime, days: int) -> datetime:
    """S3 keeps whole seconds; rounding down would lock for less than was promised."""
    return sealed_at.replace(microsecond=0) + timedelta(days=days, seconds=1)


def _contested(key: str) -> UnavailableError:
    return UnavailableError(
        f"Something else keeps writing to {key}.", fix="Check who may write to the bucket."
    )
