"""Takes from the archive what backs some of its manifests."""

import base64
import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from sealtrail.archive.anchors import COSIGNATURE, TIME_STAMP, AnchorLog, Attestation
from sealtrail.base.partition import Partition
from sealtrail.chain.anchor import Leaf, SignedAnchor
from sealtrail.chain.checkpoint import parse_checkpoint
from sealtrail.chain.note import Note
from sealtrail.evidence.backing.steps import AnchorStep, BackingStep, Inclusion, LinkStep
from sealtrail.reader import Archive

MAX_LOOK_AHEAD = 1000  # anchors after the first attested one, for a notary that was down
MAX_ATTESTATIONS = 200  # of one anchor
MAX_INCLUSIONS = 5000  # in one step, which keeps its line within the limit

log = logging.getLogger(__name__)

Sequences = Mapping[Partition, set[int]]


def collect_backing(
    archive: Archive, leaves: Collection[Leaf], pins: Sequence[Note]
) -> Iterator[BackingStep]:
    """Yields nothing for an archive without anchors, unless there are pins."""
    sequences: dict[Partition, set[int]] = defaultdict(set)
    for leaf in leaves:
        if leaf.partition:
            sequences[leaf.partition].add(leaf.sequence)
    anchors = AnchorLog(archive.store, archive.keyring)
    if head := anchors.head():
        yield from _anchor_steps(anchors, _locate(anchors, head, set(leaves), sequences), len(leaves))
    yield from _link_steps(archive, sequences, pins)


def _locate(
    anchors: AnchorLog, head: SignedAnchor, wanted: set[Leaf], sequences: Sequences
) -> dict[int, list[tuple[int, Leaf]]]:
    """By each anchor's sequence, the wanted leaves that it adds, with their indexes in the tree."""
    firsts, lasts = ({p: end(numbers) for p, numbers in sequences.items()} for end in (min, max))

    def reached(anchor: SignedAnchor, marks: Mapping[Partition, int]) -> Iterator[bool]:
        newest = anchor.newest_leaves
        return (p in newest and newest[p].sequence >= mark for p, mark in marks.items())

    located = {}
    start, _ = anchors.bisect(lambda anchor: any(reached(anchor, firsts)), head.sequence)
    anchor = anchors.before(start)
    for sequence, history in anchors.histories(start):
        if sequence is None:
            continue
        slot = anchors.read(sequence, history)
        if anchor := slot.winner(anchor) or slot.winner():
            numbered = enumerate(anchor.leaves, anchor.anchor.start.tree_size)
            if found := [(index, leaf) for index, leaf in numbered if leaf in wanted]:
                located[sequence] = found
            if all(reached(anchor, lasts)):
                break
    return located


def _anchor_steps(
    anchors: AnchorLog, located: Mapping[int, list[tuple[int, Leaf]]], wanted: int
) -> Iterator[AnchorStep]:
    """The recipient may trust any of the notaries, so a leaf leads to the first anchor that each attested."""
    attestations: dict[int, list[Attestation]] = defaultdict(list)
    attested_by: dict[str, list[int]] = defaultdict(list)
    for one in anchors.attestations(min(located)) if located else ():
        attestations[one.sequence].append(one)
        attested_by[one.notary].append(one.sequence)
    targets: dict[int, list[tuple[int, Leaf]]] = defaultdict(list)
    for sequence, leaves in located.items():
        firsts = {
            seen[at] for seen in attested_by.values() if (at := bisect_left(seen, sequence)) < len(seen)
        }
        for target in (first for first in firsts if first <= min(firsts) + MAX_LOOK_AHEAD):
            targets[target] += leaves
    backed: set[Leaf] = set()
    for target, leaves in sorted(targets.items()):
        anchor = anchors.before(target + 1)
        if anchor is None or (prover := anchors.prover(anchor, leaves[0][0])) is None:
            continue
        fetched = ((one.kind, anchors.fetch(one)) for one in attestations[target][:MAX_ATTESTATIONS])
        answers = [(kind, stored.data) for kind, stored in fetched if stored]
        stamps = tuple(base64.b64encode(data).decode() for kind, data in answers if kind == TIME_STAMP)
        cosignatures = tuple(data.decode(errors="replace") for kind, data in answers if kind == COSIGNATURE)
        for first in range(0, len(leaves), MAX_INCLUSIONS):
            inclusions = tuple(
                Inclusion(leaf.format(), index, tuple(node.hex() for node in prover.prove_inclusion(index)))
                for index, leaf in leaves[first : first + MAX_INCLUSIONS]
            )
            yield AnchorStep(anchor.note.format(), stamps, cosignatures, inclusions)
        backed.update(leaf for _, leaf in leaves)
    if len(backed) < wanted:
        log.warning(
            "Manifests that have no attested anchor, so that nothing dates their events: %d. "
            "`sealtrail anchor --once` anchors what is new.",
            wanted - len(backed),
        )


def _link_steps(archive: Archive, sequences: Sequences, pins: Sequence[Note]) -> Iterator[LinkStep]:
    pinned: dict[Partition, set[int]] = defaultdict(set)
    for pin in (parse_checkpoint(note.text) for note in pins):
        if pin.sequence is not None:
            pinned[Partition(pin.log.topic, pin.log.partition)].add(pin.sequence)
    for partition in sorted(sequences.keys() & pinned.keys()):
        ends, chain = sequences[partition] | pinned[partition], archive.chain(partition)
        first, last = min(ends), max(ends)
        winner = chain.before(first)
        for sequence, history in chain.histories(first):
            if sequence is None:
                continue
            if sequence > last:
                break
            slot = chain.read(sequence, history)
            winner = slot.winner(winner) or slot.winner()
            if winner and sequence not in sequences[partition]:
                yield LinkStep(winner.data.decode())
