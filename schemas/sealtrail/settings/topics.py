"""The names of a deployment's topics and consumer groups."""

from dataclasses import dataclass

# Each rule has an alert topic and a consumer group of its name. `rules.registry` says what each one does.
RULES = ("allowlist", "credentials", "rejections")  # these judge agents, and can be replayed
PIPELINE = "pipeline"  # this one watches the recording itself, and sealtrail's own notices share its topic
ALL_RULES = (*RULES, PIPELINE)


@dataclass(frozen=True)
class Topics:
    prefix: str

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def control(self) -> str:
        return f"{self.prefix}.control"

    @property
    def checkpoints(self) -> str:
        return f"{self.prefix}.checkpoints"

    @property
    def detector_state(self) -> str:
        return f"{self.prefix}.detectors.state"

    @property
    def detector_tallies(self) -> str:
        return f"{self.prefix}.detectors.tallies"

    def alerts(self, rule: str) -> str:
        return f"{self.prefix}.alerts.{rule}"

    @property
    def all_alerts(self) -> tuple[str, ...]:
        return tuple(self.alerts(rule) for rule in ALL_RULES)

    def group(self, job: str) -> str:
        return f"{self.prefix}.{job}"
