"""An agent's signature on an event, carried in one Kafka header.

    name   sealtrail-signature
    value  0x01 ‖ key id (4 bytes) ‖ Ed25519(0xFF ‖ "sealtrail event v1" ‖ 0x00 ‖ the record's value)

A signed note is UTF-8, which never holds 0xFF, so neither kind of signature can pass for the other.
Ed25519 is deterministic: a re-sent event has the same header.
"""

from collections.abc import Iterable

from sealtrail.chain.keys import PublicKey, Signer

SIGNATURE_HEADER = "sealtrail-signature"
_NAMES = (SIGNATURE_HEADER, SIGNATURE_HEADER.encode())
_VERSION = b"\x01"
_DOMAIN = b"\xffsealtrail event v1\x00"

# As Kafka's client gives them (names are text, and None for no headers) or as a segment does (bytes).
Headers = Iterable[tuple[str | bytes, bytes | None]] | None


def sign_event(key: Signer, value: bytes) -> tuple[str, bytes]:
    return SIGNATURE_HEADER, _VERSION + key.public.id + key.sign(_DOMAIN + value)


def signatures_in(headers: Headers) -> list[bytes]:
    return [content or b"" for name, content in headers or () if name in _NAMES]


def find_signer(signature: bytes, value: bytes, keys: Iterable[PublicKey]) -> PublicKey | None:
    """The key that made this header's value, if it is one of `keys`."""
    for key in keys:
        label = _VERSION + key.id
        if signature.startswith(label) and key.signed(_DOMAIN + value, signature[len(label) :]):
            return key
    return None
