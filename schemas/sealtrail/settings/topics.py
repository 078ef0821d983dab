"""The names of a deployment's topics and consumer groups."""

from dataclasses import dataclass

# Each rule has an alert topic and a consumer group of its name. `rules.registry` says what each one does.
RULES = ("allowlist", "credentials", "rejections")  # these judge agents, and can be replayed
PIPELINE = "pipeline"  # this one watches the recording itself, and sealtrail's own notices share its topic
ALL_RULES = (*RULES, PIPELINE)
SIGMA = "sigma"  # the users' own rules share one group and one alert topic, which is optional

# The acts by which `init` tells of topics on the control topic. The details of both list them as `topics`.
PROVISIONED_ACTION = "provisioned"
SWITCH_ACTION = "content_made_erasable"


@dataclass(frozen=True)
class Topics:
    prefix: str

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def erasable_events(self) -> str:
        """Events whose content travels in a header. Content is erasable once this topic exists."""
        return f"{self.prefix}.events.erasable"

    @property
    def all_events(self) -> tuple[str, ...]:
        return (self.events, self.erasable_events)

    @property
    def orders(self) -> str:
        return f"{self.prefix}.orders"

    @property
    def session_stops(self) -> str:
        """The orders that detectors give. With a topic of their own, they can give no other kind."""
        return f"{self.prefix}.orders.sessions"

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

    @property
    def detector_hits(self) -> str:
        """What the Sigma rules' correlations are built from."""
        return f"{self.prefix}.detectors.hits"

    def alerts(self, rule: str) -> str:
        return f"{self.prefix}.alerts.{rule}"

    @property
    def all_alerts(self) -> tuple[str, ...]:
        """The built-in rules' alert topics, which every deployment has."""
        return tuple(self.alerts(rule) for rule in ALL_RULES)

    @property
    def sigma_alerts(self) -> str:
        return self.alerts(SIGMA)

    @property
    def alerts_and_sigma(self) -> tuple[str, ...]:
        return (*self.all_alerts, self.sigma_alerts)

    @property
    def optional(self) -> tuple[str, ...]:
        """The topics that a deployment may lack, or that its ACLs may not name."""
        return (self.erasable_events, self.sigma_alerts, self.detector_hits, self.orders, self.session_stops)

    def group(self, job: str) -> str:
        return f"{self.prefix}.{job}"
