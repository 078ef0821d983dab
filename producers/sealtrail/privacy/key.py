"""The deployment's privacy key, and all that is derived from it. These derivations are a stored format."""

import base64
import hmac
import os
import re
from collections.abc import Sequence
from pathlib import Path

from sealtrail.base.files import read_text, write_key_files
from sealtrail.errors import ConfigError, newer_format
from sealtrail.privacy.finders.secrets import normal_secret
from sealtrail.privacy.marks import Identifier

_PREFIX = "sealtrail-privacy-key-v"
# A deployment's first key has version 1. Each later one has version 2, and lists the ids of those before it.
_FILE = re.compile(rf"{_PREFIX}(?:1:([0-9a-fA-F]{{64}})|2:([0-9a-fA-F]{{64}})((?::[0-9a-f]{{16}})+))")
_CODE_BYTES = 10


class PrivacyKey:
    def __init__(self, material: bytes, earlier_ids: Sequence[str] = ()) -> None:
        self._material = material
        self.key_id = self._derive("id", b"")[:8].hex()
        self.ids = (*earlier_ids, self.key_id)  # of the deployment's keys up to this one, oldest first
        # Each row of the key store starts with this, which shows the privacy key that made the row.
        self.row_prefix = bytes.fromhex(self.key_id) if earlier_ids else b""

    @property
    def number(self) -> int:
        """1 for a deployment's first key, and one more with each rotation."""
        return len(self.ids)

    def successor(self) -> "PrivacyKey":
        """A new random key. It lists the ids of its predecessors, and takes nothing secret from them."""
        return PrivacyKey(os.urandom(32), self.ids)

    def format(self) -> str:
        return ":".join((f"{_PREFIX}{min(self.number, 2)}", self._material.hex(), *self.ids[:-1])) + "\n"

    def fingerprint(self, secret: str) -> str:
        return _code(self._derive("secret", normal_secret(secret).encode()))

    def subject(self, identifier: Identifier) -> bytes:
        """The keyed hash under which the key store keeps an identifier's random key."""
        return self.row_prefix + self._derive("subject", f"{identifier.kind}:{identifier.value}".encode())

    def wrap(self, subject: bytes) -> bytes:
        """Hashes a subject of the previous key again, so that the retired key alone cannot look it up."""
        return self.row_prefix + self._derive("retired", subject)

    def pseudonym(self, subject_key: bytes) -> str:
        """It depends on no identifier, so nothing ties it to a person once `subject_key` is destroyed."""
        return _code(self._derive("pseudonym", subject_key))

    def _derive(self, purpose: str, data: bytes) -> bytes:
        return hmac.digest(self._material, purpose.encode() + b"\0" + data, "sha256")


def read_privacy_key(path: Path) -> PrivacyKey:
    text = read_text(path, "privacy key").strip()
    if match := _FILE.fullmatch(text):
        return PrivacyKey(bytes.fromhex(match[1] or match[2]), (match[3] or "").split(":")[1:])
    if re.match(rf"{_PREFIX}(?![12]:)\d+:", text):
        raise newer_format(str(path))
    raise ConfigError(
        f"{path} is not a privacy key.", fix="Use the file that `sealtrail privacy keygen` wrote."
    )


def write_privacy_key(path: Path, key: PrivacyKey | None = None) -> None:
    """Write `key`, or else a new first key."""
    write_key_files({path: ((key or PrivacyKey(os.urandom(32))).format(), 0o600)})


def retired_key() -> ConfigError:
    return ConfigError("This privacy key is retired.", fix="Put the newest one at privacy.key_file.")


def _code(digest: bytes) -> str:
    return base64.b32encode(digest[:_CODE_BYTES]).decode().lower()
