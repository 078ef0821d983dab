"""Witnesses as C2SP specifies them: their keys, their cosignatures, and a policy that names a quorum.

    witness NAME KEY [URL]
    group NAME all|any|COUNT MEMBER...
    quorum NAME

A witness's KEY is `NAME+ID+BASE64(0x04 ‖ public key)`. A cosignature is one signature line of a note, whose
value is a time in seconds (8 bytes) and an Ed25519 signature of `cosignature/v1`, that time and the text.
"""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256

from sealtrail.base.times import NS_PER_SECOND, from_ns
from sealtrail.chain.keys import PublicKey
from sealtrail.chain.note import Note, Signature, parse_note
from sealtrail.errors import FormatError

MAX_WITNESSES = 64
MAX_GROUPS = 64
_COSIGNING = b"\x04"
_KEY = re.compile(r"([^\s+]{1,200})\+([0-9a-fA-F]{8})\+([A-Za-z0-9+/]{44})")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_FORMS = "`witness NAME KEY [URL]`, `group NAME all|any|COUNT MEMBER...` or `quorum NAME`"


@dataclass(frozen=True)
class Witness:
    name: str  # in its key, and on its cosignatures
    raw: bytes
    url: str | None = field(default=None, repr=False)

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _COSIGNING + self.raw).digest()[:4]

    def format(self) -> str:
        return f"{self.name}+{self.id.hex()}+{base64.b64encode(_COSIGNING + self.raw).decode()}"

    def cosigned_at(self, text: str, signature: Signature) -> datetime | None:
        """None unless this is the witness's cosignature of the text."""
        seconds = int.from_bytes(signature.value[:8])
        message = f"cosignature/v1\ntime {seconds}\n{text}".encode()
        if (signature.name, signature.key_id) != (self.name, self.id) or not seconds:
            return None
        holds = PublicKey(self.name, self.raw).signed(message, signature.value[8:])
        return from_ns(seconds * NS_PER_SECOND) if holds else None


def parse_cosignatures(data: bytes) -> tuple[Signature, ...]:
    """Reads signature lines with no text before them, as a witness answers."""
    return parse_note("-\n\n" + data.decode(errors="replace").strip() + "\n").signatures


def format_cosignature(signature: Signature) -> bytes:
    return Note("", (signature,)).format().lstrip("\n").encode()


@dataclass(frozen=True)
class Group:
    threshold: int
    members: tuple[str, ...]


@dataclass(frozen=True)
class WitnessPolicy:
    witnesses: Mapping[str, Witness]
    groups: Mapping[str, Group]  # each after its members
    quorum: str | None

    def quorum_at(self, times: Mapping[Witness, datetime]) -> datetime | None:
        """The earliest time by which a quorum had cosigned, given when each witness did."""
        reached = {name: times[witness] for name, witness in self.witnesses.items() if witness in times}
        for name, group in self.groups.items():
            found = sorted(reached[member] for member in group.members if member in reached)
            if len(found) >= group.threshold:
                reached[name] = found[group.threshold - 1]
        return reached.get(self.quorum or "")

    def describe(self, name: str) -> str:
        """A witness or a group, like `2 of (a, b, c)`."""
        if name in self.witnesses:
            return self.witnesses[name].name
        group = self.groups[name]
        return f"{group.threshold} of ({', '.join(map(self.describe, group.members))})"


def parse_witness_policy(text: str) -> WitnessPolicy:
    """`log` lines are passed over, since the sealer's keys come from the auditor's keyring."""
    witnesses: dict[str, Witness] = {}
    groups: dict[str, Group] = {}
    quorums: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        keyword, *words = _COMMENT.sub("", line).split() or [""]
        defined = {*witnesses, *groups}
        try:
            match keyword.lower(), words:
                case ("", []) | ("log", [_] | [_, _]):
                    pass
                case ("witness" | "group", [name, *_]) if name in {*defined, "none"}:
                    raise FormatError("this name is taken")
                case "witness", [name, key, *url] if len(url) < 2:
                    witness = _parse_witness(key, *url)
                    if witness.raw in {other.raw for other in witnesses.values()}:
                        raise FormatError("this key is listed twice, so one witness would count as two")
                    witnesses[name] = witness
                case "group", [name, threshold, *members] if members:
                    _check_members(members, defined, groups)
                    groups[name] = Group(_parse_threshold(threshold, len(members)), tuple(members))
                case "quorum", [name]:
                    if name not in {*defined, "none"}:
                        raise FormatError("the quorum is not the name of a witness or a group above")
                    quorums.append(name)
                case _:
                    raise FormatError(f"expected {_FORMS}")
            if len(witnesses) > MAX_WITNESSES or len(groups) > MAX_GROUPS:
                raise FormatError(f"a policy may have {MAX_WITNESSES} witnesses and {MAX_GROUPS} groups")
        except FormatError as error:
            raise FormatError(f"line {number}: {error}") from None
    if len(quorums) != 1:
        raise FormatError("it needs exactly one line `quorum NAME`")
    return WitnessPolicy(witnesses, groups, None if quorums == ["none"] else quorums[0])


def _parse_witness(key: str, url: str | None = None) -> Witness:
    match = _KEY.fullmatch(key)
    material = base64.b64decode(match[3]) if match else b""
    if not match or not material.startswith(_COSIGNING):
        raise FormatError("expected a witness's Ed25519 cosigning key, NAME+ID+KEY, where KEY starts with B")
    witness = Witness(match[1], material[1:], url)
    if witness.id != bytes.fromhex(match[2]):
        raise FormatError("the key does not match its id, so it was changed or copied wrongly")
    if url and not url.lower().startswith(("http://", "https://")):
        raise FormatError("a witness's URL starts with https:// or http://")
    return witness


def _check_members(members: list[str], defined: set[str], groups: Mapping[str, Group]) -> None:
    if not defined.issuperset(members):
        raise FormatError("a member is not the name of a witness or a group above")
    taken = {member for group in groups.values() for member in group.members}
    if len(set(members)) != len(members) or taken.intersection(members):
        raise FormatError("a name is a member twice, so one witness would count as two")


def _parse_threshold(word: str, members: int) -> int:
    choices = {"all": members, "any": 1, **{str(count): count for count in range(1, members + 1)}}
    if word.lower() not in choices:
        raise FormatError(f"the group needs `all`, `any` or a count from 1 to {members}")
    return choices[word.lower()]
