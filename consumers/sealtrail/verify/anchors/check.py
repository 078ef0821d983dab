"""Judges every verified manifest, and every excision, by when trusted notaries dated it."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from sealtrail.archive.excisions import list_excisions
from sealtrail.base.partition import Partition
from sealtrail.chain.anchor import Attested, default_origins
from sealtrail.notaries.trust import AnchorTrust
from sealtrail.reader import Archive, ChainEntry, Finding
from sealtrail.reader.fixed import fixed_history
from sealtrail.verify.anchors.leaves import NO_ANCHOR, Claim, Leaves
from sealtrail.verify.anchors.log import LogReader
from sealtrail.verify.anchors.tail import ask_witnesses
from sealtrail.verify.dates import DateChecks, Delays


class AnchorChecks:
    """`add` each manifest, then `finish`. It reads the whole log, as any leaf could conflict."""

    def __init__(self, archive: Archive, trust: AnchorTrust, dates: DateChecks) -> None:
        self._archive, self._trust, self._dates, self._report = archive, trust, dates, archive.report
        self._reader, self._leaves = LogReader(archive, trust), Leaves(archive)
        self._origins = [trust.origin] if trust.origin else default_origins(archive.keyring)
        self._attested: Mapping[int, Attested | None] = {}
        self._late, self._overdue, self._waiting = Delays(), Delays(), Delays()
        self._last_late_anchor = NO_ANCHOR
        self.tail_is_proven = False

    def add(self, entry: ChainEntry) -> None:
        self._leaves.add_claim(entry)

    def finish(self) -> None:
        reader, leaves = self._reader, self._leaves
        # 1. The log is one unbroken history, and its one leaf for each manifest holds that manifest's hash.
        for index, anchor in enumerate(reader.anchors()):
            for leaf in anchor.leaves:
                leaves.add_leaf(leaf, index)
        reader.check_gaps()
        # 2. Whatever has a leaf is still there.
        excisions = list_excisions(self._archive.store).files
        leaves.check_ends(reader)
        leaves.check_excisions({file.sha256 for file in excisions}, reader)
        # 3. Trusted notaries dated each leaf in time. Another origin's log could be one of many.
        used = {claim.anchor for claim in leaves.claims()}.union(leaves.excisions.values()) - {NO_ANCHOR}
        is_expected = reader.origin in self._origins
        if is_expected and reader.entries:
            last = len(reader.entries) - 1
            self._attested = reader.attested(min(used, default=last), max(used, default=last))
        for claim in leaves.claims():
            self._judge_manifest(claim)
        for file in excisions:
            index = leaves.excisions.get(file.sha256, NO_ANCHOR)
            if not (index == NO_ANCHOR and self._outlived_anchor(file.excision.at)):
                self._judge(None, file.sha256, file.excision.at, index)
        self._report_delays()
        # 4. The witnesses know of no newer anchor, and of no other history.
        confirmed = self._ask_witnesses() if is_expected else ()
        self._report.fixed = fixed_history(reader.origin, self._dated, confirmed)
        self._report.unchecked += self._unchecked()

    def _judge_manifest(self, claim: Claim) -> None:
        first = self._leaves.first.get(claim.partition)
        on_time = False
        if not (
            (first is None or claim.sequence < first.sequence) and self._outlived_anchor(claim.sealed_at)
        ):
            on_time = self._judge(claim.partition, claim.sha256, claim.due_at, claim.anchor)
        if not on_time:  # otherwise it does not matter when it was copied into this bucket
            self._dates.add_written(claim.partition, claim.sha256, claim.sealed_at, claim.written_at)

    def _judge(self, partition: Partition | None, digest: str, due: datetime, index: int) -> bool:
        """True if it was anchored within the allowance."""
        now, allowance = self._archive.retention.now, self._trust.allowance
        if (attested := self._attested.get(index)) is None:
            (self._overdue if now - due > allowance else self._waiting).add(partition, digest, due, now)
            return False
        if attested.at - due <= allowance:
            return True
        self._late.add(partition, digest, due, attested.at)
        self._last_late_anchor = max(self._last_late_anchor, index)
        return False

    def _outlived_anchor(self, moment: datetime) -> bool:
        """A legal hold can keep a manifest past its retention, and so past its anchor's."""
        retention = self._archive.retention
        if not (self._reader.lacks_start and retention.days):
            return False
        if retention.now < moment + timedelta(days=retention.days):
            return False
        message = (
            "Some objects are past their retention and their anchors have expired, so nothing dates them."
        )
        self._report.add([Finding("anchor-expired", message)])
        return True

    def _report_delays(self) -> None:
        report, reader = self._report, self._reader
        if self._late.count:
            message = (
                "Manifests or excisions that were anchored later than you allow: {count}. One dates from "
                "{due}, but is only proven to have existed by {came}. Either anchoring began or caught up "
                "then, or the history is backdated."
            )
            checkpoint = reader.entries[self._last_late_anchor].note.text
            report.add(self._late.findings("anchored-late", message, checkpoint))
        if cause := self._why_nothing_counts():
            delays = self._overdue if self._overdue.count else self._waiting
            report.add(delays.findings("unanchored", cause))
            return
        lacking = f"Manifests or excisions that lack an anchor with {self._trust.demand}: {{count}}."
        report.add(self._overdue.findings("unanchored", f"{lacking} The oldest dates from {{due}}."))
        report.add(self._waiting.findings("anchor-pending", f"{lacking} They are within your allowance."))

    def _why_nothing_counts(self) -> str | None:
        reader = self._reader
        if not reader.entries:
            return "The archive has no anchor, so all its dates are the sealer's word."
        if reader.origin not in self._origins:
            return (
                f"The anchor log's origin is {reader.origin}, and you expect {' or '.join(self._origins)}. "
                "Give every key that has ever sealed. Pass --origin only if you know it from elsewhere."
            )
        if not any(self._attested.values()) and not any(reader.attested(0, len(reader.entries) - 1).values()):
            return f"No anchor has {self._trust.demand}, so all the archive's dates are the sealer's word."
        return None

    def _ask_witnesses(self) -> tuple[str, ...]:
        replies = ask_witnesses(self._archive, self._trust, self._reader)
        self._report.add(reply.finding for reply in replies.values() if reply.finding)
        self._report.unchecked += dict.fromkeys(
            reply.unchecked for reply in replies.values() if reply.unchecked
        )
        times = {witness: reply.confirmed_at for witness, reply in replies.items() if reply.confirmed_at}
        policy = self._trust.policy
        doubted = any(reply.finding for reply in replies.values())
        self.tail_is_proven = bool(policy and policy.quorum_at(times)) and not doubted
        return tuple(sorted(witness.name for witness in times))

    def _dated(self) -> Iterator[tuple[datetime, Attested | None]]:
        for claim in self._leaves.claims():
            if claim.anchor != NO_ANCHOR or not self._outlived_anchor(claim.sealed_at):
                yield claim.sealed_at, self._attested.get(claim.anchor)

    def _unchecked(self) -> list[str]:
        lines = []
        if not self._trust.needs_quorum:
            lines.append("Whether another history was dated too. Only witnesses show that: --witness-policy.")
        if len(self._origins) > 1:
            lines.append(
                "Your keys do not say which came first, so each could have an anchor log of its own. Give "
                "the retired keys an `until`, or name the origin with --origin."
            )
        if self._trust.roots:
            lines.append("Whether a time-stamp authority's certificate was revoked.")
        return lines
