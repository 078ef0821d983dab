"""Asks a witness to cosign a checkpoint, by C2SP's tlog-witness protocol."""

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from sealtrail.chain.anchor import parse_anchor_checkpoint
from sealtrail.chain.keys import Keyring, PublicKey
from sealtrail.chain.note import Note, Signature
from sealtrail.chain.witness import Witness, parse_cosignatures
from sealtrail.errors import FormatError
from sealtrail.notaries.web import Address, NotaryError

_SIZE = re.compile(rb"([0-9]{1,19})\s*")


class Cosigned(NamedTuple):
    signature: Signature
    at: datetime


class OtherSizeError(NotaryError):
    """The witness's newest checkpoint is not of the size that the request named. It did not sign this."""

    def __init__(self, size: int) -> None:
        super().__init__(f"has cosigned an anchor log of {size:,} leaves")
        self.size = size


class ForkError(NotaryError):
    def __init__(self) -> None:
        super().__init__("has cosigned another history of the anchor log")


def registered_key(key: PublicKey, origin: str) -> PublicKey:
    """Some witnesses want a log's key to be named after its origin. A signature does not cover that name."""
    return PublicKey(origin, key.raw)


def witness_address(witness: Witness, timeout_seconds: float) -> Address:
    if not witness.url:
        raise NotaryError("has no URL in the policy")
    return Address(f"{witness.url.rstrip('/')}/add-checkpoint", timeout_seconds)


def request_cosignature(
    witness: Witness,
    address: Address,
    note: Note,
    keyring: Keyring,
    old_size: int,
    proof: Sequence[bytes] = (),
) -> Cosigned:
    """With the checkpoint's own size as `old_size` it only asks, and cannot move the witness on."""
    lines = [f"old {old_size}", *(base64.b64encode(node).decode() for node in proof)]
    body = "\n".join([*lines, "", _under_both_names(note, keyring).format()])
    status, answer = address.post(body.encode(), "text/plain; charset=utf-8")
    size = _SIZE.fullmatch(answer)
    if status == 409 and size and int(size[1]) != old_size:
        raise OtherSizeError(int(size[1]))
    if status in (409, 422):  # for another root of one size, versions of the protocol differ
        raise ForkError
    if status in (403, 404):
        raise NotaryError(
            f"does not know this origin and key (HTTP {status}). Its operator must register what "
            "`sealtrail anchor --registration` prints"
        )
    if status != 200:
        raise NotaryError(f"answered HTTP {status}")
    if cosigned := find_cosignature(witness, note.text, answer):
        return cosigned
    raise NotaryError("answered with no cosignature under its key in the policy")


def find_cosignature(witness: Witness, text: str, lines: bytes) -> Cosigned | None:
    try:
        signatures = parse_cosignatures(lines)
    except FormatError:
        return None
    return next((Cosigned(one, at) for one in signatures if (at := witness.cosigned_at(text, one))), None)


def _under_both_names(note: Note, keyring: Keyring) -> Note:
    """So that the witness's operator may register either the sealer's own line or `registered_key`."""
    key = registered_key(note.signers(keyring)[0], parse_anchor_checkpoint(note.text).origin)
    renamed = replace(note.signatures[0], name=key.name, key_id=key.id)
    return Note(note.text, tuple(dict.fromkeys([*note.signatures, renamed])))
