"""The names of a deployment's topics and consumer groups."""

from dataclasses import dataclass

RULES = ("allowlist", "credentials", "rejections")
PIPELINE = "pipeline"  # the alert topic on which sealtrail reports about itself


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
        return tuple(self.alerts(rule) for rule in (*RULES, PIPELINE))

    def group(self, job: str) -> str:
        return f"{self.prefix}.{job}"
