"""Forwards the alerts, or the events, as a member of the destination's consumer group for them."""

import logging
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import closing
from typing import Literal

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from sealtrail.base.partition import Partition
from sealtrail.detect.state import ABORT_SECONDS
from sealtrail.errors import UnavailableError
from sealtrail.events.schema import Schema
from sealtrail.forward.destination import Destination
from sealtrail.forward.outgoing import Outgoing, Place, alert_item, event_item
from sealtrail.forward.sender import RetryingSender
from sealtrail.kafka.admin import MissingTopicError
from sealtrail.kafka.client import POLL_SECONDS, KafkaClient, place_after
from sealtrail.kafka.member import Member
from sealtrail.kafka.registry import NoAnswerError, Registry
from sealtrail.kafka_client.error_log import error_log_of
from sealtrail.ocsf.alert import pipeline_finding
from sealtrail.settings.sections import KafkaSettings

READ_RECORDS = 500
RETRY_SECONDS = 1
TOPIC_CHECK_SECONDS = 5
UNREAD_SECONDS = 60  # a reader that is not polled piles up its statistics
_MEMBER = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}

log = logging.getLogger(__name__)


class _Interrupted(Exception):
    """The partitions have moved, the reader is closed, or it is time to stop."""


class Forwarder:
    """Alerts and events each have their own, so that an alert never waits behind events."""

    def __init__(
        self,
        kafka: KafkaSettings,
        destination: Destination,
        content: Literal["alerts", "events"],
        stop: threading.Event,
        *,
        once: bool = False,
        skipped_ids: Collection[str] = (),
        registry: Registry | None = None,
    ) -> None:
        self._cluster = KafkaClient(kafka)
        self._registry = registry
        self.content = content
        patience = 2 * destination.settings.timeout_seconds if once else None
        self.courier = RetryingSender(
            destination, self._cluster.notify, self._pause, patience_seconds=patience, skipped_ids=skipped_ids
        )
        self._name = destination.name
        self._stop = stop
        self._once = once
        topics = self._cluster.topics
        self.topics = list(topics.all_alerts) if content == "alerts" else [topics.events]
        self.job = f"forward.{destination.name}.{content}"
        self._group = topics.group(self.job)
        self._dealt: list[Partition] | None = None
        self._moved = False
        self._reader: Consumer | None = None
        self._read_at = 0.0
        self._trouble = ""
        self._topic_ids: dict[str, str] = {}
        self._ends: dict[Partition, int] = {}
        self._committed: dict[Partition, int] = {}
        self._progress_at = self.turned_at = time.monotonic()

    @property
    def problem(self) -> str:
        """What keeps it from forwarding; empty if nothing does."""
        joining = "It is joining its consumer group." if self._dealt is None else ""
        return self._trouble or self.courier.problem or joining

    def run(self) -> None:
        """Forward until stopped or, with `once`, until the group has forwarded all that is there now."""
        cluster = self._cluster
        with cluster.doing(f"forwarding the {self.content}"):
            self._ends = cluster.ends(cluster.partitions(*self.topics))
            member = Member(
                cluster.kafka, self._group, self.topics, _MEMBER, self._on_assign, self._on_revoke
            )
            with closing(member) as self._member:
                while not self._stop.is_set():
                    self.turned_at = time.monotonic()
                    try:
                        self._forward_share()
                        return
                    except _Interrupted:
                        continue
                    except (KafkaException, MissingTopicError) as failure:
                        self._check_patience()
                        cluster.renew()
                        cause = failure.args[0]
                        cause = cause.str() if isinstance(cause, KafkaError) else cause
                        trouble = f"Trouble with Kafka ({error_log_of(cluster.kafka).described(cause)})."
                        if trouble != self._trouble:
                            log.warning("%s Trying again.", trouble)
                        self._trouble = trouble
                        self._stop.wait(RETRY_SECONDS)

    def _forward_share(self) -> None:
        """Return only when a single run is done."""
        self._moved = False
        self.courier.problem = ""  # the record that was stuck may now be another member's
        self._pause(0)  # only a poll tells a member that an outage has ended its session
        while self._dealt is None:
            self._pause(POLL_SECONDS)
            self._check_patience()
        starts = self._resume(self._dealt)
        if self._trouble:
            log.info("Forwarding the %s again.", self.content)
            self._trouble = ""
        self._reader = self._cluster.reader(
            starts, group=self._group, committed_only=self.content == "alerts"
        )
        self._read_at = checked_at = time.monotonic()
        try:
            while not (self._once and self._is_done(starts)):
                self._pause(0)
                if self._reader is None:
                    raise _Interrupted
                self._forward_batch(self._reader)
                self._check_patience()
                if time.monotonic() - checked_at > TOPIC_CHECK_SECONDS:
                    if self._topic_ids != self._fetch_topic_ids():  # its offsets mean nothing in a new one
                        raise _Interrupted
                    checked_at = time.monotonic()
        finally:
            self._close_reader()

    def _close_reader(self) -> None:
        if self._reader is not None:
            self._reader.close()
            self._reader = None

    def _forward_batch(self, reader: Consumer) -> None:
        items: list[Outgoing] = []
        reached: dict[Partition, int] = {}
        messages, self._read_at = reader.consume(READ_RECORDS, POLL_SECONDS), time.monotonic()
        for message in messages:
            partition, position = place_after(message)
            reached[partition] = position
            if message.error():
                continue
            place = Place(partition, position - 1, message.timestamp()[1])
            value = message.value() or b""
            if self.content == "events":
                items.append(event_item(value, place, self._schemas(value, place, self._read_at)))
            elif item := alert_item(value, place):
                items.append(item)
            else:
                log.warning("Passing over %s, which is not a finding.", place)
        for settled in self.courier.deliver(items):
            self._commit({item.place.partition: item.place.offset + 1 for item in settled})
        self._commit(reached)

    def _schemas(self, value: bytes, place: Place, read_at: float) -> Mapping[bytes, Schema] | None:
        def pause(error: NoAnswerError) -> None:
            if self._once and time.monotonic() - read_at > self._cluster.timeout:
                raise UnavailableError(f"{error} Check it, and run this again.")
            self._pause(POLL_SECONDS)

        if self._registry is None:
            return None
        try:
            return self._registry.schemas_for(value, place.time_ms, read_at, pause)
        except NoAnswerError:  # it is sent as undecodable, with its place
            return None

    def _resume(self, partitions: list[Partition]) -> dict[Partition, int]:
        self._topic_ids = self._fetch_topic_ids()
        positions, ends = self._cluster.starts(partitions), self._cluster.ends(partitions)
        for partition, at in self._group_positions(partitions).items():
            if at.offset < 0:
                continue
            # An operator's tool commits without the topic's id.
            if at.metadata and at.metadata != self._topic_ids[partition.topic]:
                self._report_loss(partition, at.offset, "the topic was made anew")
            elif at.offset < positions[partition]:
                lost = f"offsets {at.offset} to {positions[partition] - 1} were deleted first"
                self._report_loss(partition, at.offset, lost)
            elif at.offset > ends[partition]:
                self._report_loss(partition, at.offset, "the log was cut back")
            else:
                positions[partition] = at.offset
        self._committed = {}
        self._commit(positions)  # so that records which expire before the first delivery are noticed too
        return positions

    def _is_done(self, own: Collection[Partition]) -> bool:
        if any(self._committed[partition] < self._ends.get(partition, 0) for partition in own):
            return False
        others = self._group_positions([partition for partition in self._ends if partition not in own])
        self._note_progress({partition: at.offset for partition, at in others.items()})
        return all(max(at.offset, 0) >= self._ends[partition] for partition, at in others.items())

    def _group_positions(self, partitions: list[Partition]) -> dict[Partition, TopicPartition]:
        wanted = [TopicPartition(*partition) for partition in partitions]
        found = self._member.consumer.committed(wanted, self._cluster.timeout) if wanted else []
        return {Partition(at.topic, at.partition): at for at in found}

    def _commit(self, positions: Mapping[Partition, int]) -> None:
        offsets = [
            TopicPartition(*partition, offset, self._topic_ids[partition.topic])
            for partition, offset in positions.items()
            if offset != self._committed.get(partition)
        ]
        if offsets:
            self._member.consumer.commit(offsets=offsets, asynchronous=False)
            self._note_progress(positions)

    def _note_progress(self, positions: Mapping[Partition, int]) -> None:
        if not positions.items() <= self._committed.items():
            self._committed.update(positions)
            self._progress_at = time.monotonic()

    def _check_patience(self) -> None:
        seconds = 2 * self._cluster.timeout + ABORT_SECONDS
        if self._once and time.monotonic() - self._progress_at > seconds:
            cause = f"its consumer group made no progress in {seconds:g} s"
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, cause))

    def _pause(self, seconds: float) -> None:
        """Wait, and stay in the group."""
        deadline = time.monotonic() + seconds
        while True:
            self.turned_at = time.monotonic()
            if self.turned_at - self._read_at > UNREAD_SECONDS:
                self._close_reader()
            if error := self._member.poll(min(max(deadline - time.monotonic(), 0), 0.2)):
                raise KafkaException(error)
            if self._moved or self._stop.is_set():
                raise _Interrupted
            if time.monotonic() >= deadline:
                return

    def _on_assign(self, partitions: list[Partition]) -> None:
        self._dealt, self._moved = partitions, True

    def _on_revoke(self) -> None:
        self._dealt, self._moved = None, True

    def _fetch_topic_ids(self) -> dict[str, str]:
        return {topic: self._cluster.topic_id(topic) for topic in self.topics}

    def _report_loss(self, partition: Partition, offset: int, cause: str) -> None:
        message = (
            f"The destination {self._name} may have missed records of {partition.topic}, partition "
            f"{partition.number}: {cause}. Forwarding goes on from the earliest record."
        )
        log.warning("%s", message)
        notice = pipeline_finding(
            kind="unforwarded_records",
            identity=f"{self._name}/{self._topic_ids[partition.topic]}/{partition.number}/{offset}",
            message=message,
            time_ms=time.time_ns() // 1_000_000,
            details={"destination": self._name, "topic": partition.topic, "partition": partition.number},
        )
        self._cluster.notify(notice)
