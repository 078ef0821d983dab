"""Runs the detectors under a policy that may change while they run, and replays the rules over an archive."""

import heapq
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from sealtrail.base.times import Span
from sealtrail.detect import Detector, Replay
from sealtrail.detect.activations import (
    ACTIVATIONS_ACTION,
    POLICY_ACTION,
    History,
    PolicyActivations,
    PolicyVersion,
)
from sealtrail.detect.replay import Status
from sealtrail.detect.rule_versions import RULES_ACTION, split_rule_set
from sealtrail.detect.sigma_replay import SigmaReplay
from sealtrail.detect.state import shared_hash_key
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.kafka import KafkaClient, registry_of
from sealtrail.kafka.orders import OrdersLog
from sealtrail.monitoring import Metric
from sealtrail.monitoring.watches import watch_group
from sealtrail.ocsf import Alert, pipeline_notice
from sealtrail.officers import OfficersFile
from sealtrail.policy.load import load_policy
from sealtrail.policy.model import EpisodeLimits, Policy
from sealtrail.policy.sources import PolicySource
from sealtrail.reader import Archive
from sealtrail.rules import REGISTRY, Rule
from sealtrail.rules.pipeline.rule import PipelineRule
from sealtrail.rules.processor import SessionStop
from sealtrail.rules.registry import Version, sigma_rule
from sealtrail.service.control_log import record_act
from sealtrail.service.daemons import Monitor, supervise
from sealtrail.service.deployment import Deployment
from sealtrail.service.policy import refuse_secrets
from sealtrail.service.published_policy import policy_source
from sealtrail.service.readings import record_reading
from sealtrail.service.rule_folder import RuleFolder
from sealtrail.service.session_stops import DETECTORS, stop_session
from sealtrail.settings.topics import ALL_RULES, PIPELINE, RULES, SIGMA

__all__ = ["Alert", "ReplaySummary", "Status", "load_policy", "replay", "run_detectors"]

POLICY_POLL_SECONDS = 1.0
_ACTIVATIONS_PER_EVENT = 1000


def run_detectors(
    deployment: Deployment,
    monitor: Monitor,
    policy_file: Path | None = None,
    rules: Collection[str] = (),
    *,
    once: bool = False,
    rules_dir: Path | None = None,
) -> None:
    """Run these rules, or all, until the monitor's `stop` is set or, with `once`, until all is judged.

    All includes `sigma` if there is a folder of Sigma rules. That one alone needs no policy.
    """
    settings, warn = deployment.settings, deployment.warn
    has_policy = bool(policy_file or settings.policy.file or settings.policy.follow)
    rules_dir = rules_dir or settings.rules.dir
    names = _chosen(rules, has_policy=has_policy, has_folder=rules_dir is not None, warn=warn)
    announcer, registry = _Announcer(deployment), registry_of(settings, settings.registry.detect_wait_seconds)
    detectors: dict[str, Detector] = {}
    reloaders: list[_Reloader] = []

    def start(chosen: list[Rule], reloader: _Reloader) -> None:
        for rule in chosen:
            one = Detector(settings.kafka, rule, reloader.in_force, announcer, monitor.stop, registry)
            watch_group(monitor, settings.kafka, one.job, one.topics, one.runner, partial(_counts, one))
            reloader.detectors.append(detectors.setdefault(rule.name, one))
        reloaders.append(reloader)

    def limits() -> EpisodeLimits:
        return reloaders[0].in_force.episodes if has_policy else EpisodeLimits()

    if has_policy:
        reloader = _Reloader(
            deployment, policy_source(deployment, policy_file, refuse_secrets), announcer, _POLICY
        )
        start([_live_rule(deployment, name, policy_file) for name in names if name != SIGMA], reloader)
        if detectors:
            warn(f"Running {', '.join(detectors)} under policy {reloader.in_force.sha256[:12]}.")
    if rules_dir and SIGMA in names:
        reloader = _Reloader(deployment, RuleFolder(rules_dir, warn, limits), announcer, _RULE_SET)
        start([sigma_rule(_hash_key(deployment))], reloader)
        warn(f"Running {SIGMA} under rule set {reloader.in_force.sha256[:12]}, from {rules_dir}.")
    shown = 0

    def tick() -> None:
        nonlocal shown
        advance((read := min(one.records_read for one in detectors.values())) - shown)
        shown = read
        for reloader in () if once else reloaders:
            reloader.check()

    with deployment.progress("Records judged") as advance:
        supervise({name: partial(one.run, once=once) for name, one in detectors.items()}, monitor.stop, tick)
    for name, one in detectors.items():
        warn(f"{name}: records read {one.records_read:,}, new alerts {one.alerts_raised:,}")
    for reloader in reloaders:
        if any(one.policy_changed for one in reloader.detectors):
            warn(
                f"The {reloader.kind.noun} has changed. It applies to new records only: earlier ones were "
                "not judged again. `sealtrail replay` judges the sealed ones."
            )


def _chosen(
    rules: Collection[str], *, has_policy: bool, has_folder: bool, warn: Callable[[str], None]
) -> list[str]:
    if not rules and has_folder and not has_policy:
        warn(f"There is no policy, so the built-in rules do not run: {', '.join(ALL_RULES)}.")
        return [SIGMA]
    names = list(dict.fromkeys(rules or (*ALL_RULES, *[SIGMA] * has_folder)))
    if names != [SIGMA] and not has_policy:
        raise ConfigError(
            "There is no policy.", fix="Pass --policy FILE, or set `file` under [policy] in sealtrail.toml."
        )
    if SIGMA in names and not has_folder:
        raise ConfigError("There are no Sigma rules.", fix="Pass --rules DIR, or set `dir` under [rules].")
    return names


def _live_rule(deployment: Deployment, name: str, policy_file: Path | None) -> Rule:
    if name != PIPELINE:
        return REGISTRY[name]
    settings = deployment.settings
    orders = OrdersLog(KafkaClient(settings.kafka), OfficersFile(policy_file or settings.policy.file))
    return REGISTRY[name]._replace(processor=partial(PipelineRule, orders=orders.read))


def _hash_key(deployment: Deployment) -> bytes:
    client = KafkaClient(deployment.settings.kafka)
    with client.wrap_errors(f"running the {SIGMA} rule"):
        needed = [client.topics.sigma_alerts, client.topics.detector_hits]
        if missing := sorted(set(needed) - set(client.in_use(needed))):
            raise ConfigError(
                f"Sigma rules need {' and '.join(missing)}, which this login cannot see.",
                fix="Run `sealtrail init`, and grant what `sealtrail permissions detector` prints.",
            )
        return shared_hash_key(client, SIGMA)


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
    rules_dir: Path | None = None,
) -> ReplaySummary:
    """Calls `on_alert` once for each alert, the oldest first.

    By default the sealed versions judge. A `policy` or `rules_dir` is tried alone, unless `rules` adds more.
    """
    rule_set = RuleFolder(rules_dir, deployment.warn, EpisodeLimits).load() if rules_dir else None
    if rule_set and not rule_set.headings:
        raise ConfigError(
            "There is no Sigma rule to replay.", fix=f"Run `sealtrail rules check {rules_dir}`."
        )
    record_reading(deployment, "replay", span)
    history = History(archive)
    has_run_sigma = bool(history.versions_of(SIGMA))
    if rules or policy or rule_set:
        names = [*(rules or (RULES if policy else ())), *([SIGMA] if rule_set else [])]
    else:
        names = [*(RULES if history.policies or not has_run_sigma else ()), *([SIGMA] * has_run_sigma)]
    if SIGMA in names and not (rule_set or has_run_sigma):
        raise ConfigError("The archive holds no sealed Sigma rules.", fix="Pass --rules DIR.")
    statuses = Counter[Status]()
    with ExitStack() as stack:
        runs: list[Replay | SigmaReplay] = []
        if chosen := [REGISTRY[name] for name in dict.fromkeys(names) if name != SIGMA]:
            runs.append(stack.enter_context(closing(Replay(archive, span, chosen, policy, history))))
        if SIGMA in names:
            limits = policy.episodes if policy else None
            runs.append(stack.enter_context(closing(SigmaReplay(archive, span, history, rule_set, limits))))
        for run in runs:
            with deployment.progress("Records replayed") as advance:
                run.run(advance)
        for status, alert in heapq.merge(*(run.alerts() for run in runs), key=lambda one: one[1].first_ms):
            statuses[status] += 1
            on_alert(status, alert)
    unjudged = sum((run.unjudged for run in runs), Counter[str]())
    without_content = sum((run.without_content for run in runs), Counter[str]())
    return ReplaySummary(runs[0].records, statuses, unjudged, without_content)


class _Announcer:
    """Writes to the control topic: each version once, however many rules ask, and where it is in force."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._lock = threading.Lock()
        self._announced: set[str] = set()

    def announce_policy(self, policy: Version) -> None:
        with self._lock:
            if policy.sha256 not in self._announced:
                if isinstance(policy, Policy):
                    self._record(POLICY_ACTION, PolicyVersion(policy.sha256, policy.text))
                else:
                    for part in split_rule_set(policy):
                        self._record(RULES_ACTION, part)
                self._announced.add(policy.sha256)

    def announce_activations(self, activations: PolicyActivations) -> None:
        for first in range(0, len(activations.activations), _ACTIVATIONS_PER_EVENT):
            some = activations.activations[first : first + _ACTIVATIONS_PER_EVENT]
            self._record(ACTIVATIONS_ACTION, PolicyActivations(activations.rule, some))

    def stop_session(self, stop: SessionStop) -> None:
        stop_session(self._deployment, **stop._asdict())

    def _record(self, action: str, details: msgspec.Struct) -> None:
        record_act(self._deployment, DETECTORS, action, "", msgspec.to_builtins(details), exact_details=True)


class _Kind(NamedTuple):
    """How messages and alerts speak of a policy, or of the Sigma rules."""

    noun: str
    name: str  # of its command, and in the fields of an alert
    refusal: str


_POLICY = _Kind(
    "policy",
    "policy",
    "A detector refused a new policy file, and keeps the old version. "
    "Run `sealtrail policy check` on the file.",
)
_RULE_SET = _Kind(
    "rule set",
    "rules",
    "A detector refused new Sigma rules, and keeps the old version. "
    "Run `sealtrail rules check` on the folder.",
)


class _Reloader:
    """Watches a policy or a folder of rules. Detectors keep their version until a new one is announced."""

    def __init__(
        self, deployment: Deployment, source: PolicySource | RuleFolder, announcer: _Announcer, kind: _Kind
    ) -> None:
        self._kafka, self._warn = deployment.settings.kafka, deployment.warn
        self._source = source
        self._announcer = announcer
        self.kind = kind
        self.detectors: list[Detector] = []
        self.in_force: Version = source.load()
        self._wanted = self.in_force
        self._is_cut_off = False
        self._polled_at = time.monotonic()

    def check(self) -> None:
        if time.monotonic() - self._polled_at < POLICY_POLL_SECONDS:
            return
        self._polled_at = time.monotonic()
        try:
            self._wanted = self._source.poll() or self._wanted
            self._is_cut_off = False
        except UnavailableError as error:
            if not self._is_cut_off:
                self._warn(f"Policy {self.in_force.sha256[:12]} stays in force. {error}")
            self._is_cut_off = True
        except ConfigError as error:
            self._report(f"{error} {self.kind.noun.capitalize()} {self._wanted.sha256[:12]} stays in force.")
        if self._wanted.sha256 != self.in_force.sha256:
            self._take_up(self._wanted)

    def _take_up(self, policy: Version) -> None:
        name = f"{self.kind.noun} {policy.sha256[:12]}"
        try:
            self._announcer.announce_policy(policy)
        except UnavailableError as error:
            self._warn(f"{name.capitalize()} waits until it can be sealed. {error}")
            return
        self.in_force = policy
        for detector in self.detectors:
            detector.policy = policy
        self._warn(f"Taking up {name}.")

    def _report(self, message: str) -> None:
        for line in message.split("\n"):
            self._warn(line)
        client = KafkaClient(self._kafka)
        with suppress(UnavailableError), client.wrap_errors(f"reporting an invalid {self.kind.noun}"):
            time_ms = client.broker_time_ms()
            notice = pipeline_notice(
                kind=f"invalid_{self.kind.name}",
                identity=f"{self._wanted.sha256}/{time_ms // 60_000}",
                # The mistake is left to the log: it quotes the file, and alerts are sealed.
                message=self.kind.refusal,
                time_ms=time_ms,
                details={f"{self.kind.name}_sha256": self._wanted.sha256},
            )
            client.notify(notice)
