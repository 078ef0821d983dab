"""Checks what backs a proof or an export, offline."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from sealtrail.archive.anchors import COSIGNATURE, TIME_STAMP
from sealtrail.base.partition import Partition
from sealtrail.chain import names
from sealtrail.chain.anchor import Leaf, parse_anchor_checkpoint, parse_leaf
from sealtrail.chain.checkpoint import Checkpoint, parse_checkpoint
from sealtrail.chain.keys import Keyring
from sealtrail.chain.manifest import parse_manifest
from sealtrail.chain.note import Note, parse_base64, parse_note
from sealtrail.chain.tree import check_inclusion
from sealtrail.errors import FormatError
from sealtrail.evidence.backing import pins as pinning
from sealtrail.evidence.backing.pins import Outline
from sealtrail.evidence.backing.steps import AnchorStep, BackingStep
from sealtrail.reader import Finding, Report
from sealtrail.reader.fixed import fixed_history
from sealtrail.verify.dates import Delays, due_at

if TYPE_CHECKING:
    from sealtrail.notaries.trust import AnchorTrust, Times


@dataclass
class _Dates:
    due_at: datetime
    sealed_at: datetime
    times: "list[Times]" = field(default_factory=list)


class BackingCheck:
    """Add the evidence's manifests, then the steps, and then `finish`. A false step raises FormatError."""

    def __init__(
        self,
        keyring: Keyring,
        pins: Sequence[Note] = (),
        trust: "AnchorTrust | None" = None,
        now: datetime | None = None,
    ) -> None:
        self._keyring, self._pins, self._trust, self._now = keyring, pins, trust, now or datetime.now(UTC)
        self._dates: dict[Leaf, _Dates] = {}
        self._outlines: dict[Partition, dict[int, Outline]] = defaultdict(dict)
        self._origin: str | None = None

    @property
    def is_asked_for(self) -> bool:
        return bool(self._pins or self._trust)

    def add_manifest(self, text: str) -> None:
        """One whose signature, and whose records' way into its tree, the caller checks."""
        signed = parse_manifest(text.encode(errors="replace"))
        manifest = signed.manifest
        leaf = Leaf(signed.sha256, manifest.partition, manifest.sequence)
        self._dates[leaf] = _Dates(due_at(manifest), manifest.sealed_at)
        self._outlines[manifest.partition][manifest.sequence] = Outline.of(signed, has_events=True)

    def add(self, step: BackingStep) -> None:
        if isinstance(step, AnchorStep):
            self._add_anchor(step)
            return
        signed = parse_manifest(step.text.encode(errors="replace"))  # a pin's hash is what vouches for it
        signed.note.signers(self._keyring)
        known = self._outlines.get(signed.manifest.partition)
        if known is None or signed.sequence in known:
            raise FormatError("a link is repeated, or is of another partition")
        known[signed.sequence] = Outline.of(signed, has_events=False)

    def _add_anchor(self, step: AnchorStep) -> None:
        # Any attested tree shows that its leaves existed, so a later key than the recipient's may sign it.
        note = parse_note(step.checkpoint.encode(errors="replace").decode())
        note.signers(self._keyring)
        checkpoint, trust = parse_anchor_checkpoint(note.text), self._trust
        self._origin = checkpoint.origin
        answers = [(TIME_STAMP, parse_base64(text)) for text in step.time_stamps]
        answers += [(COSIGNATURE, text.encode(errors="replace")) for text in step.cosignatures]
        times = []
        if trust and trust.origin in (None, checkpoint.origin):
            times = [trust.read(kind, data, note.text) for kind, data in answers]
        for inclusion in step.inclusions:
            if (leaf := parse_leaf(inclusion.leaf)) not in self._dates:
                raise FormatError("an anchor is for another manifest")
            path = list(map(bytes.fromhex, inclusion.path))
            check_inclusion(leaf.hash, inclusion.index, checkpoint.size, checkpoint.root, path)
            self._dates[leaf].times += filter(None, times)

    def finish(self, report: Report) -> None:
        if self._trust:
            self._judge_dates(self._trust, report)
        elif self._origin:
            report.unchecked.append("Its anchors. Name whom you trust with --tsa-root or --witness-policy.")
        if self._pins:
            self._judge_pins(report)

    def _judge_dates(self, trust: "AnchorTrust", report: Report) -> None:
        late, overdue, waiting = Delays(), Delays(), Delays()
        dated = [(leaf, dates, trust.attested(*dates.times)) for leaf, dates in self._dates.items()]
        has_anchor = any(attested for _, _, attested in dated)
        for leaf, dates, attested in dated:
            if attested is None:
                may_wait = has_anchor and self._now - dates.due_at <= trust.allowance
                (waiting if may_wait else overdue).add(leaf.partition, leaf.sha256, dates.due_at, self._now)
            elif attested.at - dates.due_at > trust.allowance:
                late.add(leaf.partition, leaf.sha256, dates.due_at, attested.at)
        origin = f" in the log {trust.origin}" if trust.origin else ""
        lacking = f"Manifests that come with no anchor{origin} that has {trust.demand}: {{count}}."
        report.add(overdue.findings("unanchored", f"{lacking} Ask for a new copy once they are anchored."))
        report.add(waiting.findings("anchor-pending", f"{lacking} They are within your allowance."))
        message = (
            "Manifests that were anchored later than you allow: {count}. One dates from {due}, but is only "
            "proven to have existed by {came}. If that is enough, give a longer --anchor-within."
        )
        report.add(late.findings("anchored-late", message))
        report.fixed = fixed_history(self._origin, lambda: ((one.sealed_at, by) for _, one, by in dated))
        report.unchecked.append(
            "Whether another history was anchored too. Only the whole archive shows that."
        )

    def _judge_pins(self, report: Report) -> None:
        pins: dict[Partition, list[Checkpoint]] = defaultdict(list)
        for note in self._pins:
            pin = parse_checkpoint(note.text)
            if (partition := Partition(pin.log.topic, pin.log.partition)) not in self._outlines:
                continue
            if self._is_trusted(note):
                pins[partition].append(pin)
            else:
                message = "A pin is not signed by a trusted key."
                report.add([Finding("pin-invalid", message, None, partition, None, note.text)])
        after = 0
        for partition, known in self._outlines.items():
            outlines, own = sorted(known.values(), key=lambda one: one.sequence), pins[partition]
            if wrong := [one for one in outlines if any(pinning.conflicts(one, pin) for pin in own)]:
                message = "It conflicts with your pin: its history was rewritten."
                key = names.manifest_key(partition, wrong[0].sequence)
                report.add([Finding("pin-conflict", message, key, partition)])
                continue
            uncovered = {one.sequence for one in outlines if one.has_events} - pinning.covered(outlines, own)
            after += len(uncovered)
            if uncovered - set(pinning.following(outlines, own)):
                message = (
                    "Nothing here leads to a pin of yours. Ask for a copy that was made with --pin and it."
                )
                report.add([Finding("pin-unreached", message, None, partition)])
        if after:
            report.unchecked.append(
                f"The pins fix nothing in {after:,} of its {len(self._dates):,} manifests."
            )

    def _is_trusted(self, note: Note) -> bool:
        try:
            return bool(note.signers(self._keyring))
        except FormatError:
            return False
