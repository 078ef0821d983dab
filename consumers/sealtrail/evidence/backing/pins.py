"""Ties the manifests in a proof or an export to checkpoints that the recipient kept. It needs no archive."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from sealtrail.chain.checkpoint import Checkpoint, Log, parse_checkpoint
from sealtrail.chain.manifest import SignedManifest

TreeHead = tuple[Log, int, bytes]


class Outline(NamedTuple):
    """As much of a manifest as a pin can be compared with."""

    sequence: int
    sha256: str
    previous_sha256: str | None
    checkpoint: Checkpoint
    start: TreeHead
    end: TreeHead
    has_events: bool  # in this evidence. A link has none, so nothing shows that its start grows into its end

    @classmethod
    def of(cls, signed: SignedManifest, *, has_events: bool) -> "Outline":
        manifest = signed.manifest
        start, end = ((manifest.log, one.tree_size, one.tree.root) for one in (manifest.start, manifest.end))
        checkpoint = parse_checkpoint(signed.note.text)
        return cls(signed.sequence, signed.sha256, signed.previous_sha256, checkpoint, start, end, has_events)


def conflicts(outline: Outline, pin: Checkpoint) -> bool:
    if pin.sequence == outline.sequence:
        return pin != outline.checkpoint
    (log, start_size, _), (_, end_size, _) = outline.start, outline.end
    if pin.log != log:
        return False
    if any(pin.size == size and pin.root != root for _, size, root in (outline.start, outline.end)):
        return True
    if pin.sequence is None:
        return False
    return pin.size < end_size if pin.sequence > outline.sequence else pin.size > start_size


def covered(outlines: Sequence[Outline], pins: Sequence[Checkpoint]) -> set[int]:
    """The sequences whose records a pin fixes. `outlines` are one partition's, in order."""
    heads, checkpoints = _heads(pins), set(pins)
    exact: set[int] = set()  # these are the very manifests that were pinned
    found: set[int] = set()
    for later, one in pairwise([None, *reversed(outlines)]):
        if one is None:
            continue
        if one.checkpoint in checkpoints or (
            later and later.sequence in exact and later.previous_sha256 == one.sha256
        ):
            exact.add(one.sequence)
        grows_into_later = later and later.has_events and later.sequence in found and later.start == one.end
        if one.sequence in exact or one.end in heads or grows_into_later:
            found.add(one.sequence)
    return found


def following(outlines: Sequence[Outline], pins: Sequence[Checkpoint]) -> Iterator[int]:
    """The sequences that continue a pinned history. A pin says nothing of their own records."""
    heads, checkpoints, last = _heads(pins), set(pins), None
    for one in outlines:
        if one.start in heads or (last and (one.previous_sha256 == last.sha256 or one.start == last.end)):
            last = one
            yield one.sequence
        elif one.checkpoint in checkpoints:
            last = one


def _heads(pins: Sequence[Checkpoint]) -> set[TreeHead]:
    return {(pin.log, pin.size, pin.root) for pin in pins}
