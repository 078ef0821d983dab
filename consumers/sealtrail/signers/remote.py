"""What all keys outside this process share: each signature is checked, and an outage is noticed once."""

import time
from collections.abc import Collection
from typing import Protocol
from urllib.parse import unquote

from sealtrail.chain.keys import PublicKey
from sealtrail.errors import ConfigError, SealtrailError, UnavailableError

TIMEOUT_SECONDS = 5
# After a failure every request fails at once for this long, or each partition would wait for its own timeout.
REST_SECONDS = 1


class RemoteKey(Protocol):
    """An Ed25519 key in a service. Several threads may sign at once. Failures are SealtrailErrors."""

    def public_keys(self) -> list[bytes]:
        """The 32 bytes of each version of the key, newest first. There is at least one."""

    def sign(self, public_key: bytes, message: bytes) -> bytes:
        """Sign with the version that has this public key."""


class RemoteSigner:
    """Every failure, even a refusal, is an UnavailableError: a sealer keeps what it holds and retries."""

    def __init__(self, key: RemoteKey, public: PublicKey) -> None:
        self.public = public
        self._key = key
        self._failure: SealtrailError | None = None
        self._retry_at = 0.0

    def sign(self, message: bytes) -> bytes:
        if time.monotonic() >= self._retry_at:
            try:
                return self._checked_signature(message)
            except SealtrailError as error:
                self._failure, self._retry_at = error, time.monotonic() + REST_SECONDS
        raise UnavailableError(str(self._failure), code="signer_unavailable")

    def _checked_signature(self, message: bytes) -> bytes:
        signature = self._key.sign(self.public.raw, message)
        # A manifest with a bad signature would be locked for years.
        if not self.public.signed(message, signature):
            raise UnavailableError(
                f"The key's service gave a signature that {self.public.format()} does not verify.",
                fix="Check whether the key was replaced there.",
            )
        return signature


def parse_attributes(text: str, separator: str, known: Collection[str]) -> dict[str, str]:
    """The NAME=VALUE pairs of a URI. An unknown name is refused, since ignoring it could pick another key."""
    pairs = (pair.partition("=") for pair in text.split(separator) if pair)
    attributes = {name.lower(): unquote(value) for name, _, value in pairs}
    if not attributes.keys() <= set(known):
        raise ConfigError(
            "The key's URI has an attribute that is not understood.",
            fix=f"Use only these there: {', '.join(known)}.",
        )
    return attributes
