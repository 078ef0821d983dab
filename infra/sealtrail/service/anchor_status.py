"""How far anchoring has come, by what is in the bucket. It asks no notary."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from sealtrail.archive import Store
from sealtrail.archive.anchors import TIME_STAMP, AnchorLog, Attestation
from sealtrail.base.partition import Partition
from sealtrail.base.times import format_time
from sealtrail.chain.keys import Keyring
from sealtrail.chain.manifest import SignedManifest
from sealtrail.chain.witness import parse_cosignatures
from sealtrail.errors import ConfigError, FormatError
from sealtrail.service.deployment import Deployment


class NotaryStatus(Struct, frozen=True):
    name: str
    anchors_behind: int | None  # None if it has attested none of the recent ones


class AnchorStatus(Struct, frozen=True):
    origin: str | None  # None until there is an anchor
    anchored_at: str | None
    unanchored_manifests: int
    notaries: list[NotaryStatus]


def read_anchor_status(
    deployment: Deployment, store: Store, keyring: Keyring, heads: Mapping[Partition, SignedManifest | None]
) -> AnchorStatus | None:
    """None if the deployment does not anchor. It lists the notaries that are set or were heard lately."""
    settings, log = deployment.settings.anchor, AnchorLog(store, keyring)
    head = log.head()
    if head is None and not settings.is_on:
        return None
    from sealtrail.notaries.attesting import recent_attestations  # slow to import, and most need none
    from sealtrail.service.notaries import notary_clients

    names: dict[str, str] = {}
    try:
        names = {client.id: client.name for client in notary_clients(settings)[0]}
    except ConfigError as error:
        deployment.warn(str(error))
    newest = {one.notary: one for one in recent_attestations(log, head)} if head else {}
    names |= {notary: _name_in(log, one) for notary, one in newest.items() if notary not in names}
    anchored = {partition: leaf.sequence for partition, leaf in head.newest_leaves.items()} if head else {}
    return AnchorStatus(
        origin=head.anchor.origin if head else None,
        anchored_at=format_time(head.anchor.sealed_at) if head else None,
        unanchored_manifests=sum(
            max(0, one.sequence - anchored.get(p, -1)) for p, one in heads.items() if one
        ),
        notaries=[
            NotaryStatus(
                name, max(0, head.sequence - newest[key].sequence) if head and key in newest else None
            )
            for key, name in names.items()
        ],
    )


def _name_in(log: AnchorLog, attestation: Attestation) -> str:
    from sealtrail.notaries.time_stamps import read_time_stamp

    stored, anchor = log.fetch(attestation), log.before(attestation.sequence + 1)
    with suppress(FormatError):
        if stored and anchor and attestation.kind == TIME_STAMP:
            return read_time_stamp(stored.data, anchor.note.text).authority
        if stored and anchor:
            return parse_cosignatures(stored.data)[0].name
    return attestation.history.key
