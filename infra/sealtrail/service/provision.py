"""Creates what a deployment lacks, and checks one that exists."""

from collections.abc import Iterator

from msgspec import Struct

from sealtrail.archive.s3 import S3Store
from sealtrail.doctor import CheckResult as CheckResult
from sealtrail.doctor import Doctor
from sealtrail.doctor.bucket import lock_problems, read_lock
from sealtrail.doctor.doctor import check_topics
from sealtrail.doctor.result import failed
from sealtrail.doctor.topics import SAFE_REPLICAS
from sealtrail.errors import ConfigError, ConflictError, InvalidInputError, SealtrailError
from sealtrail.kafka import LagReader
from sealtrail.provision.bucket import create_bucket
from sealtrail.provision.topics import TopicPlan, create_topics, plan_topics
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment

DEFAULT_PARTITIONS = 12


class Plan(Struct, frozen=True):
    """What `apply` would create. Object Lock and partitions cannot be taken back, so show it first."""

    problems: list[CheckResult]  # with the topics and the bucket that exist
    bucket: str
    endpoint_url: str
    creates_bucket: bool
    topics: list[TopicPlan]  # the missing ones
    partitions: int  # of the events topic
    replicas: int
    brokers: int
    retain_days: int

    def check(self) -> None:
        """Raises if the plan cannot be applied."""
        if any(result.status == "failed" for result in self.problems):
            raise ConflictError(
                "What exists has wrong settings, so nothing was created.", fix="Mend it, and try again."
            )
        if self.topics and self.replicas > self.brokers:
            raise InvalidInputError(
                f"--replicas is {self.replicas}, but the brokers that are up number {self.brokers}."
            )


def diagnose(deployment: Deployment) -> Iterator[CheckResult]:
    """Yields each result as it is found, since a server that is away takes a timeout to fail."""
    return Doctor(deployment.settings).results()


def plan(
    deployment: Deployment,
    retain_days: int | None = None,
    partitions: int | None = None,
    replicas: int | None = None,
) -> Plan:
    settings = deployment.settings
    retain_days = _retention(retain_days, settings.archive.retain_days)
    kafka, store = LagReader(settings.kafka), S3Store(settings.archive)
    topics = plan_topics(kafka.topics, partitions or DEFAULT_PARTITIONS)
    with kafka.wrap_errors("looking for the topics"):
        brokers, configs = kafka.broker_count(), kafka.configs([topic.name for topic in topics])
        results = [*check_topics(settings, kafka, configs)]
        if kafka.topics.events in configs:
            results += _shape_problems(kafka, partitions, replicas)
    lock = read_lock(store)
    if lock.configuration is None:
        raise ConfigError(
            f"The store would not show the bucket {store.bucket}.",
            fix="Use an administrator's credentials, check this host's clock, or name another bucket if "
            "this one is somebody else's.",
        )
    if lock.bucket_exists:
        results += lock_problems(store, lock)
    return Plan(
        problems=[result for result in results if result.status != "ok"],
        bucket=store.bucket,
        endpoint_url=store.client.meta.endpoint_url,
        creates_bucket=not lock.bucket_exists,
        topics=[topic for topic in topics if topic.name not in configs],
        partitions=partitions or DEFAULT_PARTITIONS,
        replicas=replicas or min(brokers, SAFE_REPLICAS),
        brokers=brokers,
        retain_days=retain_days,
    )


def apply(deployment: Deployment, actor: Actor, plan: Plan) -> None:
    """Unlike other acts, this one is recorded afterwards: the control topic may be among those it creates."""
    plan.check()
    if plan.creates_bucket:
        create_bucket(deployment.settings.archive)
    if plan.topics:
        create_topics(deployment.settings.kafka, partitions=plan.partitions, replicas=plan.replicas)
    details = {"topics": [topic.name for topic in plan.topics], "retain_days": plan.retain_days}
    try:
        record_act(deployment, actor, "provisioned", "", details)
    except SealtrailError as error:  # a login that may create topics need not be one that may write
        deployment.warn(f"This was not recorded on the control topic. {error}")


def _retention(asked: int | None, in_settings: int | None) -> int:
    if asked and in_settings and asked != in_settings:
        raise InvalidInputError(
            f"--retain-days is {asked}, but sealers will use archive.retain_days, which is {in_settings}.",
            fix="Make them agree.",
        )
    if (days := asked or in_settings) is None:
        raise InvalidInputError(
            "Say how long sealed objects stay locked, with --retain-days or archive.retain_days. A lock "
            "cannot be shortened, so there is no default. Three years is 1096; for a trial, use 1."
        )
    return days


def _shape_problems(kafka: LagReader, partitions: int | None, replicas: int | None) -> Iterator[CheckResult]:
    topic = kafka.topics.events
    copies = [count for count, _ in kafka.replicas(topic)]
    for name, asked, found, tool in (
        ("partitions", partitions, len(copies), "add some with kafka-topics.sh --alter: none can be removed"),
        ("replicas", replicas, min(copies), "change them with kafka-reassign-partitions.sh"),
    ):
        if asked not in (None, found):
            yield failed(
                "topics", f"{topic} has {found} {name}, not {asked}.", f"Leave out --{name}, or {tool}."
            )
