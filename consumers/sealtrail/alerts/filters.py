"""Picks alerts by rule, severity, agent or time. An empty criterion lets all through."""

from collections.abc import Collection

from sealtrail.base.times import ALL_TIME, Span
from sealtrail.ocsf import Alert, bounded
from sealtrail.policy.model import Patterns
from sealtrail.settings.sections import ALERT_SEVERITIES
from sealtrail.settings.topics import SIGMA


class Names:
    """Whole names, or shell-style patterns."""

    def __init__(self, names: Collection[str]) -> None:
        self._whole = set(map(bounded, names))
        self._patterns = Patterns(names)

    def hold_any(self, names: Collection[str]) -> bool:
        return not self._whole or any(map(self._holds, names))

    def hold_all(self, names: Collection[str]) -> bool:
        return not self._whole or (bool(names) and all(map(self._holds, names)))

    def _holds(self, name: str) -> bool:
        return name in self._whole or name in self._patterns


class Rules:
    """Rules by name or pattern, in any letter case. `sigma` stands for all that are not built in."""

    def __init__(self, rules: Collection[str]) -> None:
        self._names = Names([rule.strip().casefold() for rule in rules])

    def holds(self, alert: Alert) -> bool:
        family = [SIGMA] if alert.unmapped.get("kind") == SIGMA else []
        return self._names.hold_any([alert.rule.casefold(), *family])


class AlertFilter:
    """`min_severity` lets through an alert whose severity is unknown, which could be the highest."""

    def __init__(
        self,
        rules: Collection[str] = (),
        agents: Collection[str] = (),
        span: Span = ALL_TIME,
        min_severity: str | None = None,
    ) -> None:
        self.span = span
        self._rules, self._agents = Rules(rules), Names(agents)
        self._too_low = range(1, ALERT_SEVERITIES.index(min_severity) + 1 if min_severity else 1)

    def __contains__(self, alert: Alert) -> bool:
        return (
            self._rules.holds(alert)
            and alert.severity_id not in self._too_low
            and self._agents.hold_any(alert.named("agent"))
            and self.span.meets(alert.first_ms, alert.last_ms)
        )
