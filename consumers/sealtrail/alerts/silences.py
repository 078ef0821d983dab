"""A silence keeps matching alerts from being forwarded, until a time. They are still raised and sealed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sealtrail.alerts.acts import Act, LiftDetails, SilenceDetails
from sealtrail.alerts.filters import Names, Rules
from sealtrail.base.times import format_ms
from sealtrail.ocsf import Alert

# Forwarders read silences from Kafka alone, which keeps the control topic for this long by default.
MAX_SILENCE_DAYS = 7
MAX_SILENCE_MS = MAX_SILENCE_DAYS * 86_400_000


@dataclass
class Silence:
    id: str
    by: str
    reason: str
    since_ms: int
    until_ms: int
    rules: list[str]
    agents: list[str]
    tools: list[str]
    signed: bool = False  # or else `by` is only claimed

    def matches(self, alert: Alert) -> bool:
        """An alert that several agents share must name no other agent, or it would hide theirs."""
        rules, agents, tools = self._criteria
        return (
            rules.holds(alert)
            and agents.hold_all(alert.named("agent"))
            and tools.hold_all(alert.named("tool"))
        )

    def fields(self) -> dict[str, Any]:
        times = {"since": format_ms(self.since_ms), "until": format_ms(self.until_ms)}
        pattern = {"rules": self.rules, "agents": self.agents, "tools": self.tools}
        return {
            "id": self.id,
            **pattern,
            **times,
            "by": self.by,
            "signed": self.signed,
            "reason": self.reason,
        }

    @cached_property
    def _criteria(self) -> tuple[Rules, Names, Names]:
        return Rules(self.rules), Names(self.agents), Names(self.tools)


class Silences:
    def __init__(self) -> None:
        self._placed: dict[str, Silence] = {}
        self._lifted_ms: dict[str, int] = {}

    def __iter__(self) -> Iterator[Silence]:
        """Also those that have ended."""
        return iter(self._placed.values())

    def add(self, act: Act) -> None:
        details = act.details
        if isinstance(details, LiftDetails):
            self._lifted_ms.setdefault(details.silence, act.time_ms)
        elif isinstance(details, SilenceDetails):
            until_ms = min(details.until_time, act.time_ms + MAX_SILENCE_MS)
            pattern = (details.rules, details.agents, details.tools)
            self._placed.setdefault(
                act.id, Silence(act.id, act.by, act.reason, act.time_ms, until_ms, *pattern, act.signed)
            )

    def standing(self, now_ms: int) -> list[Silence]:
        """A silence's start is not compared with `now_ms`, which may come from a clock that is behind."""
        return [one for one in self if now_ms < one.until_ms and one.id not in self._lifted_ms]

    def covering(self, alert: Alert, now_ms: int, published_ms: int | None = None) -> Silence | None:
        """One that stands now, or else one that stood when the alert was published."""
        candidates = self.standing(now_ms)
        if published_ms is not None:
            candidates += [one for one in self if one.since_ms <= published_ms < self._end_ms(one)]
        return next((one for one in candidates if one.matches(alert)), None)

    def _end_ms(self, silence: Silence) -> int:
        return min(silence.until_ms, self._lifted_ms.get(silence.id, silence.until_ms))
