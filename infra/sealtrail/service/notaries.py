"""Reads the files that say which time-stamp authorities and witnesses are trusted."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from sealtrail.chain.keys import NAME
from sealtrail.chain.witness import WitnessPolicy, parse_witness_policy
from sealtrail.errors import ConfigError, InvalidInputError
from sealtrail.notaries.attesting import AuthorityClient, Client, WitnessClient
from sealtrail.notaries.time_stamps import parse_roots
from sealtrail.notaries.trust import DEFAULT_ALLOWANCE
from sealtrail.notaries.trust import AnchorTrust as AnchorTrust
from sealtrail.service.archive import read_file
from sealtrail.service.deployment import Deployment
from sealtrail.settings.sections import MAX_RETAIN_DAYS, AnchorSettings


def read_roots(paths: Collection[Path]) -> list[x509.Certificate]:
    return [root for path in paths for root in read_file(path, "PEM file of root certificates", parse_roots)]


def read_witness_policy(path: Path) -> WitnessPolicy:
    return read_file(path, "witness policy", parse_witness_policy)


def notary_clients(settings: AnchorSettings) -> tuple[list[Client], WitnessPolicy | None]:
    """A witness that has no URL in the policy is not asked."""
    seconds = settings.timeout_seconds
    roots = read_roots([settings.tsa_root_file]) if settings.tsa_root_file else []
    policy = read_witness_policy(settings.witness_policy_file) if settings.witness_policy_file else None
    reachable = [witness for witness in policy.witnesses.values() if witness.url] if policy else []
    if policy and policy.quorum and not policy.quorum_at(dict.fromkeys(reachable, datetime.now(UTC))):
        raise ConfigError(
            f"Too few witnesses in {settings.witness_policy_file} have a URL to make up its quorum.",
            fix="Write each witness's URL after its key.",
        )
    authorities = [AuthorityClient(url, seconds, roots) for url in dict.fromkeys(settings.tsa_urls)]
    return [*authorities, *(WitnessClient(witness, seconds) for witness in reachable)], policy


def anchor_trust(
    deployment: Deployment,
    root_files: Collection[Path] = (),
    witnesses_file: Path | None = None,
    origin: str | None = None,
    allowance_seconds: float | None = None,
) -> AnchorTrust:
    """Whom to trust never comes from the operator's settings."""
    if not root_files and not witnesses_file:
        raise InvalidInputError(
            "Anchors are checked only against authorities or witnesses that you name.",
            fix="Add --tsa-root or --witness-policy.",
        )
    if origin is not None and not re.fullmatch(NAME, origin := origin.strip()):
        raise InvalidInputError(
            "An origin is 1 to 200 letters, digits and . _ / @ : -",
            fix="Copy it as `sealtrail anchor` prints it.",
        )
    if (allowance_seconds or 0) > MAX_RETAIN_DAYS * 86_400:
        raise InvalidInputError("The allowance is over 100 years.", fix="Give a shorter one, like 90m or 2d.")
    trust = AnchorTrust(
        roots=read_roots(root_files),
        policy=read_witness_policy(witnesses_file) if witnesses_file else None,
        origin=origin,
        allowance=DEFAULT_ALLOWANCE if allowance_seconds is None else timedelta(seconds=allowance_seconds),
        timeout_seconds=deployment.settings.anchor.timeout_seconds,
    )
    if not trust.roots and not trust.needs_quorum:
        raise InvalidInputError(
            f"{witnesses_file} says `quorum none`, so it would let any anchor count.",
            fix="Name a witness or a group as its quorum, or add --tsa-root.",
        )
    return trust
