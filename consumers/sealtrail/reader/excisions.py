"""Decides which excisions to believe. One that is forged, unlocked, hidden or changed excuses nothing."""

import time
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from sealtrail.archive import Store
from sealtrail.archive.excisions import HIDDEN, Excisions
from sealtrail.base.times import format_time
from sealtrail.chain.excision import ACTION, MAX_CLOCK_SKEW, ExcisionFile, Offsets, standing
from sealtrail.chain.manifest import Manifest
from sealtrail.officers.acts import RecordedAct
from sealtrail.reader.acts import SealedActs
from sealtrail.reader.findings import ExcisionStanding, Finding, ListedExcision, Report


class _Judged(NamedTuple):
    listed: ListedExcision
    findings: list[Finding]
    excuses: bool


class ExcisionJudge:
    """Judges each excision once, when it is first needed, since that reads a part of the control topic."""

    def __init__(
        self,
        store: Store,
        now: datetime,
        accepted_ids: Collection[str],
        acts: SealedActs,
    ) -> None:
        self._store, self._accepted_ids, self._acts = store, accepted_ids, acts
        self._started, self._started_at = time.monotonic(), now
        self._found: Excisions | None = None
        self._judged: dict[str, _Judged] = {}

    @property
    def found(self) -> Excisions:
        """All that lie in the archive, whether or not they can be believed."""
        if self._found is None:
            self._found = Excisions().refresh(self._store)
        return self._found

    def refresh(self) -> bool:
        """Whether there are new ones."""
        known = len(self.found.files)
        return len(self.found.refresh(self._store).files) > known

    def excusing(self, manifest: Manifest, report: Report) -> list[tuple[ExcisionFile, Offsets]]:
        """The sound excisions that name a manifest's records. What is wrong with others goes in `report`."""
        sound = []
        for file, offsets in self.found.naming(manifest.partition, manifest.sequence):
            judged, unfit = self._judge(file), list(self._unfit_for(manifest, file))
            report.add([*judged.findings, *unfit])
            if judged.excuses and self._are_accepted(unfit):
                sound.append((file, offsets))
        return sound

    def report_all(self, report: Report) -> None:
        self.refresh()
        files = self.found.files
        for file in files:
            report.add(self._judge(file).findings)
        for key in self.found.faults.keys() - {file.key for file in files}:
            report.add([_invalid(key, self.found.faults[key])])
        invalid = {problem.object for problem in report.problems if problem.kind == "excision-invalid"}
        listed = (self._judge(file).listed for file in files)
        report.excisions = [one._replace(standing="invalid") if one.key in invalid else one for one in listed]

    @property
    def _now(self) -> datetime:
        """An excision may be made hours into a long verification."""
        return self._started_at + timedelta(seconds=time.monotonic() - self._started)

    def _judge(self, file: ExcisionFile) -> _Judged:
        if file.key not in self._judged:
            faults = list(self._faults_in_storage(file))
            state, findings = self._judge_act(file)
            excuses = state != "invalid" and self._are_accepted(faults)
            mine = (act for act in self._acts_of(file) if act.event.get("agent_id") == file.excision.by)
            signed = any(act.is_signed(self._acts.officers) for act in mine)
            listed = as_listed(file, state if excuses else "invalid")._replace(signed=signed)
            self._judged[file.key] = _Judged(listed, [*faults, *findings], excuses)
        return self._judged[file.key]

    def _are_accepted(self, findings: list[Finding]) -> bool:
        return all(finding.id in self._accepted_ids for finding in findings)

    def _faults_in_storage(self, file: ExcisionFile) -> Iterator[Finding]:
        locked_until = self.found.locked_until.get(file.key)
        has_expired = locked_until is not None and locked_until <= self._now
        if (fault := self.found.faults.get(file.key)) and not (fault == HIDDEN and has_expired):
            yield _invalid(file.key, fault)
        if self._store.has_locks and locked_until is None:
            yield _invalid(file.key, "it has no COMPLIANCE lock")

    def _unfit_for(self, manifest: Manifest, file: ExcisionFile) -> Iterator[Finding]:
        locked_until = self.found.locked_until.get(file.key)
        if locked_until and max(locked_until, self._now) < manifest.retain_until:
            yield _invalid(file.key, "its lock ends before that of the records which it names")
        if file.excision.at + MAX_CLOCK_SKEW < manifest.sealed_at:
            yield _invalid(file.key, "it is dated before the records which it names were sealed")

    def _judge_act(self, file: ExcisionFile) -> tuple[ExcisionStanding, list[Finding]]:
        excision = file.excision
        control, acts = self._acts.around(excision.at, ACTION), self._acts_of(file)
        if any(act.counts(self._acts.officers) for act in acts):
            return "sealed", []
        if acts:
            return "invalid", [_invalid(file.key, "no officer signed its act")]
        if any(act.event.get("event_id") == excision.act_id for act in control.acts):
            return "invalid", [_invalid(file.key, "its sealed act records another excision")]
        state = standing(
            excision, act_is_sealed=False, control_covered_until=control.covered_until, now=self._now
        )
        if state == "pending":
            message = "Its act is not sealed yet, so it is only a claim. Verify again after this period."
            return "pending", [Finding("excision-pending", message, file.key)]
        if state == "forged" and control.gap == "expired":
            return "unconfirmed", [Finding("expired", "The act of this excision has expired.", file.key)]
        if state == "forged" and control.gap is None:
            return "invalid", [_invalid(file.key, "no act on the control topic records it")]
        why = "is not sealed that far" if state == "overdue" else "is damaged at that time"
        message = f"Its act cannot be found, as the control topic {why}."
        return "unconfirmed", [Finding("excision-unconfirmed", message, file.key)]

    def _acts_of(self, file: ExcisionFile) -> list[RecordedAct]:
        acts = self._acts.around(file.excision.at, ACTION).acts
        return [act for act in acts if file.is_recorded_by(act.event)]


def as_listed(file: ExcisionFile, state: ExcisionStanding) -> ListedExcision:
    act = file.excision
    return ListedExcision(
        file.key, act.by, act.reason, format_time(act.at), file.record_count, act.scheduled, state
    )


def _invalid(key: str, why: str) -> Finding:
    return Finding("excision-invalid", f"It excuses nothing: {why}.", key, evidence=why)
