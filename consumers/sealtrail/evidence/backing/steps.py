"""The steps in a proof's `anchors` and in an export's `anchors.ndjson`."""

from msgspec import Struct

from sealtrail.chain.checkpoint import Count
from sealtrail.chain.manifest import Hash


class Inclusion(Struct, frozen=True, forbid_unknown_fields=True):
    leaf: str
    index: Count
    path: tuple[Hash, ...]


class _Step(Struct, frozen=True, forbid_unknown_fields=True, tag_field="step"):
    pass


class AnchorStep(_Step, frozen=True, tag="anchor"):
    checkpoint: str
    time_stamps: tuple[str, ...]  # in base64
    cosignatures: tuple[str, ...]
    inclusions: tuple[Inclusion, ...]


class LinkStep(_Step, frozen=True, tag="link"):
    """A manifest between one of the evidence's and a pin."""

    text: str


BackingStep = AnchorStep | LinkStep
