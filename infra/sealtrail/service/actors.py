"""Finds out who is acting on this host, and opens their key."""

import getpass
import os
from pathlib import Path

from sealtrail.chain.keys import Signer
from sealtrail.errors import ConfigError, SealtrailError
from sealtrail.officers import shown as shown
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.settings.key_files import open_signer


def own_actor(deployment: Deployment, name: str | None = None, key_file: Path | None = None) -> Actor:
    """By default the owner of the key in the settings, or else whoever is logged in.

    A key that cannot be used only warns, since a hold or a stop must never wait for one.
    """
    try:
        signer = open_signer(key_file) if key_file else _key_in_settings(deployment)
    except SealtrailError as error:
        deployment.warn(f"This is not signed. {error}")
        signer = None
    if name is None:
        name = signer.public.name if signer else _login_name()
    elif signer and signer.public.name != name.strip():
        deployment.warn(f"This is not signed: the key is {signer.public.name}'s, and signs in no other name.")
        signer = None
    return Actor(name, signer)


def _key_in_settings(deployment: Deployment) -> Signer | None:
    settings = deployment.settings
    file, uri = settings.officer.signing_key_file, settings.officer.signing_key_uri
    if not uri:
        return open_signer(file) if file else None
    if file:
        raise ConfigError(
            "Both officer.signing_key_file and officer.signing_key_uri are set.", fix="Remove one."
        )
    # These need the `server` extra.
    from sealtrail.service.officers import officers_of
    from sealtrail.signers import open_key_uri

    return open_key_uri(uri, officers_of(deployment).keys, name=_login_name())


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under a number that has no name
        return f"uid-{os.getuid()}"
