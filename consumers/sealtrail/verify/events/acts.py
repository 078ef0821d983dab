"""The deep check of operators' acts: each that loosens control has an officer's signature."""

from collections.abc import Iterator
from contextlib import suppress

from sealtrail.base.times import format_time, from_ms
from sealtrail.errors import ConfigError
from sealtrail.officers import NO_OFFICERS, Officers
from sealtrail.officers.acts import NEED_OFFICER, POLICY_PUBLISHED
from sealtrail.officers.roster import officers_in
from sealtrail.reader import Finding, SealedEvent
from sealtrail.verify.events.check import finding_at, shortened

_OTHER_SIGNATURE = "has a signature, but none of a key that your policy lists for that name and time"


class Acts:
    """`officers` are the auditor's. A policy must also be signed under the one published before it."""

    def __init__(self, officers: Officers) -> None:
        self._officers, self._published = officers, NO_OFFICERS
        self._policy_ids: set[str] = set()
        self.claimed = 0

    def see(self, found: SealedEvent) -> Iterator[Finding]:
        act, event = found.act, found.event
        if event["kind"] != "operator_action" or (what := NEED_OFFICER.get(event.get("action", ""))) is None:
            return
        at = format_time(from_ms(act.time_ms))
        subject = f"The {what} in the name of {shortened(event['agent_id'])} at {at}"
        if not act.counts(self._officers):
            lack = _OTHER_SIGNATURE if act.signature else "has no officer's signature"
            yield finding_at(found, "act-unsigned", f"{subject} {lack}.")
        elif not act.is_signed(self._officers):
            self.claimed += 1
        elif event["action"] == POLICY_PUBLISHED and event["event_id"] not in self._policy_ids:
            self._policy_ids.add(event["event_id"])  # or a copy that is sent again would bring it back
            if self._published and not act.is_signed(self._published):
                yield finding_at(
                    found, "act-unsigned", f"{subject} is not signed under the policy before it."
                )
            else:
                with suppress(ConfigError):
                    self._published = officers_in(str(act.details.get("text")))
