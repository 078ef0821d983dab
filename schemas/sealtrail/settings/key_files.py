"""Reads and writes the files of signing keys and public keys."""

import os
from functools import partial
from pathlib import Path

from sealtrail.base.files import read_text
from sealtrail.chain.keys import PublicKey, Signer, SigningKey, parse_keyring, parse_signing_key
from sealtrail.errors import ConfigError, FormatError


def open_signer(path: Path) -> Signer:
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
    _write_new({private_file: (key.format(), 0o600), public_file: (key.public.format(), 0o666)})


def write_public_key(key: PublicKey, public_file: Path) -> None:
    _write_new({public_file: (key.format(), 0o666)})


def _write_new(lines_and_modes: dict[Path, tuple[str, int]]) -> None:
    """Never replaces a key: what it signed could not be checked again."""
    for path in lines_and_modes:
        if path.exists():
            raise ConfigError(f"{path} exists, and a key is never replaced.", fix="Choose another name.")
    try:
        for path, (line, mode) in lines_and_modes.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "x", opener=partial(os.open, mode=mode)) as file:
                file.write(line + "\n")
    except OSError as error:
        raise ConfigError(
            f"Cannot write {error.filename}: {error.strerror}.", fix="Choose another place."
        ) from None
