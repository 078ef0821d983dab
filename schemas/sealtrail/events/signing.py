"""An agent's signature on an event, carried in one Kafka header.

    name   sealtrail-signature
    value  0x01 ‖ key id (4 bytes) ‖ Ed25519(0xFF ‖ "sealtrail event v1" ‖ 0x00 ‖ the record's value)

An event with a content header has another form, which can still be checked once the content is excised:

    value  0x02 ‖ key id ‖ Ed25519(0xFF ‖ "sealtrail event v2" ‖ 0x00 ‖ SHA-256(header) ‖ the record's value)

A signed note is UTF-8, which never holds 0xFF, so neither kind of signature can pass for the other.
Ed25519 is deterministic: a re-sent event has the same header.
"""

from collections.abc import Iterable, Sequence
from hashlib import sha256

from sealtrail.chain.keys import PublicKey, Signer

SIGNATURE_HEADER = "sealtrail-signature"
_NAMES = (SIGNATURE_HEADER, SIGNATURE_HEADER.encode())

# As Kafka's client gives them (names are text, and None for no headers) or as a segment does (bytes).
Headers = Iterable[tuple[str | bytes, bytes | None]] | None


def sign_event(key: Signer, value: bytes, content: bytes | None = None) -> tuple[str, bytes]:
    version, message = _signed(value, None if content is None else sha256(content).digest())
    return SIGNATURE_HEADER, version + key.public.id + key.sign(message)


def signatures_in(headers: Headers) -> list[bytes]:
    return [content or b"" for name, content in headers or () if name in _NAMES]


def find_signer(
    signature: bytes, value: bytes, keys: Iterable[PublicKey], content_hashes: Sequence[bytes] = ()
) -> PublicKey | None:
    """The key that made this header's value, if it is one of `keys`.

    For a record of the erasable topic, pass its content headers' hashes, or anybody could add content to it.
    """
    if len(content_hashes) > 1:
        return None
    version, message = _signed(value, content_hashes[0] if content_hashes else None)
    for key in keys:
        label = version + key.id
        if signature.startswith(label) and key.signed(message, signature[len(label) :]):
            return key
    return None


def _signed(value: bytes, content_hash: bytes | None) -> tuple[bytes, bytes]:
    """The signature's version, and the message that it covers."""
    if content_hash is None:
        return b"\x01", b"\xffsealtrail event v1\x00" + value
    return b"\x02", b"\xffsealtrail event v2\x00" + content_hash + value
