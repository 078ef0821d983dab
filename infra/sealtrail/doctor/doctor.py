"""Runs every check in turn. A server that cannot be reached is one failure, and the rest goes on."""

import time
from collections.abc import Iterator, Mapping

from sealtrail.archive.s3 import S3Store
from sealtrail.base.partition import Partition
from sealtrail.base.text import counted
from sealtrail.chain.keys import Keyring
from sealtrail.doctor import bucket, content, keys, lag, lifecycle
from sealtrail.doctor.kernel import check_kernel
from sealtrail.doctor.result import CheckResult, failed, from_error, or_ok, warning
from sealtrail.doctor.sandbox import check_sandbox
from sealtrail.doctor.screen import check_screens
from sealtrail.doctor.topics import TopicChecks, feature_problems
from sealtrail.errors import SealtrailError, UnavailableError
from sealtrail.kafka import LagReader
from sealtrail.kafka.admin import NO_TOPIC_ID, Presence, TopicConfig
from sealtrail.kafka.registry_client import RegistryClient, RequestError
from sealtrail.monitoring import progress
from sealtrail.monitoring.watches import SEALER
from sealtrail.policy.load import load_policy
from sealtrail.policy.model import Policy
from sealtrail.privacy.ner.finder import NameFinder
from sealtrail.provision.bucket import content_settings, table_settings
from sealtrail.provision.topics import plan_topics
from sealtrail.settings.key_files import read_keyring
from sealtrail.settings.load import misspelt_variables
from sealtrail.settings.sections import Settings, required

ADVISED_RETAIN_DAYS = 365
SKEW_WARNING_SECONDS = 2
SKEW_FAILURE_SECONDS = 30


def check_topics(
    settings: Settings, kafka: LagReader, configs: Mapping[str, TopicConfig]
) -> Iterator[CheckResult]:
    with kafka.wrap_errors("describing the topics"):
        replicas = {topic: kafka.replicas(topic) for topic in configs}
        fixed = kafka.fixed_settings(configs)
        has_ids = all(kafka.topic_id(topic) != NO_TOPIC_ID for topic in list(configs)[:1])
    yield from TopicChecks(settings, configs, replicas, fixed).results()
    if not has_ids:
        yield warning(
            "topic_ids",
            "The brokers give topics no ids, so a topic that is deleted and made again can go unnoticed.",
            "Upgrade them before you start sealing, if you can. Later, their new ids start a new generation.",
        )


def check_name_model(model: str) -> CheckResult:
    """Loads it as an agent would, which downloads a model that is not on this host yet."""
    try:
        NameFinder(model).load()
    except SealtrailError as error:
        return from_error("names_model", error)
    return CheckResult("names_model", "ok", f"The name model {model} loads.")


class Doctor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._archive: tuple[S3Store, Keyring] | None = None  # set once the store has passed its checks
        self._policy: Policy | None = None  # set once it has loaded

    def results(self) -> Iterator[CheckResult]:
        settings = self._settings
        yield from or_ok("settings", self._settings_problems(), "Retention is set, and the policy is valid.")
        yield check_kernel()
        if days := settings.archive.retain_days:
            yield _retention(days)
        yield from or_ok("keys", keys.sealing_key_problems(settings), "The signing key is listed as valid.")
        yield from or_ok("privacy_key", keys.privacy_key_problems(settings), "The privacy key is sound.")
        if self._policy and (sandbox := check_sandbox(self._policy, settings.guard.enabled)):
            yield sandbox
        yield from check_screens(self._policy, settings.guard.enabled) if self._policy else ()
        if settings.privacy.find_names:
            yield check_name_model(settings.privacy.names_model)
        for server, checks in (
            ("store", self._store()),
            ("content_bucket", self._content_bucket()),
            ("table_bucket", self._table_bucket()),
            ("kafka", self._kafka()),
            ("registry", self._registry()),
        ):
            try:
                yield from checks
            except SealtrailError as error:
                yield from_error(server, error)

    def _settings_problems(self) -> Iterator[CheckResult]:
        for name, meant in misspelt_variables().items():
            yield warning("settings", f"{name} names no setting.", f"If you meant {meant}, rename it.")
        if self._settings.archive.retain_days is None:
            fix = "Set retain_days under [archive]: 1096 is three years. No lock can ever be shortened."
            yield failed("settings", "archive.retain_days is not set, so no sealer starts.", fix)
        if path := self._settings.policy.file:
            self._policy = load_policy(path)
        elif not self._settings.policy.follow:
            yield warning(
                "settings", "policy.file is not set.", "Name the policy, or pass `detect` --policy."
            )

    def _store(self) -> Iterator[CheckResult]:
        store = S3Store(self._settings.archive)
        lock = bucket.read_lock(store)
        yield CheckResult("store", "ok", f"{store.client.meta.endpoint_url} answers.")
        if lock.clock_ahead_seconds is not None:
            yield _clock("The store's", lock.clock_ahead_seconds)
        found = list(or_ok("lock", bucket.lock_problems(store, lock), f"{store.bucket} has Object Lock."))
        yield from found
        if any(result.status == "failed" for result in found):
            return
        yield from bucket.probe(store, lock)
        if rules := lifecycle.shown_rules(store):
            moves = lifecycle.cold_problems(store.root, rules)
            yield from or_ok("cold_storage", moves, "No rule moves anything but segments to cold storage.")
        try:
            keyring = read_keyring(
                required(self._settings.archive.public_key_file, "archive.public_key_file")
            )
        except SealtrailError:
            return  # the check "keys" has reported it
        problems = list(keys.archive_key_problems(store, keyring, self._settings))
        yield from or_ok("archive_keys", problems, "No manifest under an unknown key holds up sealing.")
        self._archive = store, keyring

    def _content_bucket(self) -> Iterator[CheckResult]:
        archive = self._settings.archive
        if archive.content_bucket or self._settings.privacy.erasable:
            store = S3Store(content_settings(archive))
            problems = content.bucket_problems(store, bucket.read_lock(store), archive.content_days)
            yield from or_ok(
                "content_bucket", problems, f"{store.bucket} locks content, and then expires it."
            )

    def _table_bucket(self) -> Iterator[CheckResult]:
        if self._settings.archive.table_bucket:
            store = S3Store(table_settings(self._settings.archive))
            problems = bucket.table_problems(store, bucket.read_lock(store))
            yield from or_ok("table_bucket", problems, f"{store.bucket} exists, and has no Object Lock.")

    def _kafka(self) -> Iterator[CheckResult]:
        kafka = LagReader(self._settings.kafka)
        planned = [plan.name for plan in plan_topics(kafka.topics, partitions=1)]
        with kafka.wrap_errors("reading the topics' settings"):
            optional = kafka.presence(kafka.topics.optional)
            wanted = [topic for topic in planned if optional.get(topic, "present") == "present"]
            configs = kafka.configs(wanted)
        yield CheckResult("kafka", "ok", f"{self._settings.kafka.bootstrap_servers} answers.")
        if missing := [topic for topic in wanted if topic not in configs]:
            fix = "Run `sealtrail init`, or correct kafka.topic_prefix."
            yield failed("topics", f"These topics are missing: {', '.join(missing)}.", fix)
        else:
            yield CheckResult("topics", "ok", f"All {len(wanted)} topics exist.")
        if configs:
            yield from check_topics(self._settings, kafka, configs)
        if missing:
            return
        yield from self._optional_topics(kafka, optional)
        if configs[kafka.topics.detector_state]["message.timestamp.type"] == "LogAppendTime":
            yield _broker_clock(kafka)
        with kafka.wrap_errors("measuring the consumers' lag"):
            groups = kafka.groups()
            heads = self._archive and progress.read_heads(*self._archive, progress.sealed_partitions(kafka))
            partitions = progress.partition_statuses(kafka, heads)
            consumers = progress.group_statuses(kafka, groups)
        problems = lag.sealer_problems(partitions, groups.get(SEALER, False), self._settings.sealer)
        yield from or_ok("sealer", problems, "A sealer is running, and keeps up.")
        yield from or_ok("groups", lag.group_problems(consumers), "The other consumers keep up.")

    def _optional_topics(self, kafka: LagReader, found: Mapping[str, Presence]) -> Iterator[CheckResult]:
        topics, sealed_before = kafka.topics, []
        if self._archive:
            lacking = [Partition(topic, 0) for topic, presence in found.items() if presence != "present"]
            heads = progress.read_heads(*self._archive, lacking)
            sealed_before = [partition.topic for partition, head in heads.items() if head]
        problems = feature_problems(topics, found, sealed_before)
        yield from or_ok("features", problems, "The topics for Sigma rules and for orders exist.")
        erasable = found[topics.erasable_events]
        mode = "Content is erasable." if erasable == "present" else "Content is locked with the chain."
        yield from or_ok("content", content.mode_problems(self._settings, erasable), mode)

    def _registry(self) -> Iterator[CheckResult]:
        if not self._settings.registry.url:
            return
        client = RegistryClient(self._settings.registry)
        try:
            client.schema(1)  # any answer will do, even "no such schema"
        except RequestError as error:
            problem = f"The Schema Registry at {client.origin} cannot be read ({error})."
            yield failed("registry", problem, "Check that it is up, and the settings under [registry].")
        else:
            yield CheckResult("registry", "ok", f"{client.origin} answers.")


def _retention(days: int) -> CheckResult:
    locked = f"Objects are locked for {counted(days, 'day')}"
    if days >= ADVISED_RETAIN_DAYS:
        return CheckResult("retain_days", "ok", f"{locked}.")
    return warning(
        "retain_days",
        f"{locked}, which is under a year. A yearly audit could find its evidence deleted.",
        "Unless this is a trial, raise archive.retain_days: 1096 is three years. It applies to what is "
        "sealed from then on.",
    )


def _broker_clock(kafka: LagReader) -> CheckResult:
    """Kafka tells its time only by stamping a record, so this writes one, as detectors do."""
    try:
        with kafka.wrap_errors("asking for the time"):
            kafka.broker_time_ms()  # connects, so that the next answer is quick
            asked_at, theirs = time.time(), kafka.broker_time_ms() / 1000
    except UnavailableError as error:
        fix = f"Use a login that may write to {kafka.topics.detector_state}."
        return warning("clocks", f"Kafka's clock was not checked. {error.problem}", fix)
    return _clock("Kafka's", bucket.seconds_ahead(theirs, asked_at, time.time()))


def _clock(whose: str, ahead_seconds: float) -> CheckResult:
    if abs(ahead_seconds) <= SKEW_WARNING_SECONDS:
        return CheckResult("clocks", "ok", f"{whose} clock agrees with this host's.")
    result = failed if abs(ahead_seconds) > SKEW_FAILURE_SECONDS else warning
    way = "ahead of" if ahead_seconds > 0 else "behind"
    problem = f"{whose} clock is {progress.duration(abs(ahead_seconds))} {way} this host's."
    return result("clocks", problem, "Synchronise both with NTP.")
