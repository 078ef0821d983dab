"""Decides which releases count. The right to write under `holds/` must not be one to end a hold.

A release counts if it is locked, an act on the control topic records it, and an officer signed that act where
the policy asks for one. A placing always counts, so its act only tells whether its name is proven.
"""

from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from functools import cache

from sealtrail.base.times import to_ns
from sealtrail.chain.excision import MAX_CLOCK_SKEW, MAX_UNSEALED
from sealtrail.holds.register import HoldRegister, Placing, Ruling, StoredEntry
from sealtrail.officers import Officers
from sealtrail.officers.acts import RecordedAct
from sealtrail.reader import Archive, Finding
from sealtrail.reader.acts import ControlReading

PLACED = "hold_placed"
RELEASED = "hold_released"
ENTRY = "entry"  # the member of an act's details that holds the entry's hash
LEAST_LOCK = timedelta(days=1)

# The acts of one action that Kafka has and the archive has not. None if Kafka cannot be asked.
Unsealed = Callable[[str], list[RecordedAct] | None]


def register_of(
    archive: Archive, officers: Callable[[], Officers] | None = None, unsealed: Unsealed = lambda _: None
) -> HoldRegister:
    """By default it goes by the archive alone, and by the auditor's officers."""
    return HoldRegister(archive.store, _Judge(archive, officers or (lambda: archive.acts.officers), unsealed))


class _Judge:
    def __init__(self, archive: Archive, officers: Callable[[], Officers], unsealed: Unsealed) -> None:
        self._archive, self._officers, self._unsealed = archive, cache(officers), unsealed
        self._unsealed_once = cache(unsealed)  # enough for showing names

    def is_signed(self, stored: StoredEntry) -> bool:
        if not (officers := self._officers()):
            return False
        action = PLACED if isinstance(stored.entry, Placing) else RELEASED
        acts = [act for reading in self._readings(stored, action) for act in reading.acts]
        acts = _naming(stored, action, acts) or _naming(stored, action, self._unsealed_once(action) or ())
        return any(act.is_signed(officers) for act in acts)

    def rule(self, stored: StoredEntry, ended: Collection[Placing]) -> Ruling:
        at = stored.entry.act.at
        if self._archive.store.has_locks and (stored.locked_until or at) - at < LEAST_LOCK:
            too_short = "its lock does not last a day beyond its own date"
            return _invalid(stored, too_short if stored.locked_until else "it has no COMPLIANCE lock")
        readings, unsealed = self._readings(stored, RELEASED), None
        acts = _recording(stored, ended, [act for reading in readings for act in reading.acts])
        if not any(act.counts(self._officers()) for act in acts):
            acts += _recording(stored, ended, (unsealed := self._unsealed(RELEASED)) or ())
        if any(act.counts(self._officers()) for act in acts):
            return Ruling("counts")
        if acts:
            return _invalid(stored, "no officer signed its act")
        if any(at < placing.act.at for placing in ended):
            return _invalid(stored, "no act records it, and it is dated before its hold")
        return _without_act(stored, readings, has_read_kafka=unsealed is not None)

    def _readings(self, stored: StoredEntry, action: str) -> list[ControlReading]:
        """The officer's clock may be wrong, so it also looks around the time at which the store took it."""
        at, written_at = stored.entry.act.at, stored.written_at
        times = [at] if at - datetime.now(UTC) <= MAX_CLOCK_SKEW and at.year >= 1971 else []
        if written_at and abs(written_at - at) > MAX_CLOCK_SKEW / 2:
            times.append(written_at)
        return [self._archive.acts.around(time, action) for time in times]


def _naming(stored: StoredEntry, action: str, acts: Collection[RecordedAct]) -> list[RecordedAct]:
    return [act for act in acts if _is_by(stored, action, act) and act.details.get(ENTRY) == stored.id]


def _is_by(stored: StoredEntry, action: str, act: RecordedAct) -> bool:
    return (act.event.get("action"), act.event.get("agent_id")) == (action, stored.entry.act.by)


def _recording(
    stored: StoredEntry, ended: Collection[Placing], acts: Collection[RecordedAct]
) -> list[RecordedAct]:
    """Release 0.1.0 recorded only the case. Such an act can end only that case's earlier holds."""
    release = stored.entry

    def is_of_the_first_form(act: RecordedAct) -> bool:
        case, time_ns = act.details.get("case"), act.event.get("timestamp")
        return (
            _is_by(stored, RELEASED, act)
            and ENTRY not in act.details
            and isinstance(case, str)
            and _may_be(case, release.case)
            and isinstance(time_ns, int)
            and all(
                one.case.casefold() == release.case.casefold() and to_ns(one.act.at) <= time_ns
                for one in ended
            )
        )

    return [*_naming(stored, RELEASED, acts), *filter(is_of_the_first_form, acts)]


def _may_be(recorded: str, case: str) -> bool:
    """Redaction may have put a mark into the recorded text."""
    before, mark, _ = recorded.partition("[")
    return recorded == case or bool(mark and case.startswith(before))


def _without_act(stored: StoredEntry, readings: list[ControlReading], *, has_read_kafka: bool) -> Ruling:
    at, gaps = stored.written_at or stored.entry.act.at, {reading.gap for reading in readings}
    if gaps == {"expired"}:
        return Ruling("counts", Finding("expired", "The act of this release has expired.", stored.key))
    is_sealed_past = all(one.covered_until and one.covered_until > at + MAX_CLOCK_SKEW for one in readings)
    if "damaged" not in gaps and (has_read_kafka or is_sealed_past):
        return _invalid(stored, "no act on the control topic records it")
    if "damaged" not in gaps and datetime.now(UTC) - at <= MAX_UNSEALED:
        message = "Its act is not sealed yet, so it is only a claim. Verify again after this period."
        return Ruling("open", Finding("release-pending", message, stored.key))
    why = "is damaged at that time" if "damaged" in gaps else "is not sealed that far"
    message = f"Its act cannot be found, as the control topic {why}. So the hold stays in force."
    return Ruling("open", Finding("release-unconfirmed", message, stored.key))


def _invalid(stored: StoredEntry, why: str) -> Ruling:
    message = f"This release ends no hold: {why}."
    return Ruling("invalid", Finding("release-invalid", message, stored.key, evidence=why))
