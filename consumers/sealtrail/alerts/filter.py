"""Picks alerts by rule, agent, time or id."""

from collections.abc import Collection

from sealtrail.alerts.sources import Sources
from sealtrail.alerts.topics import Alert, Summary, latest_of
from sealtrail.base.times import Span
from sealtrail.errors import ConfigError, SealtrailError
from sealtrail.ocsf.alert import bounded
from sealtrail.policy.model import Patterns

_LISTED_IDS = 5


class AlertFilter:
    """An empty criterion lets all through. An agent is given by its id or by a pattern."""

    def __init__(self, rules: Collection[str], agents: Collection[str], span: Span) -> None:
        self._rules = rules
        self._ids = set(map(bounded, agents))
        self._patterns = Patterns(agents)
        self._from, self._to = Span(span.since, None), Span(None, span.until)

    def __contains__(self, summary: Summary) -> bool:
        agents = summary.named("agent")
        return (
            (not self._rules or summary.finding_info.analytic.name in self._rules)
            and (not self._ids or any(agent in self._ids or agent in self._patterns for agent in agents))
            and self._from.holds(summary.last_ms)
            and self._to.holds(summary.first_ms)
        )


def find_alert(sources: Sources, prefix: str, span: Span) -> Alert:
    """Look in Kafka and, as that keeps alerts only for days, then in this span of the archive."""
    if not (prefix := prefix.strip().lower()):
        raise ConfigError("Give an alert's id, or its first few characters.")
    for read in (sources.live_alerts, lambda: sources.sealed_alerts(span)):
        found = latest_of(alert for alert in read() if alert.summary.finding_info.uid.startswith(prefix))
        if len(found) == 1:
            return found[0]
        if found:
            ids = ", ".join(alert.summary.finding_info.uid for alert in found[:_LISTED_IDS])
            raise ConfigError(
                f"{len(found):,} alerts' ids start with {prefix}.", fix=f"Give more of one: {ids}"
            )
    if sources.outage:
        raise sources.outage
    raise SealtrailError(f"No alert's id starts with {prefix}. `sealtrail alerts` lists them.")
