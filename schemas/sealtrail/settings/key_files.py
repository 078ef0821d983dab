"""Reads and writes the files of signing keys and public keys."""

from pathlib import Path

from sealtrail.base.files import read_text, write_key_files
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
    write_key_files(
        {private_file: (key.format() + "\n", 0o600), public_file: (key.public.format() + "\n", 0o666)}
    )


def write_public_key(key: PublicKey, public_file: Path) -> None:
    write_key_files({public_file: (key.format() + "\n", 0o666)})
