"""An anchor: the signed file that adds leaves to the anchor log, the one log over a whole deployment.

A leaf is a line that names a manifest or an excision by its hash. Outsiders attest the log's checkpoint:

    ORIGIN
    SIZE
    BASE64(ROOT)

Witnesses vouch for nothing beyond those three lines. So the file, `BODY,"signature":NOTE}` and a newline, has
a second signature, over the hash of BODY.
"""

import base64
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from sealtrail.base.files import format_version
from sealtrail.base.partition import Partition
from sealtrail.base.times import to_ns
from sealtrail.chain.checkpoint import Count
from sealtrail.chain.keys import NAME, Keyring, PublicKey, Signer
from sealtrail.chain.manifest import Hash, NewerFormatError, Previous, StrictStruct, Time, is_storable
from sealtrail.chain.note import Note, parse_base64, parse_note, sign_note
from sealtrail.chain.tree import Tree
from sealtrail.errors import FormatError

FORMAT = 1
MAX_LEAVES = 20_000  # in one anchor
MAX_ANCHOR_BYTES = 48 << 20  # those leaves and 100,000 idle partitions, with the longest names
_SEPARATOR = b',"signature":'
_END = b"}\n"
_NUMBER = r"0|[1-9][0-9]{0,17}"
_CHECKPOINT = re.compile(rf"({NAME})\n({_NUMBER})\n(\S{{43}}=)\n")
_LEAF = re.compile(
    rf"(?:excision|manifest ([A-Za-z0-9._=-]{{1,249}}) ({_NUMBER}) ({_NUMBER})) ([0-9a-f]{{64}})"
)


class Leaf(NamedTuple):
    sha256: str  # of the whole file
    partition: Partition | None = None  # None for an excision
    sequence: int = 0

    def format(self) -> str:
        if self.partition is None:
            return f"excision {self.sha256}"
        return f"manifest {self.partition.topic} {self.partition.number} {self.sequence} {self.sha256}"

    @property
    def hash(self) -> bytes:
        return sha256(b"\x00" + self.format().encode()).digest()


def parse_leaf(text: str) -> Leaf:
    if not (match := _LEAF.fullmatch(text)):
        raise FormatError("a leaf names neither a manifest nor an excision")
    topic, number, sequence, digest = match.groups()
    return Leaf(digest, Partition(topic, int(number)), int(sequence)) if topic else Leaf(digest)


@dataclass(frozen=True)
class AnchorCheckpoint:
    origin: str
    size: int
    root: bytes

    def format(self) -> str:
        return f"{self.origin}\n{self.size}\n{base64.b64encode(self.root).decode()}\n"


def parse_anchor_checkpoint(text: str) -> AnchorCheckpoint:
    if not (match := _CHECKPOINT.fullmatch(text)):
        raise FormatError("it is not a checkpoint of an anchor log")
    return AnchorCheckpoint(match[1], int(match[2]), parse_base64(match[3]))


class Attested(NamedTuple):
    """By when a leaf existed, and on whose word."""

    at: datetime
    authorities: tuple[str, ...]
    witnesses: tuple[str, ...]


class TreeState(StrictStruct, frozen=True):
    tree_size: Count
    frontier: tuple[Hash, ...]

    def __post_init__(self) -> None:
        if len(self.frontier) != self.tree_size.bit_count():
            raise ValueError("the frontier does not fit the tree's size")

    @classmethod
    def of(cls, tree: Tree) -> "TreeState":
        return cls(tree.size, tuple(node.hex() for node in tree.frontier))

    @property
    def tree(self) -> Tree:
        return Tree(self.tree_size, tuple(map(bytes.fromhex, self.frontier)))


class Anchor(StrictStruct, frozen=True):
    format: int
    origin: Annotated[str, Meta(pattern=rf"\A{NAME}\Z")]
    sequence: Count
    previous: Previous | None
    sealed_at: Time
    retain_until: Time
    start: TreeState
    leaves: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_LEAVES)]
    # The newest leaf of each partition that has none in `leaves`. An anchorer then needs no earlier anchor.
    idle: tuple[str, ...]
    checkpoint: str = ""


@dataclass(frozen=True)
class SignedAnchor:
    anchor: Anchor
    data: bytes
    sha256: str
    signature: Note
    note: Note  # the checkpoint
    leaves: list[Leaf]
    idle: list[Leaf]
    end: Tree

    @property
    def sequence(self) -> int:
        return self.anchor.sequence

    @property
    def previous_sha256(self) -> str | None:
        return self.anchor.previous.sha256 if self.anchor.previous else None

    @property
    def retain_until(self) -> Time:
        return self.anchor.retain_until

    @property
    def newest_leaves(self) -> dict[Partition, Leaf]:
        """Each partition's newest leaf in the whole log so far."""
        return {leaf.partition: leaf for leaf in (*self.idle, *self.leaves) if leaf.partition}


def sign_anchor(anchor: Anchor, key: Signer) -> SignedAnchor:
    """Fills in the checkpoint, and signs it and the file."""
    end = _grown(anchor, map(parse_leaf, anchor.leaves))
    note = sign_note(AnchorCheckpoint(anchor.origin, end.size, end.root).format(), key)
    body = msgspec.json.encode(msgspec.structs.replace(anchor, checkpoint=note.format())).removesuffix(b"}")
    return parse_anchor(_join(body, sign_note(_statement(body), key)))


def parse_anchor(data: bytes) -> SignedAnchor:
    """Checks that the two notes cover exactly these bytes, but not who signed them: see `distrust`."""
    body, _, tail = data.rpartition(_SEPARATOR)
    try:
        signature = parse_note(msgspec.json.decode(tail.removesuffix(_END), type=str))
        if len(signature.signatures) != 1 or data != _join(body, signature):
            raise FormatError("its ending was changed")
        if signature.text != _statement(body):
            raise FormatError("it was changed after it was signed")
        if format_version(body + b"}") != FORMAT:
            raise NewerFormatError(signature)
        anchor = msgspec.json.decode(body + b"}", type=Anchor)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise FormatError("it is not an anchor as sealtrail writes one") from None
    note, leaves = parse_note(anchor.checkpoint), list(map(parse_leaf, anchor.leaves))
    end = _grown(anchor, leaves)
    if note.text != AnchorCheckpoint(anchor.origin, end.size, end.root).format():
        raise FormatError("its checkpoint is for another tree")
    if not (anchor.sequence == 0) == (anchor.previous is None) == (anchor.start.tree_size == 0):
        raise FormatError("it is wrong about being the first")
    dated = (anchor, anchor.previous or anchor)
    times = [moment for one in dated for moment in (one.sealed_at, one.retain_until)]
    if not all(map(is_storable, times)):
        raise FormatError("one of its times is not in UTC, or is far out of range")
    idle = list(map(parse_leaf, anchor.idle))
    return SignedAnchor(anchor, data, sha256(data).hexdigest(), signature, note, leaves, idle, end)


def distrust(signed: SignedAnchor, keyring: Keyring) -> str | None:
    """None if one key made both signatures, and was valid then. Raises FormatError for a false signature."""
    signers = set(signed.signature.signers(keyring)) & set(signed.note.signers(keyring))
    if any(signer.valid_at(to_ns(signed.anchor.sealed_at)) for signer in signers):
        return None
    [line] = signed.signature.signatures
    status = "was not valid at the time" if signers else "is not among the trusted keys"
    return f"its key {line.name}+{line.key_id.hex()} {status}"


def origin_of(key: PublicKey) -> str:
    return f"sealtrail/anchors/{sha256(key.raw).hexdigest()[:32]}"


def default_origins(keyring: Keyring) -> list[str]:
    """The origin follows from the deployment's first key, so that a rotation does not offer a second log.

    There are several only if the keyring's `from` and `until` do not tell which key came first.
    """

    def age(key: PublicKey) -> tuple[float, float]:
        return key.from_ns or -math.inf, key.until_ns or math.inf

    oldest = min(map(age, keyring))
    return list(dict.fromkeys(origin_of(key) for key in keyring if age(key) == oldest))


def _grown(anchor: Anchor, leaves: Iterable[Leaf]) -> Tree:
    return anchor.start.tree.grown([leaf.hash for leaf in leaves])


def _statement(body: bytes) -> str:
    return f"sealtrail anchor\n{sha256(body).hexdigest()}\n"


def _join(body: bytes, signature: Note) -> bytes:
    return body + _SEPARATOR + msgspec.json.encode(signature.format()) + _END
