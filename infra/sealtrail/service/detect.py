"""Runs the detectors under a policy that may change while they run, and replays the rules over an archive."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import msgspec

from sealtrail.base.times import Span
from sealtrail.detect import Detector, Replay
from sealtrail.detect.activations import ACTIVATIONS_ACTION, POLICY_ACTION, PolicyActivations, PolicyVersion
from sealtrail.detect.replay import Status
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.kafka import KafkaClient, registry_of
from sealtrail.monitoring import Metric
from sealtrail.monitoring.watches import watch_group
from sealtrail.ocsf import Alert, pipeline_notice
from sealtrail.policy.load import PolicyFile, load_policy
from sealtrail.policy.model import Policy
from sealtrail.reader import Archive
from sealtrail.rules import REGISTRY
from sealtrail.service.control_log import record_act
from sealtrail.service.daemons import Monitor, supervise
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.policy import refuse_secrets
from sealtrail.settings.topics import ALL_RULES, RULES

__all__ = ["Alert", "ReplaySummary", "Status", "load_policy", "replay", "run_detectors"]

POLICY_POLL_SECONDS = 1.0
_ACTIVATIONS_PER_EVENT = 1000
_DETECTORS = Actor("sealtrail-detect")


def run_detectors(
    deployment: Deployment,
    monitor: Monitor,
    policy_file: Path | None = None,
    rules: Collection[str] = (),
    *,
    once: bool = False,
) -> None:
    """Run these rules, or all, until the monitor's `stop` is set or, with `once`, until all is judged."""
    settings, warn = deployment.settings, deployment.warn
    if (policy_file := policy_file or settings.policy.file) is None:
        raise ConfigError(
            "There is no policy.", fix="Pass --policy FILE, or set `file` under [policy] in sealtrail.toml."
        )
    source = PolicyFile(policy_file, refuse_secrets)
    policy, announcer = source.load(), _Announcer(deployment)
    registry = registry_of(settings, settings.registry.detect_wait_seconds)
    detectors = {
        name: Detector(settings.kafka, REGISTRY[name], policy, announcer, monitor.stop, registry)
        for name in dict.fromkeys(rules or ALL_RULES)
    }
    for one in detectors.values():
        watch_group(monitor, settings.kafka, one.job, one.topics, one.runner, partial(_counts, one))
    warn(f"Running {', '.join(detectors)} under policy {policy.sha256[:12]}.")
    reloader, shown = _PolicyReloader(deployment, source, announcer, list(detectors.values())), 0

    def tick() -> None:
        nonlocal shown
        advance((read := min(one.records_read for one in detectors.values())) - shown)
        shown = read
        if not once:
            reloader.check()

    with deployment.progress("Records judged") as advance:
        supervise({name: partial(one.run, once=once) for name, one in detectors.items()}, monitor.stop, tick)
    for name, one in detectors.items():
        warn(f"{name}: records read {one.records_read:,}, new alerts {one.alerts_raised:,}")
    if any(one.policy_changed for one in detectors.values()):
        warn(
            "The policy has changed. It applies to new records only: earlier ones were not judged again. "
            "`sealtrail replay` judges the sealed ones."
        )


def _counts(detector: Detector) -> dict[Metric, int]:
    return {Metric.RECORDS_TOTAL: detector.records_read, Metric.ALERTS_TOTAL: detector.alerts_raised}


class ReplaySummary(msgspec.Struct):
    records: int
    alerts: Counter[Status]
    unjudged: Counter[str]  # by rule, the records for which no sealed policy was in force
    without_content: Counter[str] = msgspec.field(default_factory=Counter)  # by rule: it needed what is gone

    @property
    def is_complete(self) -> bool:
        """Whether everything in the range could be judged and compared."""
        unsure = self.alerts[Status.PENDING] or self.alerts[Status.NO_CONTENT]
        return bool(self.records) and not (self.unjudged or self.without_content or unsure)


def replay(
    deployment: Deployment,
    archive: Archive,
    span: Span,
    on_alert: Callable[[Status, Alert], None],
    rules: Collection[str] = (),
    policy: Policy | None = None,
) -> ReplaySummary:
    """Calls `on_alert` once for each alert, the oldest first. With no `policy`, the sealed versions judge."""
    statuses = Counter[Status]()
    chosen = [REGISTRY[name] for name in dict.fromkeys(rules or RULES)]
    with closing(Replay(archive, span, chosen, policy)) as run:
        with deployment.progress("Records replayed") as advance:
            run.run(advance)
        for status, alert in run.alerts():
            statuses[status] += 1
            on_alert(status, alert)
    return ReplaySummary(run.records, statuses, +run.unjudged, +run.without_content)


class _Announcer:
    """Writes to the control topic: each version once, however many rules ask, and where it is in force."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._lock = threading.Lock()
        self._announced: set[str] = set()

    def announce_policy(self, policy: Policy) -> None:
        with self._lock:
            if policy.sha256 not in self._announced:
                self._record(POLICY_ACTION, PolicyVersion(policy.sha256, policy.text))
                self._announced.add(policy.sha256)

    def announce_activations(self, activations: PolicyActivations) -> None:
        for first in range(0, len(activations.activations), _ACTIVATIONS_PER_EVENT):
            some = activations.activations[first : first + _ACTIVATIONS_PER_EVENT]
            self._record(ACTIVATIONS_ACTION, PolicyActivations(activations.rule, some))

    def _record(self, action: str, details: PolicyVersion | PolicyActivations) -> None:
        record_act(self._deployment, _DETECTORS, action, "", msgspec.to_builtins(details), exact_details=True)


class _PolicyReloader:
    """Watches the policy's file. The detectors keep their version until a new one is valid and announced."""

    def __init__(
        self, deployment: Deployment, source: PolicyFile, announcer: _Announcer, detectors: Sequence[Detector]
    ) -> None:
        self._kafka, self._warn = deployment.settings.kafka, deployment.warn
        self._source = source
        self._announcer = announcer
        self._detectors = detectors
        self._in_force = self._wanted = detectors[0].policy
        self._polled_at = time.monotonic()

    def check(self) -> None:
        if time.monotonic() - self._polled_at < POLICY_POLL_SECONDS:
            return
        self._polled_at = time.monotonic()
        try:
            self._wanted = self._source.poll() or self._wanted
        except ConfigError as error:
            self._report(f"{error} Policy {self._wanted.sha256[:12]} stays in force.")
        if self._wanted.sha256 != self._in_force.sha256:
            self._take_up(self._wanted)

    def _take_up(self, policy: Policy) -> None:
        try:
            self._announcer.announce_policy(policy)
        except UnavailableError as error:
            self._warn(f"Policy {policy.sha256[:12]} waits until it can be sealed. {error}")
            return
        self._in_force = policy
        for detector in self._detectors:
            detector.policy = policy
        self._warn(f"Taking up policy {policy.sha256[:12]}.")

    def _report(self, message: str) -> None:
        self._warn(message)
        client = KafkaClient(self._kafka)
        with suppress(UnavailableError), client.wrap_errors("reporting an invalid policy"):
            time_ms = client.broker_time_ms()
            notice = pipeline_notice(
                kind="invalid_policy",
                identity=f"{self._wanted.sha256}/{time_ms // 60_000}",
                # The mistake is left to the log: it quotes the file, and alerts are sealed.
                message="A detector refused a new policy file, and keeps the old version. "
                "Run `sealtrail policy check` on the file.",
                time_ms=time_ms,
                details={"policy_sha256": self._wanted.sha256},
            )
            client.notify(notice)
