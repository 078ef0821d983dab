"""Asks Kafka about topics: their ids, settings and partitions, and where those start and end."""

import base64
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import groupby
from typing import Any, Literal

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from msgspec.structs import replace

from sealtrail.base.partition import Partition
from sealtrail.errors import ConfigError
from sealtrail.kafka_client import ReplaceableClient, client_config, kafka_unavailable
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import Topics

_EARLIEST, _LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]

_WRONG_EPOCH = (KafkaError.FENCED_LEADER_EPOCH, KafkaError.UNKNOWN_LEADER_EPOCH)
_EPOCH_ATTEMPTS = 3
RENEW_SECONDS = 5  # the least time between two new clients

NO_TOPIC_ID = "A" * 22  # all zeros, from a broker that has no topic ids
UNKNOWN = "unknown"
_UNREPORTED = {"cleanup.policy": UNKNOWN, "message.timestamp.type": UNKNOWN}  # manifests must state these

TopicConfig = Mapping[str, str]
# "hidden": no ACL lets this login describe the topic, and so Kafka does not say whether it exists.
Presence = Literal["present", "absent", "hidden"]
_NOT_PRESENT: dict[int, Presence] = {
    KafkaError.UNKNOWN_TOPIC_OR_PART: "absent",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "hidden",
}


class MissingTopicError(ConfigError):
    """At the start, a wrong setting. Later, it may be a broker that is still loading its metadata."""


class Admin:
    """Its methods raise librdkafka's errors. Call them within `wrap_errors`, or in a `GroupRunner`."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self.kafka = kafka
        self.topics = Topics(kafka.topic_prefix)
        self.timeout = kafka.timeout_seconds
        with refusing_settings():
            self._admin = ReplaceableClient(
                AdminClient, client_config(kafka), watched=False, retry_seconds=RENEW_SECONDS
            )

    @property
    def client(self) -> AdminClient:
        return self._admin.current

    def renew(self) -> None:
        """Replace the client after a failure, which can leave it with no broker or with an old leader.

        Call it only when no request is waiting for its answer.
        """
        self._admin.failed = True
        self._admin.replace_if_dead()

    @contextmanager
    def wrap_errors(self, action: str) -> Iterator[None]:
        """Turn librdkafka's errors into an UnavailableError: "Kafka ... failed while `action`"."""
        self._admin.replace_if_dead()
        try:
            yield
        except KafkaException as error:
            self._admin.failed = True
            raise kafka_unavailable(self.kafka, action, error.args[0].str(), self.client) from None

    def describe(self, topic: str) -> Any:
        answers = self.client.describe_topics(TopicCollection([topic]), request_timeout=self.timeout)
        try:
            return answers[topic].result()
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise MissingTopicError(
                    f"Kafka at {self.kafka.bootstrap_servers} has no topic {topic}.",
                    fix="Check kafka.topic_prefix, or run `sealtrail init`.",
                ) from None
            raise

    def presence(self, topics: Collection[str]) -> dict[str, Presence]:
        if not topics:
            return {}
        self.client.poll(0)
        answers = self.client.describe_topics(TopicCollection(list(topics)), request_timeout=self.timeout)
        found: dict[str, Presence] = dict.fromkeys(topics, "present")
        for topic, answer in answers.items():
            try:
                answer.result()
            except KafkaException as error:
                if error.args[0].code() not in _NOT_PRESENT:
                    raise
                found[topic] = _NOT_PRESENT[error.args[0].code()]
        return found

    def in_use(self, topics: Iterable[str]) -> list[str]:
        """These topics, without the optional ones that the deployment lacks or this login cannot see."""
        wanted = list(topics)
        found = self.presence([topic for topic in wanted if topic in self.topics.optional])
        return [topic for topic in wanted if found.get(topic, "present") == "present"]

    def partitions(self, *topics: str) -> list[Partition]:
        return [Partition(topic, n) for topic in topics for n in range(len(self.describe(topic).partitions))]

    def topic_id(self, topic: str) -> str:
        return id_of(self.describe(topic))

    def configs(self, topics: Collection[str]) -> dict[str, TopicConfig]:
        """A topic that does not exist is left out. A managed service may not report every setting."""
        return {
            topic: _UNREPORTED | {name: one.value for name, one in entries.items() if one.value is not None}
            for topic, entries in self._config_entries(topics).items()
        }

    def fixed_settings(self, topics: Collection[str]) -> dict[str, set[str]]:
        """For each topic, the settings that the service lets nobody change."""
        return {
            topic: {name for name, entry in entries.items() if entry.is_read_only}
            for topic, entries in self._config_entries(topics).items()
        }

    def _config_entries(self, topics: Collection[str]) -> dict[str, dict[str, Any]]:
        if not topics:
            return {}
        self.client.poll(0)  # empties the client's log queue
        asked = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
        found: dict[str, dict[str, Any]] = {}
        for resource, answer in self.client.describe_configs(asked, request_timeout=self.timeout).items():
            try:
                found[resource.name] = answer.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
        return found

    def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return {p: answer.result().offset for p, answer in self._ask_offsets(partitions, _EARLIEST).items()}

    def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Past every record, also those of transactions that are still open."""
        return {p: answer.result().offset for p, answer in self._ask_offsets(partitions, _LATEST).items()}

    def ends_with_leader(
        self, partitions: Iterable[Partition], committed_only: Callable[[Partition], bool]
    ) -> dict[Partition, int]:
        """Leaves out a partition that gives no answer, and raises only if none answers.

        Where `committed_only` holds, the end is before the first transaction that is still open.
        """
        answers: dict[Partition, Future[Any]] = {}
        for committed, alike in groupby(sorted(partitions, key=committed_only), committed_only):
            answers |= self._ask_offsets(alike, _LATEST, committed_only=committed)
        ends = {p: answer.result().offset for p, answer in answers.items() if not answer.exception()}
        self._admin.failed |= len(ends) < len(answers)
        if answers and not ends:
            next(iter(answers.values())).result()
        return ends

    def confirm_end(self, partition: Partition, at_most: int, *, committed_only: bool = False) -> None:
        """Raise if the partition may end later than that. Call it before reporting records as gone.

        A broker that is cut off from the others still answers as leader, with a log that ends too early. So
        the question is put again through each replica, of which one knows the new leader.
        """
        for replica in self.describe(partition.topic).partitions[partition.number].replicas:
            if not replica.host:  # the cluster has given it up
                continue
            host = f"[{replica.host}]" if ":" in replica.host else replica.host
            through_it = Admin(replace(self.kafka, bootstrap_servers=f"{host}:{replica.port}"))
            if through_it.ends_with_leader([partition], lambda _: committed_only)[partition] > at_most:
                raise timed_out(f"the brokers disagree about where {partition} ends")

    def _ask_offsets(
        self, partitions: Iterable[Partition], which: OffsetSpec, *, committed_only: bool = False
    ) -> dict[Partition, Future[Any]]:
        """Each partition answers or fails alone."""
        level = IsolationLevel.READ_COMMITTED if committed_only else IsolationLevel.READ_UNCOMMITTED
        found: dict[Partition, Future[Any]] = {}
        for _ in range(_EPOCH_ATTEMPTS):
            if not (wanted := {TopicPartition(*partition): which for partition in partitions}):
                break
            answers = self.client.list_offsets(wanted, isolation_level=level, request_timeout=self.timeout)
            found |= {Partition(at.topic, at.partition): _checked(answer) for at, answer in answers.items()}
            partitions = [partition for partition, answer in found.items() if _has_wrong_epoch(answer)]
        return found


def _checked(answer: Future[Any]) -> Future[Any]:
    """If a partition's leader does not answer, librdkafka reports success, with a negative offset."""
    if answer.exception() or answer.result().offset >= 0:
        return answer
    (failed := Future[Any]()).set_exception(timed_out("a partition's leader did not answer"))
    return failed


def _has_wrong_epoch(answer: Future[Any]) -> bool:
    """A healthy broker now and then answers so, and librdkafka's admin client does not ask again."""
    error = answer.exception()
    return isinstance(error, KafkaException) and error.args[0].code() in _WRONG_EPOCH


def id_of(description: Any) -> str:
    """A topic's id, as Kafka's own tools print it."""
    if (uuid := description.topic_id) is None:
        return NO_TOPIC_ID
    halves = (uuid.get_most_significant_bits(), uuid.get_least_significant_bits())
    raw = b"".join(half.to_bytes(8, signed=True) for half in halves)
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def timed_out(cause: str | None = None) -> KafkaException:
    error = KafkaError(KafkaError._TIMED_OUT, cause) if cause else KafkaError(KafkaError._TIMED_OUT)
    return KafkaException(error)


@contextmanager
def refusing_settings() -> Iterator[None]:
    """Make a process's first clients within this. If librdkafka refuses then, a setting is wrong."""
    try:
        yield
    except KafkaException as error:
        raise ConfigError(
            f"Kafka's client refuses [kafka.client]: {error.args[0].str()}.", fix="Correct it there."
        ) from None
