"""A manifest: the signed JSON that commits a segment, or proves a period empty.

The file is `BODY,"checkpoint":NOTE}` and a newline. The note's last line of text holds the SHA-256 of BODY,
so one signature covers the tree and the manifest, and no JSON has to be put in a canonical form.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from sealtrail.base.files import format_version
from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_SECOND, from_ns, to_ns
from sealtrail.chain import names
from sealtrail.chain.checkpoint import Checkpoint, Count, Log, Name, parse_checkpoint
from sealtrail.chain.keys import Keyring, Signer
from sealtrail.chain.links import first_link
from sealtrail.chain.note import Note, parse_note, sign_note
from sealtrail.chain.tree import Tree
from sealtrail.errors import FormatError

FORMAT = 1
ERASABLE_FORMAT = 2  # of a log whose frames hold the hashes of content headers
MAX_MANIFEST_BYTES = 128 << 10
MAX_SEGMENT_BYTES = 168 << 20  # the largest segment size that can be set, plus one largest block
_YEARS = range(1900, 9000)  # leaves room to add any retention
_SEPARATOR = b',"checkpoint":'
_END = b"}\n"

Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Time = Annotated[datetime, Meta(tz=True)]
Content = Literal["events", "control", "alerts"]
Reason = Literal["loss", "checkpoint", "truncated", "recreated"]
RESTART_CAUSES: dict[Reason, str] = {
    "loss": "Kafka deleted records before they were sealed, or they were too large to unpack",
    "checkpoint": "Kafka's records no longer give a checkpoint that was published",
    "truncated": "Kafka's log was truncated behind what was sealed",
    "recreated": "the topic was deleted and created again",
}


class StrictStruct(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Period(StrictStruct, frozen=True):
    start: Time
    end: Time


class Previous(StrictStruct, frozen=True):
    """Describes the preceding manifest. If that one is missing, its dates tell expiry from deletion."""

    sha256: Hash
    sealed_at: Time
    retain_until: Time


class Offsets(StrictStruct, frozen=True):
    """Each offset from `start` up to `end` is a sealed record, undelivered or lost."""

    start: Count
    end: Count
    undelivered: Count = 0
    lost: Count = 0


class RecordTimes(StrictStruct, frozen=True):
    least_ms: int
    greatest_ms: int


class ChainState(StrictStruct, frozen=True):
    link: Hash
    tree_size: Count
    frontier: tuple[Hash, ...]

    def __post_init__(self) -> None:
        if len(self.frontier) != self.tree_size.bit_count():
            raise ValueError("the frontier does not fit the tree's size")

    @classmethod
    def of(cls, link: bytes, tree: Tree) -> "ChainState":
        return cls(link.hex(), tree.size, tuple(node.hex() for node in tree.frontier))

    @classmethod
    def first(cls, log: Log) -> "ChainState":
        return cls.of(first_link(log.origin), Tree())

    @property
    def tree(self) -> Tree:
        return Tree(self.tree_size, tuple(map(bytes.fromhex, self.frontier)))


class LastRecord(StrictStruct, frozen=True):
    """Lets a sealer check that Kafka still holds what was sealed."""

    offset: Count
    previous_link: Hash


class SegmentRef(StrictStruct, frozen=True):
    key: Annotated[str, Meta(pattern=rf"\A{names.SEGMENT_KEY}\Z")]
    size: Annotated[int, Meta(ge=0, le=MAX_SEGMENT_BYTES)]
    sha256: Hash
    unpacked_size: Count


class ContentRef(StrictStruct, frozen=True):
    """Names no hash, since an excision rewrites the object. The counts are those that the sealer wrote."""

    bucket: Annotated[str, Meta(max_length=1024)]  # only a hint, for a reader that has no settings
    key: Annotated[str, Meta(pattern=rf"\A{names.CONTENT_KEY}\Z")]
    retain_until: Time
    record_count: Count
    unpacked_size: Count


class SchemaRef(StrictStruct, frozen=True):
    """`sha256` and `key` are null for a schema that the sealer did not know."""

    prefix: Annotated[str, Meta(pattern=r"\A([0-9a-f]{2}){1,16}\Z")]
    sha256: Hash | None
    key: str | None

    @property
    def registry_prefix(self) -> bytes | None:
        """The prefix, if it is a Schema Registry id. An id is valid only within this manifest."""
        return bytes.fromhex(self.prefix) if len(self.prefix) == 10 and self.prefix[:2] == "00" else None


class Restart(StrictStruct, frozen=True):
    """Why this manifest opens a generation, and the checkpoint that could not be reproduced."""

    reason: Reason
    abandoned_checkpoint: str | None


class Manifest(StrictStruct, frozen=True, omit_defaults=True):
    format: int
    log: Log
    sequence: Count
    previous: Previous | None
    restart: Restart | None
    content: Content
    topics: tuple[Name, ...]  # all that are sealed into this archive
    partition_count: Annotated[int, Meta(ge=1, le=100_000)]
    cleanup_policy: str
    timestamp_type: str
    period: Period
    period_seconds: Annotated[int, Meta(ge=1, le=86_400)]
    covered_until: Time  # the partition has been read up to this time
    sealed_at: Time
    retain_until: Time
    offsets: Offsets
    record_count: Count
    record_times: RecordTimes | None
    start: ChainState
    end: ChainState
    last_record: LastRecord | None
    segment: SegmentRef | None
    schemas: tuple[SchemaRef, ...]
    more_unknown_schemas: bool
    content_object: ContentRef | None = None  # left out unless a record has content

    def __post_init__(self) -> None:
        if self.content_object and not self.erasable:
            raise ValueError("only format 2 has content objects")

    @property
    def erasable(self) -> bool:
        return self.format == ERASABLE_FORMAT

    @property
    def partition(self) -> Partition:
        return Partition(self.log.topic, self.log.partition)

    @property
    def key(self) -> str:
        return names.manifest_key(self.partition, self.sequence)


@dataclass(frozen=True)
class SignedManifest:
    manifest: Manifest
    note: Note
    data: bytes

    @property
    def sha256(self) -> str:
        return sha256(self.data).hexdigest()

    @property
    def sequence(self) -> int:
        return self.manifest.sequence

    @property
    def previous_sha256(self) -> str | None:
        return self.manifest.previous.sha256 if self.manifest.previous else None

    @property
    def retain_until(self) -> datetime:
        return self.manifest.retain_until


class NewerFormatError(FormatError):
    def __init__(self, note: Note) -> None:
        super().__init__("it is in a format that this release does not know")
        self.note = note


class UntrustedKeyError(FormatError):
    def __init__(self, signed: SignedManifest, status: str) -> None:
        signature = signed.note.signatures[0]
        super().__init__(f"key {signature.name}+{signature.key_id.hex()} {status}")
        self.signed = signed


def sign_manifest(manifest: Manifest, key: Signer) -> SignedManifest:
    body = msgspec.json.encode(manifest).removesuffix(b"}")
    note = sign_note(_checkpoint(manifest, body).format(), key)
    return SignedManifest(manifest, note, _join(body, note))


def parse_manifest(data: bytes) -> SignedManifest:
    """Checks that the note covers exactly these bytes, but not who signed it: see `check_manifest_trust`."""
    body, _, tail = data.rpartition(_SEPARATOR)
    try:
        note = parse_note(msgspec.json.decode(tail.removesuffix(_END), type=str))
        checkpoint = parse_checkpoint(note.text)
        if len(note.signatures) != 1 or data != _join(body, note):
            raise FormatError("its ending was changed")
        if checkpoint.body_sha256 != sha256(body).hexdigest():
            raise FormatError("it was changed after it was signed")
        if format_version(body + b"}") not in (FORMAT, ERASABLE_FORMAT):
            raise NewerFormatError(note)
        manifest = msgspec.json.decode(body + b"}", type=Manifest)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise FormatError("it is not a manifest as a sealer writes one") from None
    if checkpoint != _checkpoint(manifest, body):
        raise FormatError("its checkpoint is for another tree")
    if not all(map(is_storable, _times(manifest))):
        raise FormatError("one of its times is not in UTC, or is far out of range")
    return SignedManifest(manifest, note, data)


def check_manifest_trust(data: bytes, keyring: Keyring) -> SignedManifest:
    """Returns the manifest only if a key in `keyring` signed it, and was valid when it was sealed.

    Archives, proofs and exports all trust a manifest through this function. Every refusal is a FormatError.
    """
    try:
        signed = parse_manifest(data)
    except NewerFormatError as error:
        if error.note.signers(keyring):
            raise
        raise FormatError(error.problem) from None  # a stranger's claim is no reason to upgrade
    signers = signed.note.signers(keyring)
    if not any(signer.valid_at(to_ns(signed.manifest.sealed_at)) for signer in signers):
        status = "was not valid at the time" if signers else "is not among the trusted keys"
        raise UntrustedKeyError(signed, status)
    return signed


def is_storable(moment: datetime) -> bool:
    """Whether a manifest, an anchor or an excision may hold this time."""
    return moment.utcoffset() == timedelta(0) and moment.year in _YEARS


def _times(m: Manifest) -> list[datetime]:
    earlier = [m.previous.sealed_at, m.previous.retain_until] if m.previous else []
    content = [m.content_object.retain_until] if m.content_object else []
    return [m.period.start, m.period.end, m.covered_until, m.sealed_at, m.retain_until, *earlier, *content]


def _checkpoint(manifest: Manifest, body: bytes) -> Checkpoint:
    tree = manifest.end.tree
    return Checkpoint(manifest.log, tree.size, tree.root, manifest.sequence, sha256(body).hexdigest())


def _join(body: bytes, note: Note) -> bytes:
    return body + _SEPARATOR + msgspec.json.encode(note.format()) + _END


def period_at(moment: datetime, seconds: int) -> Period:
    """Periods are multiples of their length from the Unix epoch, so that hourly ones are UTC hours."""
    start = from_ns(to_ns(moment) - to_ns(moment) % (seconds * NS_PER_SECOND))
    return Period(start, start + timedelta(seconds=seconds))


def period_after(manifest: Manifest, seconds: int) -> Period:
    """The period that the sealer works on next, after it has committed `manifest`."""
    last, current = manifest.period, period_at(manifest.covered_until, seconds)
    if manifest.covered_until == last.end:
        return Period(last.end, current.end)
    return Period(max(last.start, current.start), last.end)
