"""The guard of one recorder. Whatever goes wrong in it, the tool does not run."""

import logging
import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sealtrail.errors import ConfigError, RefusedError
from sealtrail.events.schema import Event
from sealtrail.guard.call_snapshots import snapshot_after, snapshot_before, snapshot_store
from sealtrail.guard.checks import judge
from sealtrail.guard.gate import Approved, PendingError, Sandboxed, with_attributes
from sealtrail.guard.local_paths import local_paths
from sealtrail.guard.local_state import FlaggedSessions, SessionUsage, UsedApprovals, check_limits, has_limits
from sealtrail.guard.stops import StoppedError, Stops
from sealtrail.policy.approvals import rule_for
from sealtrail.policy.model import Arguments, GuardLimits, Policy, Role
from sealtrail.policy.screen import FLAGGED_ATTRIBUTE, Stage
from sealtrail.policy.sources import NO_POLICY, PolicyFile, PolicySource, PublishedSource
from sealtrail.privacy.redactor import Redactor
from sealtrail.settings.sections import Settings, required
from sealtrail.writer.failures import cause_of
from sealtrail.writer.values import Converter

if TYPE_CHECKING:
    from sealtrail.guard.approval_gate import ApprovalGate
    from sealtrail.guard.screening import Screening

POLL_SECONDS = 0.5
_FAILED = "the guard could not check this call, so it did not run. Tell whoever operates this agent."
_WITHHELD = "The tool ran, but its result is withheld: it could not be checked for secrets."
_UNCHECKED = "Refused: the guard could not check this text. Tell whoever operates this agent."

log = logging.getLogger("sealtrail.guard")


class Guard:
    _usage_type = SessionUsage

    def __init__(
        self, agent_id: str, settings: Settings, write: Callable[[Event], object], stops: Stops | None = None
    ) -> None:
        """Without `stops`, as in a test of an agent, it takes the policy's file as it finds it."""
        self._agent_id = agent_id
        self._settings = settings
        self._write = write
        self._stops = stops
        self.policy_source = self._open_policy()
        self._paths = local_paths(settings)
        self._usage = self._usage_type(self._paths.state_dir)
        self._used = UsedApprovals(self._paths.state_dir)
        self._approval_gates: dict[int, ApprovalGate] = {}
        self._own_session = str(uuid.uuid4())  # for the calls that are in none
        self._flags = FlaggedSessions(self._usage, settings.kafka.topic_prefix, self._own_session)

    def admit(self, intent: Event) -> Event:
        with _failing_closed():
            intent = self._count_step(intent)
            try:
                return self._attempt(intent)
            except PendingError as pending:
                for pause in self._pauses():
                    time.sleep(pause)
                    self._obey_stops(intent)
                    if not self._approval_gate().is_pending(pending.approval_id):
                        return self._attempt(intent)
                raise

    async def aadmit(self, intent: Event) -> Event:
        import asyncio  # slow to import, and loaded already wherever this runs

        def first_attempt() -> Event:  # both steps in one, as a trip to a thread costs more than either
            nonlocal intent
            intent = self._count_step(intent)
            return self._attempt(intent)

        with _failing_closed():
            try:
                return await asyncio.to_thread(first_attempt)
            except PendingError as pending:
                for pause in self._pauses():
                    await asyncio.sleep(pause)
                    self._obey_stops(intent)
                    if not await asyncio.to_thread(self._approval_gate().is_pending, pending.approval_id):
                        return await asyncio.to_thread(self._attempt, intent)
                raise

    def ending(self, intent_id: str, outcome: Event) -> Event:
        try:
            if limits := next((one for one in self._limits() if one.snapshots), None):
                return snapshot_after(snapshot_store(self._settings, limits, self._paths), intent_id, outcome)
        except Exception as error:
            log.error("sealtrail: no snapshot was taken after a call. %s", cause_of(error))
        return outcome

    def ended(self, intent_id: str, outcome: Event, receipt_id: str | None) -> None:
        if outcome.get("cost_usd"):
            self.spent(outcome)
        try:
            if approval_id := self._used.end(intent_id):
                result = outcome.get("result_summary")
                if receipt_id is None and isinstance(result, Mapping):
                    receipt_id = result.get("receipt_id")
                self._approval_gate().close(approval_id, outcome, receipt_id)
        except Exception as error:
            log.error("sealtrail: an approval stays consuming, for a human to settle. %s", cause_of(error))

    def spent(self, event: Event) -> None:
        try:
            if any(map(has_limits, self._limits())):
                tokens = _amount(event.get("tokens_in")) + _amount(event.get("tokens_out"))
                cost_usd, once = _amount(event.get("cost_usd")), self._counted_as(event)
                self._usage.add(self._session(event), tokens=tokens, cost_usd=cost_usd, once=once)
        except Exception as error:  # SessionUsage remembers it, and calls are refused until it is written
            log.error("sealtrail: the guard could not count what was spent. %s", cause_of(error))

    def checks_results(self) -> bool:
        try:
            return any(one.screen or one.mask_results for one in self._limits())
        except Exception:  # `screen` will meet it too, and withhold the result
            return True

    def screen(self, stage: Stage, value: Any, about: Event) -> Any:
        try:
            return self._masked(stage, value, about, self._screened(stage, value, about, stoppable=True))
        except RefusedError:
            raise
        except Exception as error:
            log.error("sealtrail: a text was withheld, as checking it failed. %s", cause_of(error))
            raise RefusedError(_WITHHELD if stage == "results" else _UNCHECKED) from None

    def overheard(self, stage: Stage, value: Any, about: Event) -> None:
        try:
            self._screened(stage, value, about, stoppable=False)
        except Exception as error:
            log.error("sealtrail: screening a text failed. %s", cause_of(error))

    def close(self) -> None:
        self._approval_gates.pop(os.getpid(), None)

    def _open_policy(self) -> PolicySource:
        if self._stops and self._settings.policy.follow:
            return PublishedSource(self._stops.published_text)
        source = PolicyFile(required(self._settings.policy.file, "policy.file").absolute())
        source.load(patient=self._stops is not None)
        return source

    def _screened(self, stage: Stage, value: Any, about: Event, *, stoppable: bool) -> list[GuardLimits]:
        if stage != "results":  # no call has just read the policy
            with suppress(ConfigError):
                self.policy_source.versions()
            if not self.policy_source.known():
                raise ConfigError("No policy can be read.", fix="Run `sealtrail doctor`.")
        limits = self._limits()
        if value is not None and (screens := {one.screen for one in limits if one.screen}):
            self._screening.check_text(stage, value, screens, about, stoppable=stoppable)
        return limits

    def _masked(self, stage: Stage, value: Any, about: Event, limits: list[GuardLimits]) -> Any:
        personal = stage != "answers" and any(one.screen and one.screen.mask_personal for one in limits)
        if not personal and not (stage == "results" and any(one.mask_results for one in limits)):
            return value
        converter = Converter()
        plain = converter.convert(value)
        if personal:
            masked = self._screening.without_personal_data(plain, about)
        else:
            masked = self._masker.mask(plain, personal=False)
        return value if masked == plain and converter.complete else masked

    def _count_step(self, intent: Event) -> Event:
        limits = [policy.guard.limits_of(role.name) for policy, role in self._current()]
        if any(map(has_limits, limits)):
            usage = self._usage.add(self._session(intent), steps=1, once=self._counted_as(intent))
            for one in limits:
                try:
                    check_limits(one, usage)
                except RefusedError as refusal:
                    if not one.report_only:
                        raise
                    intent = _reported(intent, str(refusal))
        return intent

    def _obey_stops(self, intent: Event) -> None:
        if self._stops:
            self._stops.check(intent)

    def _attempt(self, intent: Event) -> Event:
        """Check the call. This runs again after a wait for approval, as policy and files may have changed."""
        needs_approval, current, name = [], self._current(), intent["tool_name"]
        if isinstance(arguments := intent.get("arguments"), Sandboxed):
            self._confine(arguments, *current[0])
            intent = with_attributes(intent, {"sealtrail.sandboxed_in": arguments.cwd})
        for policy, role in current:
            if (allowed := judge(policy, role, intent, self._paths)).would_refuse:
                intent = _reported(intent, allowed.would_refuse)
            if screen := policy.guard.limits_of(role.name).screen:
                path_names = policy.guard.arguments_of(name).paths
                self._screening.check_code(intent, screen, path_names, allowed.workspace)
            if flagged := any(rule.after_flag for rule in policy.approvals) and intent in self._flags:
                intent = with_attributes(intent, {FLAGGED_ATTRIBUTE: True})
            if rule := rule_for(policy, self._agent_id, name, arguments, _as_recorded, flagged=flagged):
                needs_approval.append((policy, role, allowed, rule))
        intent = self._completed(self._with_snapshot(intent, current))
        if not needs_approval:
            return intent
        policy, role, allowed, rule = max(needs_approval, key=lambda one: one[3].quorum)
        if self._settings.recorder.mode == "observe":
            raise ConfigError(
                "Observe mode may drop the proof of an approval.", fix="Use the mode block or spool."
            )
        from sealtrail.guard.approval_gate import freeze

        frozen = freeze(policy, rule, intent, allowed)

        def confirm() -> None:
            with _failing_closed():
                if freeze(policy, rule, intent, judge(policy, role, intent, self._paths)) != frozen:
                    raise RefusedError("this call changed just as it was to run. It needs a new approval.")

        return Approved(self._approval_gate().claim(rule, frozen, intent), confirm)

    def _confine(self, arguments: Sandboxed, policy: Policy, role: Role) -> None:
        arguments.confinement = self._paths.confinement(policy.guard.limits_of(role.name))
        if not Path(arguments.cwd).is_relative_to(arguments.confinement.workspace):
            arguments.cwd = arguments.confinement.workspace

    def _with_snapshot(self, intent: Event, current: list[tuple[Policy, Role]]) -> Event:
        for policy, role in current:
            limits, names = policy.guard.limits_of(role.name), policy.guard.arguments_of(intent["tool_name"])
            if limits.snapshots and not policy.guard.only_reads(intent["tool_name"]):
                return self._take_snapshot(intent, limits, names)
        return intent

    def _take_snapshot(self, intent: Event, limits: GuardLimits, names: Arguments) -> Event:
        return snapshot_before(snapshot_store(self._settings, limits, self._paths), intent, limits, names)

    def _completed(self, intent: Event) -> Event:
        """The last change to an intent that has passed its checks, before an approval fixes it."""
        return intent

    def _counted_as(self, event: Event) -> str | None:
        """An id under which the event counts only once. A recorder never hands one in twice."""
        return None

    def _approval_gate(self) -> "ApprovalGate":
        from sealtrail.guard.approval_gate import ApprovalGate  # SQLAlchemy is slow to import

        known = self._approval_gates
        return known.get(os.getpid()) or known.setdefault(
            os.getpid(), ApprovalGate(self._settings, self._used, self._write)
        )

    def _pauses(self) -> Iterator[float]:
        deadline = time.monotonic() + self._settings.approvals.wait_seconds
        while (left := deadline - time.monotonic()) > 0:
            yield min(left, POLL_SECONDS)

    @cached_property
    def _screening(self) -> "Screening":
        from sealtrail.guard.screening import Screening  # imported late, so that a hook starts faster

        return Screening(self._settings, self._write, self._flags.add)

    @cached_property
    def _masker(self) -> Redactor:
        return Redactor()

    def _current(self) -> list[tuple[Policy, Role]]:
        """The policy is read again for each call, so that a right which is taken away is gone at once."""
        current = []
        for policy in self.policy_source.versions():
            if (role := policy.role_of(self._agent_id)) is None:
                raise RefusedError("the policy gives this agent no role, so it may use no tool.")
            current.append((policy, role))
        return current

    def _limits(self) -> list[GuardLimits]:
        """Under the versions that judged the last call. If it knows none, results are masked to be safe."""
        if self.policy_source.in_force is None:
            with suppress(ConfigError):
                self.policy_source.versions()
        if not (policies := self.policy_source.known()):
            return [GuardLimits(mask_results=True)]
        roles = ((policy, policy.role_of(self._agent_id)) for policy in policies)
        return [policy.guard.limits_of(role.name) for policy, role in roles if role]

    def _session(self, event: Event) -> str:
        kafka, session_id = self._settings.kafka, event.get("session_id") or self._own_session
        return repr((kafka.topic_prefix, self._agent_id, str(session_id)))


def _reported(intent: Event, reason: str) -> Event:
    # The reason may quote the call, so it goes only into the event, which is redacted.
    log.warning("sealtrail: the guard would have refused the call %s.", intent.get("event_id"))
    return {"severity": "warning", **with_attributes(intent, {"sealtrail.would_refuse": reason})}


@contextmanager
def _failing_closed() -> Iterator[None]:
    try:
        yield
    except StoppedError:
        raise
    except PendingError as pending:
        raise PendingError(f"Refused: {pending}", pending.approval_id) from None
    except RefusedError as refusal:
        raise RefusedError(f"Refused: {refusal}") from None
    except Exception as error:
        log.error("sealtrail: the guard failed, and refused a call. %s", cause_of(error))
        cause = f" {error.problem}" if isinstance(error, ConfigError) and error.code == NO_POLICY else ""
        raise RefusedError(f"Refused: {_FAILED}{cause}") from None


def _as_recorded(arguments: object) -> object:
    return Converter().convert(arguments)


def _amount(value: object) -> float:
    """A negative or unusable amount counts as zero, so that an agent cannot lower its totals."""
    return max(float(value), 0) if isinstance(value, int | float | Decimal) and math.isfinite(value) else 0
