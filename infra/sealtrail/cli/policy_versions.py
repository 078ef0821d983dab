"""Seals the policy's versions, and hands new ones to running detectors."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from sealtrail.cli.output import warn
from sealtrail.detect.activations import POLICY_ACTION, TERMS_ACTION, PolicyActivations, Version
from sealtrail.detect.detector import Detector
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.kafka.client import KafkaClient
from sealtrail.ocsf.alert import pipeline_finding
from sealtrail.policy.load import PolicyFile
from sealtrail.policy.model import Policy
from sealtrail.privacy.finders.secrets import private_keys, shaped_secrets, web_tokens
from sealtrail.settings.sections import Settings
from sealtrail.writer.control import publish_control

POLL_SECONDS = 1.0
_TERMS_PER_EVENT = 1000


def refuse_secrets(policy: Policy) -> None:
    """Since a policy is not redacted, one that holds a key or token is not used at all.

    Only a secret's own shape counts: a policy is full of names like `api_key` that stand before no secret.
    """
    for find in (private_keys, shaped_secrets, web_tokens):
        if found := next(find(policy.text), None):
            line = policy.text.count("\n", 0, found.start) + 1
            raise ConfigError(
                f"line {line}: it holds a key or token, and a policy is sealed for good.",
                fix="Remove it, and name credentials by their handles.",
            )


class PolicySealer:
    """Writes to the control topic: each version once, however many rules ask, and where it is in force."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._sealed: set[str] = set()

    def seal(self, policy: Policy) -> None:
        with self._lock:
            if policy.sha256 not in self._sealed:
                self._publish(POLICY_ACTION, Version(policy.sha256, policy.text))
                self._sealed.add(policy.sha256)

    def seal_terms(self, begun: PolicyActivations) -> None:
        for first in range(0, len(begun.terms), _TERMS_PER_EVENT):
            self._publish(
                TERMS_ACTION, PolicyActivations(begun.rule, begun.terms[first : first + _TERMS_PER_EVENT])
            )

    def _publish(self, action: str, details: Version | PolicyActivations) -> None:
        event = {"kind": "operator_action", "agent_id": "sealtrail-detect", "action": action}
        publish_control(
            self._settings, {**event, "details": msgspec.to_builtins(details)}, exact_details=True
        )


class PolicyUpdates:
    """The detectors keep the version that they have until a new one is valid and sealed."""

    def __init__(
        self, settings: Settings, source: PolicyFile, sealer: PolicySealer, detectors: Sequence[Detector]
    ) -> None:
        self._kafka = settings.kafka
        self._source = source
        self._sealer = sealer
        self._detectors = detectors
        self._in_force = self._wanted = detectors[0].policy
        self._polled_at = time.monotonic()

    def check(self) -> None:
        if time.monotonic() - self._polled_at < POLL_SECONDS:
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
            self._sealer.seal(policy)
        except UnavailableError as error:
            warn(f"Policy {policy.sha256[:12]} waits until it can be sealed. {error}")
            return
        self._in_force = policy
        for detector in self._detectors:
            detector.policy = policy
        warn(f"Taking up policy {policy.sha256[:12]}.")

    def _report(self, message: str) -> None:
        warn(message)
        cluster = KafkaClient(self._kafka)
        with suppress(UnavailableError), cluster.doing("reporting an invalid policy"):
            time_ms = cluster.broker_time_ms()
            notice = pipeline_finding(
                kind="invalid_policy",
                identity=f"{self._wanted.sha256}/{time_ms // 60_000}",
                # The mistake is left to the log: it quotes the file, and findings are sealed.
                message="A detector refused a new policy file, and keeps the old version. "
                "Run `sealtrail policy check` on the file.",
                time_ms=time_ms,
                details={"policy_sha256": self._wanted.sha256},
            )
            cluster.notify(notice)
