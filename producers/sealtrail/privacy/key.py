"""The deployment's privacy key, and all that is derived from it. These derivations are a stored format."""

import base64
import hmac
import os
import re
from pathlib import Path

from sealtrail.errors import ConfigError
from sealtrail.privacy.marks import Identifier
from sealtrail.privacy.secrets import normal_secret
from sealtrail.settings.files import read_text

_PREFIX = "sealtrail-privacy-key-v1:"
_CODE_BYTES = 10


class PrivacyKey:
    def __init__(self, material: bytes) -> None:
        self._material = material

    @property
    def key_id(self) -> str:
        return self._derive("id", b"")[:8].hex()

    def fingerprint(self, secret: str) -> str:
        return _code(self._derive("secret", normal_secret(secret).encode()))

    def subject(self, identifier: Identifier) -> bytes:
        """What the key store knows an identifier by."""
        return self._derive("subject", f"{identifier.kind}:{identifier.value}".encode())

    def pseudonym(self, subject_key: bytes) -> str:
        """It derives from a random key alone, so nothing ties it to a person once that is destroyed."""
        return _code(self._derive("pseudonym", subject_key))

    def _derive(self, purpose: str, data: bytes) -> bytes:
        return hmac.digest(self._material, purpose.encode() + b"\0" + data, "sha256")


def read_privacy_key(path: Path) -> PrivacyKey:
    text = read_text(path, "privacy key").strip()
    if not text.startswith(_PREFIX) and re.match(r"sealtrail-privacy-key-v\d+:", text):
        raise ConfigError(f"{path} was written by a newer sealtrail. Upgrade this one.")
    if not (match := re.fullmatch(rf"{_PREFIX}([0-9a-fA-F]{{64}})", text)):
        raise ConfigError(f"{path} is not a privacy key. Use the file that `sealtrail privacy keygen` wrote.")
    return PrivacyKey(bytes.fromhex(match[1]))


def write_privacy_key(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{_PREFIX}{os.urandom(32).hex()}\n")
    except FileExistsError:
        raise ConfigError(f"{path} exists, and a key is never replaced. Choose another name.") from None
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _code(digest: bytes) -> str:
    return base64.b32encode(digest[:_CODE_BYTES]).decode().lower()
