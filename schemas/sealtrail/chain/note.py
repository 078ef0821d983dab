"""C2SP signed notes: text, a blank line, then lines of `— NAME BASE64(key id ‖ signature)`."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass

from sealtrail.chain.keys import Keyring, PublicKey, Signer
from sealtrail.errors import FormatError

MAX_NOTE_CHARS = 16_384
_SIGNATURE_LINE = re.compile(r"— ([^\s+]+) (\S+)\n")
_NOTE = re.compile(r"((?:[^\x00-\x1f]+\n)+)\n((?:— [^\s+]+ \S+\n)+)")


@dataclass(frozen=True)
class Signature:
    name: str
    key_id: bytes
    value: bytes


@dataclass(frozen=True)
class Note:
    text: str
    signatures: tuple[Signature, ...]

    def format(self) -> str:
        lines = (f"— {s.name} {base64.b64encode(s.key_id + s.value).decode()}\n" for s in self.signatures)
        return f"{self.text}\n{''.join(lines)}"

    def signers(self, keyring: Keyring) -> list[PublicKey]:
        """The keys in `keyring` that signed this. Raises if a signature names one of them and fails."""
        found = []
        for signature in self.signatures:
            keys = [key for key in keyring if (key.name, key.id) == (signature.name, signature.key_id)]
            signed = [key for key in keys if key.signed(self.text.encode(), signature.value)]
            if keys and not signed:
                raise FormatError("its signature does not hold")
            found += signed
        return found


def sign_note(text: str, key: Signer) -> Note:
    return Note(text, (Signature(key.public.name, key.public.id, key.sign(text.encode())),))


def parse_note(text: str) -> Note:
    """Checks the form only. `Note.signers` checks the signatures."""
    match = _NOTE.fullmatch(text) if len(text) <= MAX_NOTE_CHARS else None
    if not match:
        raise FormatError("it is not a signed note")
    signatures = []
    for name, encoded in _SIGNATURE_LINE.findall(match[2]):
        raw = parse_base64(encoded)
        signatures.append(Signature(name, raw[:4], raw[4:]))
    return Note(match[1], tuple(signatures))


def format_notes(notes: Iterable[Note]) -> str:
    return "\n".join(note.format() for note in notes)


def parse_notes(text: str) -> list[Note]:
    """Read notes written one after another, whatever an editor or mail did to the space around lines."""
    notes, lines, signed = [], list[str](), False
    for line in [*filter(None, map(str.strip, text.splitlines())), ""]:
        is_signature = line.startswith("— ")
        if signed and not is_signature:
            notes.append(parse_note("\n".join(lines) + "\n"))
            lines = []
        elif is_signature and not signed:
            lines.append("")
        lines.append(line)
        signed = is_signature
    if lines != [""]:
        raise FormatError("it ends in text that has no signature line")
    return notes


def parse_base64(text: str) -> bytes:
    """One spelling only, so that no byte of a signed file can change unnoticed."""
    try:
        raw = base64.b64decode(text, validate=True)
    except ValueError:
        raise FormatError("its base64 is malformed") from None
    if base64.b64encode(raw).decode() != text:
        raise FormatError("its base64 is malformed")
    return raw
