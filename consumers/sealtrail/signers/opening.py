"""Turns the settings into a signer."""

import time
from urllib.parse import urlsplit

from sealtrail.chain.keys import Keyring, PublicKey, Signer
from sealtrail.errors import ConfigError
from sealtrail.settings.key_files import open_signer, read_keyring
from sealtrail.settings.sections import Settings, required
from sealtrail.signers.kms import KmsKey
from sealtrail.signers.remote import RemoteKey, RemoteSigner
from sealtrail.signers.vault import TransitKey

DEFAULT_NAME = "sealtrail"


def open_sealer_key(settings: Settings) -> Signer:
    """Raises UnavailableError if the service that holds the key does not answer."""
    file, uri = settings.sealer.signing_key_file, settings.sealer.signing_key_uri
    if not uri:
        return open_signer(required(file, "sealer.signing_key_file"))
    if file:
        raise ConfigError(
            "Both sealer.signing_key_file and sealer.signing_key_uri are set.", fix="Remove one of them."
        )
    listed = settings.archive.public_key_file
    return open_key_uri(uri, read_keyring(listed) if listed else ())


def open_key_uri(uri: str, keyring: Keyring = (), name: str = DEFAULT_NAME) -> Signer:
    """Signs with the newest version of the key that `keyring` lists as valid, under its name there.

    So rotating a key in its service changes nothing until the auditors have been given the new one. If no
    version is listed, it takes the newest, and calls it `name`.
    """
    key = _remote_key(uri.strip())
    versions = key.public_keys()
    valid = {known.raw: known.name for known in keyring if known.valid_at(time.time_ns())}
    raw = next((version for version in versions if version in valid), versions[0])
    return RemoteSigner(key, PublicKey(valid.get(raw, name), raw))


def _remote_key(uri: str) -> RemoteKey:
    try:
        parts = urlsplit(uri)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme == "awskms":
        return KmsKey(parts)
    if parts.scheme in ("hashivault", "openbao"):
        return TransitKey(parts)
    if parts.scheme == "pkcs11":
        try:
            from sealtrail.signers.token import TokenKey
        except ImportError:
            raise ConfigError(
                "A pkcs11: key needs the `pkcs11` extra.", fix='Run: pip install ".[pkcs11]"'
            ) from None
        return TokenKey(parts)
    raise ConfigError(  # it does not quote the URI, which may be a pasted key or hold a PIN
        "The key's URI is not understood.",
        fix="Write awskms:///KEY_ARN, hashivault://NAME, openbao://NAME or "
        "pkcs11:token=LABEL;object=LABEL?module-path=FILE&pin-source=FILE.",
    )
