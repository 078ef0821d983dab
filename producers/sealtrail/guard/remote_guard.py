"""The guard for agents on other machines, as the gateway runs it."""

import copy
import logging
from collections.abc import Callable
from typing import Self

from sealtrail.errors import ConfigError
from sealtrail.events.schema import Event
from sealtrail.guard.gate import Remote, with_attributes
from sealtrail.guard.guard import Guard
from sealtrail.guard.local_state import OpenSessionUsage
from sealtrail.guard.remote_workspace import needs_disk
from sealtrail.guard.stops import Stops
from sealtrail.policy.model import Arguments, GuardLimits, Policy, Role
from sealtrail.policy.sources import PolicyFile, PolicySource, PublishedSource
from sealtrail.settings.sections import Settings, required

NOT_CHECKED_ATTRIBUTE = "sealtrail.not_checked"

log = logging.getLogger("sealtrail.guard")


class RemoteGuard(Guard):
    """Make one, and take a view `for_agent` for each request. A call's arguments must be `Remote`."""

    _usage_type = OpenSessionUsage
    _roles: list[tuple[Policy, Role]] | None = None

    def __init__(self, settings: Settings, write: Callable[[Event], object], stops: Stops | None) -> None:
        super().__init__("", settings, write, stops)
        _ = self._screening, self._masker  # made now, so that all views share them

    def for_agent(self, agent_id: str) -> Self:
        view = copy.copy(self)
        view._agent_id = agent_id
        return view

    def _open_policy(self) -> PolicySource:
        """A gateway without a policy refuses the calls that it is to judge, and still records events."""
        try:
            return super()._open_policy()
        except ConfigError as error:
            log.error("sealtrail: the guard refuses every call for now. %s", error)
        if file := self._settings.policy.file:
            return PolicyFile(file.absolute())
        return PublishedSource(lambda: str(required(file, "policy.file")))

    def _current(self) -> list[tuple[Policy, Role]]:
        """A request never waits for a reviewer, so it reads the policy only once."""
        self._roles = self._roles or super()._current()
        return self._roles

    def _take_snapshot(self, intent: Event, limits: GuardLimits, names: Arguments) -> Event:
        raise needs_disk("the snapshot before this call", "Tell whoever operates this agent.")

    def _completed(self, intent: Event) -> Event:
        return with_not_checked(intent, intent["arguments"])

    def _counted_as(self, event: Event) -> str | None:
        return str(event["event_id"])  # the same in each retry of a request


def with_not_checked(intent: Event, call: Remote) -> Event:
    missing = sorted(call.not_checked)
    return with_attributes(intent, {NOT_CHECKED_ATTRIBUTE: missing}) if missing else intent
