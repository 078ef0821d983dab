"""Finds the anchor log in a store, with what time-stamp authorities and witnesses have said about it.

    anchors/log/SEQUENCE.json
    anchors/attestations/SEQUENCE-NOTARY-SHA256.tsr    an authority's reply
    anchors/attestations/SEQUENCE-NOTARY-SHA256.cosig  a witness's cosignature
    anchors/excisions/SHA256                           tells anchorers that this excision has its leaf

NOTARY only saves reading. Whose word an attestation is follows from its signature alone.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256

from sealtrail.archive.store import History, Store, Stored, Version
from sealtrail.archive.winners import Candidate, Chain
from sealtrail.chain import names
from sealtrail.chain.anchor import MAX_ANCHOR_BYTES, SignedAnchor, distrust, parse_anchor
from sealtrail.chain.keys import Keyring
from sealtrail.chain.manifest import NewerFormatError
from sealtrail.chain.tree import Prover
from sealtrail.errors import FormatError, newer_format

LOG = "anchors/log/"
ATTESTATIONS = "anchors/attestations/"
ANCHORED_EXCISIONS = "anchors/excisions/"
TIME_STAMP, COSIGNATURE = "tsr", "cosig"
MAX_ATTESTATION_BYTES = 64 << 10
_ATTESTATION = re.compile(rf"{ATTESTATIONS}([0-9]{{12}})-([0-9a-f]{{8}})-([0-9a-f]{{64}})\.(tsr|cosig)")


@dataclass(frozen=True)
class Attestation:
    """One that is listed, and not yet read."""

    sequence: int
    notary: str
    sha256: str
    kind: str
    history: History


def attestation_key(sequence: int, notary: str, kind: str, data: bytes) -> str:
    return f"{ATTESTATIONS}{sequence:012d}-{notary}-{sha256(data).hexdigest()}.{kind}"


def has_anchors(store: Store) -> bool:
    return any(history.versions for history in store.histories(LOG, page_size=1))


class AnchorLog(Chain[SignedAnchor]):
    def __init__(self, store: Store, keyring: Keyring) -> None:
        super().__init__(store, LOG)
        self.keyring = keyring

    def key(self, sequence: int) -> str:
        return names.numbered_key(LOG, sequence)

    def attestations(self, start: int = 0) -> Iterator[Attestation]:
        """Those of the anchors from sequence `start` on, in the anchors' order."""
        for history in self.store.histories(ATTESTATIONS, after=f"{ATTESTATIONS}{start:012d}"):
            if match := _ATTESTATION.fullmatch(history.key):
                yield Attestation(int(match[1]), match[2], match[3], match[4], history)

    def fetch(self, attestation: Attestation) -> Stored | None:
        """The oldest version that has the hash in its key."""
        history = attestation.history
        for version in history.versions:
            stored = self.store.get(history.key, version) if version.size <= MAX_ATTESTATION_BYTES else None
            if stored and sha256(stored.data).hexdigest() == attestation.sha256:
                return stored
        return None

    def prover(self, anchor: SignedAnchor, first_index: int) -> Prover | None:
        """Proves things about the anchor's tree from this leaf on. None if anchors that it needs are gone."""
        first, runs = anchor, [[leaf.hash for leaf in anchor.leaves]]
        while first.anchor.start.tree_size > first_index:
            earlier = self.before(first.sequence)
            if earlier is None or earlier.end != first.anchor.start.tree:
                return None
            first = earlier
            runs.append([leaf.hash for leaf in first.leaves])
        return Prover(first.anchor.start.tree, [digest for run in reversed(runs) for digest in run])

    def _judge(self, sequence: int, key: str, version: Version) -> Candidate[SignedAnchor] | None:
        if version.size > MAX_ANCHOR_BYTES:
            return Candidate(version, fault="it is too large to be an anchor")
        if (stored := self.store.get(key, version)) is None:
            return None
        try:
            signed = self._parse(key, stored.data)
            fault = distrust(signed, self.keyring)
        except FormatError as error:
            return Candidate(version, stored, fault=str(error))
        if signed.sequence != sequence:
            return Candidate(version, stored, fault="it belongs at another key")
        return Candidate(version, stored, signed, fault)

    def _parse(self, key: str, data: bytes) -> SignedAnchor:
        try:
            return parse_anchor(data)
        except NewerFormatError as error:
            if error.note.signers(self.keyring):  # a stranger's claim is no reason to upgrade
                raise newer_format(key) from None
            raise
