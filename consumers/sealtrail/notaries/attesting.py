"""Has every notary attest the newest anchor, and locks their answers beside it.

An attestation of one anchor dates all before it. So after an outage, one request catches up.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256

from cryptography import x509

from sealtrail.archive.anchors import COSIGNATURE, TIME_STAMP, AnchorLog, Attestation, attestation_key
from sealtrail.chain.anchor import SignedAnchor
from sealtrail.chain.witness import Witness, format_cosignature
from sealtrail.errors import FormatError
from sealtrail.notaries.time_stamps import check_time_stamp, read_time_stamp, request_time_stamp
from sealtrail.notaries.web import Address, NotaryError
from sealtrail.notaries.witnesses import (
    OtherSizeError,
    find_cosignature,
    request_cosignature,
    witness_address,
)

LOOK_BACK_ANCHORS = 100  # for a notary's last attestation; a witness that is further behind tells its size
MAX_CORRECTIONS = 3  # of a witness's size, which racing anchorers can move


class Client(ABC):
    """Asks one notary."""

    name: str
    id: str  # in its attestations' keys
    kind: str

    @abstractmethod
    def ask(self, log: AnchorLog, head: SignedAnchor, last: Attestation | None) -> bytes: ...

    @abstractmethod
    def time_in(self, data: bytes, text: str) -> datetime | None:
        """None unless this is the notary's attestation of the text."""


class AuthorityClient(Client):
    kind = TIME_STAMP

    def __init__(self, url: str, timeout_seconds: float, roots: Sequence[x509.Certificate] = ()) -> None:
        self._address, self._roots = Address(url, timeout_seconds), roots
        self.name = str(self._address)
        self.id = sha256(self.name.encode()).hexdigest()[:8]

    def ask(self, log: AnchorLog, head: SignedAnchor, last: Attestation | None) -> bytes:
        reply = request_time_stamp(self._address, head.note.text)
        if self.time_in(reply, head.note.text) is None:
            raise NotaryError("gave a time stamp that does not lead to anchor.tsa_root_file")
        return reply

    def time_in(self, data: bytes, text: str) -> datetime | None:
        with suppress(FormatError):
            return (
                check_time_stamp(data, text, self._roots) if self._roots else read_time_stamp(data, text)
            ).at
        return None


class WitnessClient(Client):
    kind = COSIGNATURE

    def __init__(self, witness: Witness, timeout_seconds: float) -> None:
        self.witness, self._address = witness, witness_address(witness, timeout_seconds)
        self.name, self.id = witness.name, witness.id.hex()

    def ask(self, log: AnchorLog, head: SignedAnchor, last: Attestation | None) -> bytes:
        cosigned = log.before(last.sequence + 1) if last else None
        old_size = cosigned.end.size if cosigned else 0
        for _ in range(MAX_CORRECTIONS):
            try:
                proof = _consistency_proof(log, head, old_size)
                answer = request_cosignature(
                    self.witness, self._address, head.note, log.keyring, old_size, proof
                )
                return format_cosignature(answer.signature)
            except OtherSizeError as error:
                if (old_size := error.size) > head.end.size:
                    raise
        raise NotaryError("keeps naming another size of the anchor log")

    def time_in(self, data: bytes, text: str) -> datetime | None:
        cosigned = find_cosignature(self.witness, text, data)
        return cosigned.at if cosigned else None


def _consistency_proof(log: AnchorLog, head: SignedAnchor, old_size: int) -> list[bytes]:
    if old_size in (0, head.end.size):
        return []
    if (prover := log.prover(head, old_size)) is None:
        raise NotaryError(f"last cosigned {old_size:,} leaves, and the anchors that followed are gone")
    return prover.prove_consistency(old_size)


@dataclass(frozen=True)
class Outcome:
    client: Client
    at: datetime | None  # when it attested the head
    error: NotaryError | None = None


def attest(
    log: AnchorLog, head: SignedAnchor, clients: Sequence[Client], retain_until: datetime
) -> list[Outcome]:
    """Asks all that have not attested `head` yet, at the same time. Only the store's errors are raised."""
    listed = recent_attestations(log, head)

    def attest_one(client: Client) -> Outcome:
        own = [one for one in listed if (one.notary, one.kind) == (client.id, client.kind)]
        for stored in (log.fetch(one) for one in own if one.sequence == head.sequence):
            if stored and (at := client.time_in(stored.data, head.note.text)):
                return Outcome(client, at)
        earlier = [one for one in own if one.sequence < head.sequence]
        try:
            data = client.ask(log, head, earlier[-1] if earlier else None)
        except NotaryError as error:
            return Outcome(client, None, error)
        key = attestation_key(head.sequence, client.id, client.kind, data)
        log.store.put(key, data, retain_until=retain_until, over=None)  # if refused, a rival stored the same
        return Outcome(client, client.time_in(data, head.note.text))

    with ThreadPoolExecutor(max(1, len(clients))) as pool:
        return list(pool.map(attest_one, clients))


def recent_attestations(log: AnchorLog, head: SignedAnchor) -> list[Attestation]:
    return list(log.attestations(max(0, head.sequence - LOOK_BACK_ANCHORS)))
