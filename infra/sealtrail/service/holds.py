"""Places, lists, releases and extends legal holds. It is safe to repeat any of these after a failure."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sealtrail.archive.s3 import S3Store
from sealtrail.base.text import is_utf8
from sealtrail.base.times import ALL_TIME, Span, format_time
from sealtrail.errors import InvalidInputError, UnavailableError
from sealtrail.holds import Hold, HoldRegister, register_of
from sealtrail.holds.events import HeldEvents as HeldEvents
from sealtrail.holds.events import count_held_events
from sealtrail.holds.extension import RetentionExtension, Totals
from sealtrail.holds.flags import BackgroundApplier, HoldApplier
from sealtrail.holds.register import EVERYBODY, MAX_CASE_CHARS, MAX_TEXT_CHARS, Attribution, Scope
from sealtrail.holds.releases import ENTRY, PLACED, RELEASED
from sealtrail.monitoring import Heartbeat, Monitor
from sealtrail.officers import OfficersFile
from sealtrail.people import Person
from sealtrail.people.identifiers import identifiers_to_hold
from sealtrail.privacy.factory import open_redactor
from sealtrail.privacy.keyring import open_key, open_subject_keys
from sealtrail.privacy.redactor import Redactor
from sealtrail.privacy.spellings import ANY_MARK
from sealtrail.reader.findings import UNVERIFIED_PART
from sealtrail.service.archive import open_archive, open_store, trusted_keys
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.hold_register import open_register
from sealtrail.service.officers import require_officer
from sealtrail.service.people import checked_identifiers, person_of, refuse_naming
from sealtrail.settings.sections import MAX_RETAIN_DAYS, required
from sealtrail.writer.prepare import prepare

_HEARTBEAT_SECONDS = 0.5

log = logging.getLogger(__name__)


class Signoff(Struct, omit_defaults=True):
    by: str
    reason: str
    at: str
    signed: bool = False  # or else `by` is only claimed


class HoldRow(Struct, kw_only=True, omit_defaults=True):
    """A hold as `hold list --json` prints it. It shows no pseudonym."""

    case: str
    since: str | None
    until: str | None
    person: bool = False
    session: str | None = None
    arrivals: bool = False
    placed: Signoff
    released: Signoff | None
    release_awaits_act: bool = False


class Placed(Struct):
    hold: HoldRow
    flagged: int
    events: HeldEvents | None  # not counted for a hold on everything
    not_searched: list[str]


class Holds:
    def __init__(self, deployment: Deployment, key_files: Collection[Path] = ()) -> None:
        self._deployment, self._settings, self._key_files = deployment, deployment.settings, key_files

    def place(
        self,
        actor: Actor,
        case: str,
        reason: str,
        span: Span,
        *,
        identifiers: Sequence[str] | None = None,
        session: str | None = None,
    ) -> Placed:
        """Without a person's `identifiers` or a `session`, it stops the erasure of everybody in the span."""
        case, act = _checked(case, "The case", MAX_CASE_CHARS), attribution(self._deployment, actor, reason)
        if span.since and span.since == span.until:
            raise InvalidInputError(
                "The range is empty: its end is not part of it.", fix="For one day, end it on the next."
            )
        if identifiers is not None and session is not None:
            raise InvalidInputError("Give a person or a session.", fix="For both, place the case twice.")
        retain_days, scope, person = self._retain_days(), EVERYBODY, None
        if identifiers is not None:
            texts = {"The case": case, "The reason": reason, "The name of who acts": actor.name}
            refuse_naming(Person(checked_identifiers(identifiers), {}), texts)
            person = self._person_with_keys(identifiers)
            scope = Scope(pseudonyms=(*person.marks.codes, *person.name_parts.codes))
        elif session is not None:
            scope = Scope(session=session_as_recorded(self._deployment, session))
        with self._applier("Holding") as applier:

            def place_entry(span: Span, scope: Scope) -> Hold:
                details = {**_times_of(span), **_scope_keys(scope)}
                record = partial(self._record, actor.named(act.by), PLACED, reason, case, details)
                if hold := applier.register.find(case, span, scope):
                    record(hold.id)
                else:
                    hold = applier.register.place(case, span, act, retain_days, scope, record)
                with _half_done("placed, but not all is flagged yet"):
                    applier.apply(from_start=[hold.id])
                return hold

            hold, events = place_entry(span, scope), None
            archive = open_archive(self._deployment, None, self._key_files)
            if (span, scope) != (ALL_TIME, EVERYBODY):
                is_wanted = person.matches if person else lambda _: True
                with _half_done("placed, but imported events were not looked for"):
                    events = count_held_events(hold, archive, is_wanted, applier.advance)
                if events.arrivals:
                    place_entry(events.arrivals, replace(scope, arrivals=True))
        gaps = list(person.not_searched) if person else []
        if archive.report.verdict != "intact":
            gaps.append(UNVERIFIED_PART)
        return Placed(_row(hold), applier.flagged, events, gaps)

    def release(self, actor: Actor, case: str, reason: str) -> int:
        """Ends every hold of the case, and returns how many objects lost their flag."""
        act, retain_days = attribution(self._deployment, actor, reason), self._retain_days()
        with self._applier("Releasing") as applier:
            holds = _of_case(case, applier.register.holds())
            record = partial(self._record, actor.named(act.by), RELEASED, reason, holds[0].case, {})
            if in_force := [hold for hold in holds if not hold.released]:
                applier.register.release(in_force, holds[0].case, act, retain_days, record)
            else:
                record(None)
            with _half_done("released, but not all flags are lifted yet"):
                applier.lift(holds)
        return applier.lifted

    def plan_release(self, actor: Actor, case: str) -> list[HoldRow]:
        """The holds that `release` would end. It refuses whoever could not release them."""
        holds = _of_case(case, self._register().active())
        require_officer(self._deployment, actor, RELEASED)
        return list(map(_row, holds))

    @property
    def can_judge_releases(self) -> bool:
        return bool(self._key_files or self._settings.archive.public_key_file)

    def rows(self, location: str | None = None, *, released_too: bool = False) -> list[HoldRow]:
        """At another `location`, only the sealed acts and this host's policy file are taken into account."""
        deployment = self._deployment
        if not self.can_judge_releases:
            register = HoldRegister(open_store(location, self._settings.archive))
            if cases := {hold.case for hold in register.holds() if hold.released}:
                deployment.warn(
                    f"Cases whose release was not checked, and that may still be held: {len(cases):,}. "
                    "Give the sealer's key with --key."
                )
        elif location:
            archive = open_archive(deployment, location, self._key_files)
            register = register_of(archive, OfficersFile(self._settings.policy.file))
        else:
            archive = open_archive(deployment, None, self._key_files)
            register = open_register(deployment, archive, only_to_show=True)
        for finding in register.findings():
            deployment.warn(str(finding))
        return [
            _row(hold, register.is_signed)
            for hold in (register.holds() if released_too else register.active())
        ]

    def flag_all(self) -> tuple[int, int]:
        """Returns how many holds are in force, and how many objects it flagged."""
        with self._applier("Holding") as applier:
            ids = [hold.id for hold in applier.register.active()]
            applier.apply(from_start=ids)
        return len(ids), applier.flagged

    def keep_flagging(self, stop: threading.Event, monitor: Monitor) -> None:
        """Flags what is newly sealed, until `stop` is set."""
        applier = BackgroundApplier(
            S3Store(self._settings.archive),
            lambda: trusted_keys(self._deployment, self._key_files),
            lambda error: log.warning("%s", error),
            OfficersFile(self._settings.policy.file),
        )
        monitor.add("holds", heartbeat := Heartbeat())
        with applier.running(self._settings.sealer.period_seconds):
            while not stop.wait(_HEARTBEAT_SECONDS):
                heartbeat.beat(applier.problem)

    def plan_extension(self, actor: Actor, case: str, reason: str, until: datetime) -> "ExtensionPlan":
        """Counts the locks that `extend` would lengthen. It changes nothing."""
        act, until = attribution(self._deployment, actor, reason), until.replace(microsecond=0)
        if not act.at < until <= act.at + timedelta(days=MAX_RETAIN_DAYS):
            raise InvalidInputError(f"The locks' new end must lie within the next {MAX_RETAIN_DAYS:,} days.")
        store = S3Store(self._settings.archive)
        holds = _of_case(case, self._register().active())
        work = RetentionExtension(store, trusted_keys(self._deployment, self._key_files), holds, until)
        with self._deployment.progress("Reading locks") as advance:
            totals = work.plan(advance)
        return ExtensionPlan(
            actor.named(act.by), holds[0].case, reason, until, (until - act.at).days, totals, work
        )

    def extend(self, plan: "ExtensionPlan") -> int:
        """Returns how many objects it locked. Nobody can undo it."""
        details = {
            "case": plan.case,
            "retain_until": format_time(plan.until),
            "objects": plan.totals.versions,
        }
        record_act(self._deployment, plan.actor, "retention_extended", plan.reason, details)
        with self._deployment.progress("Extending", plan.totals.versions) as advance:
            return plan.work.apply(advance).versions

    @contextmanager
    def _applier(self, title: str) -> Iterator[HoldApplier]:
        store = S3Store(self._settings.archive)
        with self._deployment.progress(title) as advance:
            yield HoldApplier(
                store, trusted_keys(self._deployment, self._key_files), self._register(), advance
            )

    def _register(self) -> HoldRegister:
        return open_register(self._deployment, open_archive(self._deployment, None, self._key_files))

    def _record(
        self, actor: Actor, action: str, reason: str, case: str, more: dict[str, Any], entry: str | None
    ) -> None:
        """The entry's hash has to stay as it is, so the case is masked here."""
        masked = Redactor(keep_addresses=self._settings.privacy.keep_addresses).mask(case)
        details = {"case": masked, **more, ENTRY: entry}
        record_act(self._deployment, actor, action, reason, details, exact_details=True)

    def _retain_days(self) -> int:
        return required(self._settings.archive.retain_days, "archive.retain_days")

    def _person_with_keys(self, identifiers: Sequence[str]) -> Person:
        """It makes the missing keys now, so that the hold knows the pseudonyms of later events too."""
        privacy = self._settings.privacy
        with closing(open_subject_keys(privacy, open_key(privacy))) as store:
            store.pseudonyms(identifiers_to_hold(checked_identifiers(identifiers)), create=True)
        return person_of(self._deployment, identifiers)


def attribution(deployment: Deployment, actor: Actor, reason: str) -> Attribution:
    by = _checked(actor.name, "The name of who acts", MAX_CASE_CHARS)
    reason = _checked(reason, "The reason", MAX_TEXT_CHARS)
    # It is locked in the archive, so a secret pasted into the reason must not reach it.
    redactor = open_redactor(deployment.settings, masking=True)
    event = prepare({"kind": "operator_action", "agent_id": by, "reason": reason}, redactor)
    return Attribution(by, event["reason"], datetime.now(UTC))


def session_as_recorded(deployment: Deployment, session: str) -> str:
    """The recorder replaces any personal data in a session's id with a pseudonym."""
    if ANY_MARK.fullmatch(session := _checked(session, "The session", MAX_TEXT_CHARS)):
        return session
    event = {"kind": "session_start", "agent_id": "-", "session_id": session}
    return str(prepare(event, open_redactor(deployment.settings))["session_id"])


class ExtensionPlan(Struct):
    actor: Actor
    case: str
    reason: str
    until: datetime
    days_from_now: int
    totals: Totals
    work: RetentionExtension


@contextmanager
def _half_done(state: str) -> Iterator[None]:
    """Adds to an outage's error how far the work has come."""
    try:
        yield
    except UnavailableError as error:
        raise UnavailableError(f"{error}\nThe hold is {state}.", fix="Run this command again.") from None


def _checked(text: str, what: str, limit: int) -> str:
    if not 0 < len(text.strip()) <= limit or not is_utf8(text):
        raise InvalidInputError(f"{what} takes 1 to {limit:,} characters of text.")
    return text.strip()


def _of_case(case: str, holds: list[Hold]) -> list[Hold]:
    case = _checked(case, "The case", MAX_CASE_CHARS)
    if found := [hold for hold in holds if hold.is_for(case)]:
        return found
    raise InvalidInputError(f"No hold is in force for {case}.", fix="`sealtrail hold list` shows the cases.")


def _row(hold: Hold, is_signed: Callable[[str | None], bool] = lambda _: False) -> HoldRow:
    def signoff(act: Attribution, entry: str | None) -> Signoff:
        return Signoff(act.by, act.reason, format_time(act.at), is_signed(entry))

    return HoldRow(
        case=hold.case,
        placed=signoff(hold.placed, hold.id),
        released=signoff(hold.released, hold.release_id) if hold.released else None,
        release_awaits_act=hold.release_is_open,
        **_times_of(hold.span),
        **_scope_keys(hold.scope),
    )


def _times_of(span: Span) -> dict[str, Any]:
    return {"since": span.since and format_time(span.since), "until": span.until and format_time(span.until)}


def _scope_keys(scope: Scope) -> dict[str, Any]:
    keys = {"person": bool(scope.pseudonyms), "session": scope.session, "arrivals": scope.arrivals}
    return {name: value for name, value in keys.items() if value}
