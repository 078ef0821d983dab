"""The guard of one recorder. Whatever goes wrong in it, the tool does not run."""

import glob
import logging
import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_state_path

from sealtrail.approvals.location import database_location
from sealtrail.base.files import read_text
from sealtrail.errors import ConfigError, RefusedError
from sealtrail.events.schema import Event
from sealtrail.guard.checks import LocalPaths, judge
from sealtrail.guard.gate import Approved, PendingError
from sealtrail.guard.local_state import SessionUsage, UsedApprovals, check_limits, has_limits
from sealtrail.policy.approvals import rule_for
from sealtrail.policy.load import load_policy
from sealtrail.policy.model import GuardLimits, Policy, Role
from sealtrail.privacy.redactor import Redactor
from sealtrail.settings.sections import Settings, required
from sealtrail.writer.failures import cause_of
from sealtrail.writer.values import Converter

if TYPE_CHECKING:
    from sealtrail.guard.approval_gate import ApprovalGate

POLL_SECONDS = 0.5
_FAILED = "the guard could not check this call, so it did not run. Tell whoever operates this agent."
_WITHHELD = "The tool ran, but its result is withheld: it could not be checked for secrets."

log = logging.getLogger("sealtrail.guard")


class Guard:
    def __init__(self, agent_id: str, settings: Settings, write: Callable[[Event], object]) -> None:
        self._agent_id = agent_id
        self._settings = settings
        self._write = write
        self._file = required(settings.policy.file, "policy.file").absolute()
        self._policy = load_policy(self._file)
        state_dir = (settings.guard.state_dir or user_state_path("sealtrail") / "guard").absolute()
        self._usage = SessionUsage(state_dir)
        self._used = UsedApprovals(state_dir)
        self._approval_gates: dict[int, ApprovalGate] = {}
        self._own_session = str(uuid.uuid4())  # for the calls that are in none
        keys = [settings.recorder.signing_key_file, key := settings.privacy.key_file]
        keys += key.parent.glob(f"{glob.escape(key.stem)}.*{key.suffix}") if key else []  # rotated-out keys
        own_files = (self._file, state_dir, database_location(settings), *keys)
        self._paths = LocalPaths(
            self._file.parent, settings.guard.workspace, [Path(one) for one in own_files if one]
        )

    def admit(self, intent: Event) -> Event:
        with _failing_closed():
            self._count_step(intent)
            try:
                return self._attempt(intent)
            except PendingError as pending:
                for pause in self._pauses():
                    time.sleep(pause)
                    if not self._approval_gate().is_pending(pending.approval_id):
                        return self._attempt(intent)
                raise

    async def aadmit(self, intent: Event) -> Event:
        import asyncio  # slow to import, and loaded already wherever this runs

        with _failing_closed():
            await asyncio.to_thread(self._count_step, intent)
            try:
                return await asyncio.to_thread(self._attempt, intent)
            except PendingError as pending:
                for pause in self._pauses():
                    await asyncio.sleep(pause)
                    if not await asyncio.to_thread(self._approval_gate().is_pending, pending.approval_id):
                        return await asyncio.to_thread(self._attempt, intent)
                raise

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
            if has_limits(self._limits()):
                tokens = _amount(event.get("tokens_in")) + _amount(event.get("tokens_out"))
                self._usage.add(self._session(event), tokens=tokens, cost_usd=_amount(event.get("cost_usd")))
        except Exception as error:  # SessionUsage remembers it, and calls are refused until it is written
            log.error("sealtrail: the guard could not count what was spent. %s", cause_of(error))

    def mask(self, result: Any) -> Any:
        if not self._limits().mask_results:
            return result
        try:
            converter = Converter()
            plain = converter.convert(result)
            masked = self._masker.mask(plain, personal=False)
        except Exception as error:
            log.error("sealtrail: a result was withheld, as masking failed. %s", cause_of(error))
            return _WITHHELD
        return result if masked == plain and converter.complete else masked

    def close(self) -> None:
        self._approval_gates.pop(os.getpid(), None)

    def _count_step(self, intent: Event) -> None:
        policy, role = self._current()
        if has_limits(limits := policy.guard.limits_of(role.name)):
            check_limits(limits, self._usage.add(self._session(intent), steps=1))

    def _attempt(self, intent: Event) -> Event:
        """Check the call. This runs again after a wait for approval, as policy and files may have changed."""
        policy, role = self._current()
        allowed = judge(policy, role, intent, self._paths)
        rule = rule_for(policy, self._agent_id, intent["tool_name"], intent.get("arguments"))
        if rule is None:
            return intent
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
    def _masker(self) -> Redactor:
        return Redactor()

    def _current(self) -> tuple[Policy, Role]:
        """The policy is read again for each call, so that a right which is taken away is gone at once."""
        policy = self._policy
        if read_text(self._file, "policy") != policy.text:
            policy = self._policy = load_policy(self._file)
        role = policy.role_of(self._agent_id)
        if role is None:
            raise RefusedError("the policy gives this agent no role, so it may use no tool.")
        return policy, role

    def _limits(self) -> GuardLimits:
        role = self._policy.role_of(self._agent_id)
        return self._policy.guard.limits_of(role.name) if role else GuardLimits()

    def _session(self, event: Event) -> str:
        kafka, session_id = self._settings.kafka, event.get("session_id") or self._own_session
        return repr((kafka.topic_prefix, self._agent_id, str(session_id)))


@contextmanager
def _failing_closed() -> Iterator[None]:
    try:
        yield
    except PendingError as pending:
        raise PendingError(f"Refused: {pending}", pending.approval_id) from None
    except RefusedError as refusal:
        raise RefusedError(f"Refused: {refusal}") from None
    except Exception as error:
        log.error("sealtrail: the guard failed, and refused a call. %s", cause_of(error))
        raise RefusedError(f"Refused: {_FAILED}") from None


def _amount(value: object) -> float:
    """A negative or unusable amount counts as zero, so that an agent cannot lower its totals."""
    return max(float(value), 0) if isinstance(value, int | float | Decimal) and math.isfinite(value) else 0
