"""Reads and writes the files of signing keys and public keys."""

import os
from pathlib import Path

from sealtrail.base.files import read_text
from sealtrail.chain.keys import PublicKey, Signer, SigningKey, parse_keyring, parse_signing_key
from sealtrail.errors import ConfigError, FormatError


def open_signer(path: Path) -> Signer:
    """The one place where a setting becomes a signer. Another kind of signer, such as a KMS, belongs here."""
    return read_signing_key(path)


def read_signing_key(path: Path) -> SigningKey:
    try:
        return parse_signing_key(read_text(path, "signing key"))
    except FormatError as error:
        raise ConfigError(
            f"{path}: {error}.", fix="Use the .key file that `sealtrail keygen` wrote."
        ) from None


def read_keyring(path: Path) -> list[PublicKey]:
    try:
        return parse_keyring(read_text(path, "public key file"))
    except FormatError as error:
        raise ConfigError(f"{path} is not a file of public keys: {error}.") from None


def generate_key_pair(name: str, private_file: Path, public_file: Path) -> PublicKey:
    write_key_pair(key := SigningKey.generate(name), private_file, public_file)
    return key.public


def write_key_pair(key: SigningKey, private_file: Path, public_file: Path) -> None:
    """Never replaces a key: what it signed could not be checked again."""
    for path in (private_file, public_file):
        if path.exists():
            raise ConfigError(f"{path} exists, and a key is never replaced.", fix="Choose another name.")
    try:
        private_file.parent.mkdir(parents=True, exist_ok=True)
        with open(private_file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(key.format() + "\n")
        public_file.write_text(key.public.format() + "\n")
    except OSError as error:
        raise ConfigError(
            f"Cannot write {error.filename}: {error.strerror}.", fix="Choose another place."
        ) from None
