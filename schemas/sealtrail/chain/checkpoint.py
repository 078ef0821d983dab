"""A log's name, and the text that is signed about its tree.

    sealtrail/CLUSTER/TOPIC/TOPIC_ID/PARTITION/GENERATION
    SIZE
    BASE64(ROOT)
    manifest SEQUENCE SHA256

The last line is there when the checkpoint signs a manifest: it then pins that manifest and all before it.
"""

import base64
import re
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from sealtrail.chain.note import parse_base64
from sealtrail.errors import FormatError

_NAME = r"[A-Za-z0-9._=-]{1,249}"
_NUMBER = r"0|[1-9][0-9]{0,18}"
_TEXT = re.compile(
    rf"sealtrail/({_NAME})/({_NAME})/({_NAME})/({_NUMBER})/({_NUMBER})\n({_NUMBER})\n(\S{{43}}=)\n"
    rf"(?:manifest ({_NUMBER}) ([0-9a-f]{{64}})\n)?"
)

Name = Annotated[str, Meta(pattern=rf"\A(?!\.\.?\Z){_NAME}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Log(Struct, frozen=True, forbid_unknown_fields=True):
    cluster_id: Name
    topic: Name
    topic_id: Name
    partition: Count
    generation: Count

    @property
    def origin(self) -> str:
        return f"sealtrail/{self.cluster_id}/{self.topic}/{self.topic_id}/{self.partition}/{self.generation}"


@dataclass(frozen=True)
class Checkpoint:
    log: Log
    size: int
    root: bytes
    sequence: int | None = None
    body_sha256: str | None = None

    def format(self) -> str:
        text = f"{self.log.origin}\n{self.size}\n{base64.b64encode(self.root).decode()}\n"
        return text if self.sequence is None else f"{text}manifest {self.sequence} {self.body_sha256}\n"


def parse_checkpoint(text: str) -> Checkpoint:
    match = _TEXT.fullmatch(text)
    if not match:
        raise FormatError("it is not a sealtrail checkpoint")
    cluster_id, topic, topic_id, partition, generation, size, root, sequence, body_sha256 = match.groups()
    log = Log(cluster_id, topic, topic_id, int(partition), int(generation))
    return Checkpoint(log, int(size), parse_base64(root), int(sequence) if sequence else None, body_sha256)
