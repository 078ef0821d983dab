"""The control topic's side of an excision: it records the act, and finds the acts of earlier ones."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from sealtrail.base.times import Span, from_ms
from sealtrail.chain.excision import ACTION, MAX_CLOCK_SKEW, ExcisionFile
from sealtrail.errors import ConfigError
from sealtrail.excising.reach import control_events
from sealtrail.officers.acts import RecordedAct
from sealtrail.reader import Archive
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.officers import officers_of


@dataclass
class ControlActs:
    deployment: Deployment
    actor: Actor
    reason: str
    archive: Archive

    def record(self, file: ExcisionFile) -> None:
        """A verifier finds the act by the excision's time, so a wrong one would look forged for good."""
        self.record_exactly(ACTION, file.act_details, file.excision.act_id)
        times = [act.time_ms for act in self._since(file.excision.at) if file.is_recorded_by(act.event)]
        if not times or abs(from_ms(times[0]) - file.excision.at) > MAX_CLOCK_SKEW / 2:
            raise ConfigError(
                "This machine's clock and Kafka's are too far apart, so nothing was excised.",
                fix="Set the clock that is wrong.",
            )

    def recorded(self, files: Collection[ExcisionFile]) -> list[ExcisionFile]:
        officers = officers_of(self.deployment)
        acts = [act for act in self._since(min(file.excision.at for file in files)) if act.counts(officers)]
        return [file for file in files if any(file.is_recorded_by(act.event) for act in acts)]

    def record_exactly(self, action: str, details: Mapping[str, object], event_id: str | None = None) -> str:
        return record_act(
            self.deployment, self.actor, action, self.reason, details, exact_details=True, event_id=event_id
        )

    def _since(self, at: datetime) -> list[RecordedAct]:
        kafka, span = self.deployment.settings.kafka, Span(at - MAX_CLOCK_SKEW)
        return list(control_events(self.archive, kafka, span, ACTION))
