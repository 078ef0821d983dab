"""Anchors what is sealed, once or after each period, and says how far anchoring has come."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from sealtrail.archive.anchors import AnchorLog
from sealtrail.archive.s3 import S3Store
from sealtrail.base.backoff import Backoff
from sealtrail.base.times import format_time, now_ms
from sealtrail.chain.anchor import SignedAnchor
from sealtrail.chain.keys import Signer
from sealtrail.errors import ConfigError, SealtrailError, UnavailableError
from sealtrail.kafka.client import KafkaClient
from sealtrail.monitoring import Heartbeat, Metric, Monitor
from sealtrail.monitoring.metrics import Sample
from sealtrail.notaries.attesting import AuthorityClient, Outcome, WitnessClient, attest
from sealtrail.notaries.witnesses import OtherSizeError, registered_key
from sealtrail.ocsf import pipeline_notice
from sealtrail.sealer.anchorer import Anchorer, Extended, choose_origin
from sealtrail.service.deployment import Deployment
from sealtrail.service.notaries import notary_clients
from sealtrail.service.seal import load_trust
from sealtrail.settings.sections import SealerSettings, Settings, required
from sealtrail.settings.topics import PIPELINE
from sealtrail.signers import open_sealer_key

PART = "anchorer"
MAX_INTERVAL_SECONDS = 3600  # so that a late manifest of a long period does not wait for the next
MAX_SETTLE_SECONDS = 60  # for the sealers to write a period's manifests
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 2, 300

log = logging.getLogger(__name__)


class NotaryRow(Struct, frozen=True):
    name: str
    attested_at: str | None
    problem: str | None


class Anchored(Struct, frozen=True):
    origin: str | None  # None while nothing is sealed
    size: int
    new_leaves: int
    notaries: list[NotaryRow]
    problems: list[str]
    sufficient: bool  # every partition is in, an authority dated it if any is set, and the quorum cosigned


class Registration(Struct, frozen=True):
    origin: str
    key: str


def registration(deployment: Deployment) -> Registration:
    """What a witness's operator needs before the witness cosigns anything."""
    settings = deployment.settings
    key = open_sealer_key(settings)
    keyring = load_trust(settings, key).keyring
    head = AnchorLog(S3Store(settings.archive), keyring).head()
    origin = choose_origin(head, settings.anchor.origin, key.public, keyring)
    return Registration(origin, registered_key(key.public, origin).format())


def anchor_once(deployment: Deployment) -> Anchored:
    """A notary's failure is in the result, and is alerted. The anchor stays, and a later run dates it."""
    settings = deployment.settings
    if not settings.anchor.is_on:
        deployment.warn("Nobody dates this anchor yet. Name an authority with --tsa, or --witness-policy.")
    rounds = _Rounds(settings)
    with deployment.progress("Anchoring") as advance:
        anchored = rounds.run(advance)
    rounds.alert(anchored.problems)
    return anchored


def run_anchorer(deployment: Deployment, monitor: Monitor) -> None:
    """Anchors until the monitor's `stop` is set. Only wrong settings raise, and only at the start."""
    settings, heartbeat, stop = deployment.settings, Heartbeat(), monitor.stop
    rounds, backoff = _Rounds(settings), Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
    monitor.add(PART, heartbeat, rounds.samples)

    def advance(_: int) -> None:
        heartbeat.beat()
        if stop.is_set():
            raise _StoppedError

    while not stop.is_set():
        try:
            problems = rounds.run(advance).problems
        except _StoppedError:
            return
        except Exception as error:  # whatever goes wrong here, a sealer in this process must go on
            known = isinstance(error, SealtrailError)
            problems = [
                f"Anchoring failed. {error}" if known else f"Anchoring failed with {type(error).__name__}."
            ]
        rounds.alert(problems)
        pause = seconds_to_next_round(settings.sealer, time.time())
        if problems:
            pause = min(pause, backoff.next_pause())
        else:
            backoff.reset()
        _wait(stop, pause, heartbeat)


def seconds_to_next_round(sealer: SealerSettings, now: float) -> float:
    interval = min(sealer.period_seconds, MAX_INTERVAL_SECONDS)
    sealed = min(sealer.grace_seconds, sealer.period_seconds / 2) + min(MAX_SETTLE_SECONDS, interval / 4)
    return interval - (now - sealed) % interval


def _wait(stop: threading.Event, seconds: float, heartbeat: Heartbeat) -> None:
    """It stays ready through a notary's outage, which replacing this process would not end."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        heartbeat.beat()
        if stop.wait(min(left, 0.5)):
            return


class _StoppedError(Exception):
    pass


class _Rounds:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._retain_days = required(settings.archive.retain_days, "archive.retain_days")
        self._clients, self._policy = notary_clients(settings.anchor)
        self._store = S3Store(settings.archive)
        self._key: Signer | None = None
        self._attested_at = {client.name: 0.0 for client in self._clients}
        self._failing = False
        self._alerted: set[str] = set()

    def run(self, advance: Callable[[int], None]) -> Anchored:
        settings = self._settings
        self._key = self._key or open_sealer_key(settings)
        trust = load_trust(settings, self._key)
        anchorer = Anchorer(
            store=self._store,
            key=self._key,
            trust=trust,
            retain_days=self._retain_days,
            now=lambda: datetime.now(UTC),
            origin=settings.anchor.origin,
        )
        extended = anchorer.extend(advance)
        if extended.head is None:
            return self._result(extended, [])
        return self._result(extended, self._attest(AnchorLog(self._store, trust.keyring), extended.head))

    def _attest(self, anchors: AnchorLog, head: SignedAnchor) -> list[Outcome]:
        now = datetime.now(UTC).replace(microsecond=0)
        until = max(head.retain_until, now + timedelta(days=self._retain_days, seconds=1))
        outcomes = attest(anchors, head, self._clients, until)
        # A witness that is ahead may have heard from a rival anchorer. That one's anchor covers this one.
        is_behind = any(isinstance(outcome.error, OtherSizeError) for outcome in outcomes)
        if is_behind and (newer := anchors.head()) and newer.sequence > head.sequence:
            return self._attest(anchors, newer)
        return outcomes

    def _result(self, extended: Extended, outcomes: list[Outcome]) -> Anchored:
        head, policy = extended.head, self._policy
        self._attested_at |= {one.client.name: one.at.timestamp() for one in outcomes if one.at}
        rows = [
            NotaryRow(one.client.name, format_time(one.at) if one.at else None, _problem(one))
            for one in outcomes
        ]
        stamps = [one.at for one in outcomes if isinstance(one.client, AuthorityClient)]
        cosigned = {
            one.client.witness: one.at for one in outcomes if isinstance(one.client, WitnessClient) and one.at
        }
        lacks_quorum = head and policy and policy.quorum and not policy.quorum_at(cosigned)
        if head and extended.new_leaves:
            log.info("The anchor log grew by %d, to a size of %d.", extended.new_leaves, head.end.size)
        return Anchored(
            origin=head.anchor.origin if head else None,
            size=head.end.size if head else 0,
            new_leaves=extended.new_leaves,
            notaries=rows,
            problems=[*(row.problem for row in rows if row.problem), *map(str, extended.paused)],
            sufficient=not (extended.paused or lacks_quorum or (stamps and not any(stamps))),
        )

    def samples(self) -> Iterator[Sample]:
        yield Metric.ANCHORING_FAILING.at(self._failing)
        for name, moment in self._attested_at.copy().items():
            yield Metric.ATTESTED_TIMESTAMP_SECONDS.at(moment, notary=name)

    def alert(self, problems: Sequence[str]) -> None:
        """A problem that lasts is alerted once a day, under one id for all anchorers."""
        if self._failing and not problems:
            log.info("Anchoring has caught up.")
        self._failing, today = bool(problems), datetime.now(UTC).date()
        current = {f"{today} {problem}": problem for problem in problems}
        self._alerted &= set(current)
        for identity, problem in current.items():
            if identity not in self._alerted:
                log.warning("%s", problem)
                try:
                    self._publish(identity, f"{problem} Sealing goes on, and anchoring will catch up.")
                    self._alerted.add(identity)
                except (UnavailableError, ConfigError) as error:
                    log.warning("The alert about that could not be published. %s", error)
                    return

    def _publish(self, identity: str, message: str) -> None:
        kafka = self._settings.kafka
        if not kafka.bootstrap_servers:
            return
        notice = pipeline_notice(
            kind="anchoring_failed",
            identity=identity,
            message=message,
            time_ms=now_ms(),
            details={},
        )
        client = KafkaClient(kafka)
        with client.wrap_errors(f"writing to {client.topics.alerts(PIPELINE)}"):
            client.notify(notice)


def _problem(outcome: Outcome) -> str | None:
    if outcome.error is None:
        return None
    who = "witness" if isinstance(outcome.client, WitnessClient) else "time-stamp authority"
    return f"The {who} {outcome.client.name} {outcome.error}."
