"""The notaries that an auditor trusts, and the time that their attestations prove."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509

from sealtrail.archive.anchors import TIME_STAMP
from sealtrail.chain.anchor import Attested
from sealtrail.chain.witness import Witness, WitnessPolicy
from sealtrail.errors import FormatError
from sealtrail.notaries.time_stamps import check_time_stamp
from sealtrail.notaries.witnesses import find_cosignature

DEFAULT_ALLOWANCE = timedelta(days=1)

Notary = Witness | str  # an authority is known by its certificate's subject
Times = Mapping[Notary, datetime]


@dataclass(frozen=True)
class AnchorTrust:
    """If it has both roots and a policy, both must be met."""

    roots: Sequence[x509.Certificate] = ()
    policy: WitnessPolicy | None = None
    origin: str | None = None  # None if it follows from the keys
    allowance: timedelta = DEFAULT_ALLOWANCE
    timeout_seconds: float = 10

    @property
    def witnesses(self) -> list[Witness]:
        return list(self.policy.witnesses.values()) if self.policy else []

    @property
    def needs_quorum(self) -> bool:
        return bool(self.policy and self.policy.quorum)

    @property
    def demand(self) -> str:
        """What an anchor needs in order to count, for messages."""
        stamp = ["a time stamp under your roots"] * bool(self.roots)
        return " and ".join(stamp + ["the cosignatures of your quorum"] * self.needs_quorum)

    def read(self, kind: str, data: bytes, text: str) -> Times:
        """Who dates the checkpoint's text in this attestation. Empty if it is no trusted notary's word."""
        if kind != TIME_STAMP:
            found = {witness: find_cosignature(witness, text, data) for witness in self.witnesses}
            return {witness: cosigned.at for witness, cosigned in found.items() if cosigned}
        try:
            return dict([check_time_stamp(data, text, self.roots)]) if self.roots else {}
        except FormatError:
            return {}

    def attested(self, *all_times: Times) -> Attested | None:
        """By when something was fixed, given when each notary dated a tree that holds it."""
        times = earliest(*all_times)
        stamps = {notary: at for notary, at in times.items() if isinstance(notary, str)}
        cosigned = {notary: at for notary, at in times.items() if isinstance(notary, Witness)}
        needed = [min(stamps.values(), default=None)] if self.roots else []
        needed += [self.policy.quorum_at(cosigned)] if self.policy and self.policy.quorum else []
        if not needed or None in needed:
            return None
        names = sorted(witness.name for witness in cosigned)
        return Attested(max(filter(None, needed)), tuple(sorted(stamps)), tuple(names))


def earliest(*all_times: Times) -> Times:
    merged: dict[Notary, datetime] = {}
    for times in all_times:
        for notary, at in times.items():
            merged[notary] = min(at, merged.get(notary, at))
    return merged
