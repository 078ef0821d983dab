"""Forwards alerts, events or requests for approval, each in a consumer group of the destination."""

import logging
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Literal

from sealtrail.base.partition import Partition
from sealtrail.base.times import now_ms
from sealtrail.chain.links import Records
from sealtrail.errors import UnavailableError
from sealtrail.events.schema import Schema
from sealtrail.forward.destination import Destination
from sealtrail.forward.gate import Gate
from sealtrail.forward.outgoing import Outgoing, Place, alert_item, event_item
from sealtrail.forward.requests import request_item
from sealtrail.forward.sender import RetryingSender
from sealtrail.kafka import GroupRunner, KafkaClient, Reader, Registry, resume_position
from sealtrail.kafka.member import Committed
from sealtrail.kafka.reader import POLL_SECONDS
from sealtrail.kafka.registry import NoAnswerError
from sealtrail.kafka.runner import Interrupted
from sealtrail.ocsf import pipeline_notice
from sealtrail.settings.sections import KafkaSettings

BATCH_RECORDS = 500
TOPIC_CHECK_SECONDS = 5
IDLE_READER_SECONDS = 60  # a reader that is not polled piles up its statistics, so it is closed after this

Content = Literal["alerts", "events", "approvals"]

log = logging.getLogger(__name__)


class Forwarder:
    """Each content has its own forwarder, so that an alert never waits behind events."""

    _reader: Reader

    def __init__(
        self,
        kafka: KafkaSettings,
        destination: Destination,
        content: Content,
        stop: threading.Event,
        *,
        once: bool = False,
        skipped_ids: Collection[str] = (),
        registry: Registry | None = None,
        console_url: str | None = None,
        idle_reader_seconds: float = IDLE_READER_SECONDS,
    ) -> None:
        self._client = client = KafkaClient(kafka)
        self.content = content
        self._console_url = console_url
        self.topics = list(
            client.topics.alerts_and_sigma if content == "alerts" else client.topics.all_events
        )
        self.job = f"forward.{destination.name}.{content}"
        patience = 2 * destination.settings.timeout_seconds if once else None
        group = client.topics.group(self.job)
        self._gate = Gate(kafka, destination.settings, group) if content == "alerts" else None
        self.sender = RetryingSender(
            destination,
            client.notify,
            self._pause,
            patience_seconds=patience,
            skipped_ids=skipped_ids,
            admits=self._gate.admits if self._gate else lambda _: True,
        )
        self._runner = GroupRunner(
            client,
            group,
            self.topics,
            stop,
            self._resume,
            on_failure=self._log_failure,
        )
        self._name, self._once, self._registry = destination.name, once, registry
        self._idle_reader_seconds = idle_reader_seconds
        self._topic_ids: dict[str, str] = {}
        self._committed: dict[Partition, int] = {}
        self._read_at = self._topics_checked_at = 0.0

    @property
    def problem(self) -> str:
        """What keeps it from forwarding; empty if nothing does."""
        return self._runner.problem or self.sender.problem

    @property
    def last_beat(self) -> float:
        return self._runner.last_beat

    def run(self) -> None:
        """Forward until stopped or, with `once`, until the group has forwarded all that is there now."""
        with self._client.wrap_errors(f"forwarding the {self.content}"):
            ends = self._client.ends(self._client.partitions(*self._client.in_use(self.topics)))
            if self._gate:
                self._gate.refresh()  # so that a missing permission is named at the start
            with self._runner:
                self._runner.run(ends if self._once else None)

    def committed(self) -> Mapping[Partition, int]:
        return self._committed

    def step(self) -> None:
        """Deliver one batch. An offset is committed only once the destination has what lies before it."""
        if time.monotonic() - self._topics_checked_at > TOPIC_CHECK_SECONDS:
            if self._topic_ids != self._fetch_topic_ids():
                raise Interrupted  # a topic was made anew, and the reader's offsets mean nothing in it
            self._topics_checked_at = time.monotonic()
        if self._reader.closed:
            raise Interrupted
        batches, self._read_at = self._reader.read(), time.monotonic()
        items = [
            item for partition, batch in batches.items() for item in self._items(partition, batch.records)
        ]
        for partition, batch in batches.items():
            if lost := batch.unreadable:
                self._report_loss(partition, lost[0], f"offsets {lost[0]} to {lost[-1]} cannot be unpacked")
        if items and self._gate:
            self._gate.refresh()  # a silence that was placed before these alerts must count
        for settled in self.sender.deliver(items):
            self._commit({item.place.partition: item.place.offset + 1 for item in settled})
            self._runner.note_progress()
        self._commit({partition: batch.read_to for partition, batch in batches.items()})

    def _resume(self, partitions: list[Partition]) -> "Forwarder":
        """Start afresh on these partitions, from what the group has committed."""
        self.sender.problem = ""  # the record that was stuck may now be another member's
        self._topic_ids, self._topics_checked_at = self._fetch_topic_ids(), time.monotonic()
        positions, ends = self._client.starts(partitions), self._client.ends(partitions)
        for partition, saved in self._runner.member.committed(partitions).items():
            same_topic = saved.topic_id in (None, self._topic_ids[partition.topic])
            offset, gap = resume_position(
                saved.offset, positions[partition], ends[partition], same_topic=same_topic
            )
            if gap == "truncated":
                self._client.confirm_end(partition, saved.offset - 1)
            positions[partition] = offset
            if gap:
                causes = {
                    "recreated": "the topic was made anew",
                    "loss": f"offsets {saved.offset} to {offset - 1} were deleted first",
                    "truncated": "the log was cut back",
                }
                cause = f"{causes[gap]}. Forwarding goes on from the earliest record"
                self._report_loss(partition, saved.offset, cause)
        self._committed = {}
        self._commit(positions)  # so that records which expire before the first delivery are noticed too
        self._runner.note_success()
        self._reader = self._runner.open_reader(
            positions, committed_only=self.content == "alerts", batch_records=BATCH_RECORDS
        )
        return self

    def _items(self, partition: Partition, records: Records) -> Iterator[Outgoing]:
        is_split = partition.topic == self._client.topics.erasable_events
        for record in records:
            place, value = Place(partition, record.offset, record.time_ms), record.value or b""
            headers = record.headers if is_split else None
            if self.content == "events":
                yield event_item(value, place, self._schemas(value, place), headers)
            elif self.content == "approvals":
                if item := request_item(value, place, headers, self._console_url):
                    yield item
            elif item := alert_item(value, place):
                yield item
            else:
                log.warning("Passing over %s, which is not a finding.", place)

    def _schemas(self, value: bytes, place: Place) -> Mapping[bytes, Schema] | None:
        def wait_for_registry(error: NoAnswerError) -> None:
            if self._once and time.monotonic() - self._read_at > self._client.timeout:
                raise UnavailableError(str(error), fix="Check it, and run this again.")
            self._pause(POLL_SECONDS)

        if self._registry is None:
            return None
        try:
            return self._registry.schemas_for(value, place.time_ms, self._read_at, wait_for_registry)
        except NoAnswerError:  # the event is then sent as undecodable, with its place
            return None

    def _commit(self, positions: Mapping[Partition, int]) -> None:
        moved = {
            partition: Committed(offset, self._topic_ids[partition.topic])
            for partition, offset in positions.items()
            if offset != self._committed.get(partition)
        }
        if moved:
            self._runner.member.commit(moved)
            self._committed.update(positions)

    def _pause(self, seconds: float) -> None:
        if time.monotonic() + seconds - self._read_at > self._idle_reader_seconds:
            self._reader.close()
        self._runner.pause(seconds)

    def _fetch_topic_ids(self) -> dict[str, str]:
        return {topic: self._client.topic_id(topic) for topic in self._runner.topics}

    def _log_failure(self, cause: str) -> None:
        if cause:
            log.warning("%s Trying again.", self._runner.problem)
        else:
            log.info("Forwarding the %s again.", self.content)

    def _report_loss(self, partition: Partition, offset: int, cause: str) -> None:
        message = (
            f"The destination {self._name} may have missed records of {partition.topic}, partition "
            f"{partition.number}: {cause}."
        )
        log.warning("%s", message)
        notice = pipeline_notice(
            kind="unforwarded_records",
            identity=f"{self._name}/{self._topic_ids[partition.topic]}/{partition.number}/{offset}",
            message=message,
            time_ms=now_ms(),
            details={"destination": self._name, "topic": partition.topic, "partition": partition.number},
        )
        self._client.notify(notice)
