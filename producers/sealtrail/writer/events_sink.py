"""Sends agents' events to the topic on which they belong.

The erasable topic's existence is the switch. Until the sink has seen it, the sink keeps asking Kafka while
there are events to send, and holds them back whenever its last answer is old. From then on it never asks.
"""

import math
import time
from collections.abc import Iterable
from contextlib import suppress

# `list_topics` would import this in the sink's thread, and a child that is forked meanwhile would hang on it.
import confluent_kafka.admin  # noqa: F401
from confluent_kafka import KafkaError, KafkaException

from sealtrail.chain.keys import Signer
from sealtrail.errors import FormatError, SealtrailError, UnavailableError
from sealtrail.policy.privacy import NO_RULES, ContentRules
from sealtrail.settings.sections import Settings
from sealtrail.settings.topics import Topics
from sealtrail.writer.kafka_sink import NO_TOPIC, KafkaSink
from sealtrail.writer.records import split_record
from sealtrail.writer.sink import Delivery, Record

ASK_AGAIN_SECONDS = 2
ANSWER_LASTS_SECONDS = 3  # so no event that is sent this long after the switch is locked whole
_ASK_SECONDS = 1
# Kafka answers alike for a topic that the ACLs do not name, whether or not it exists.
_UNSEEN = (*NO_TOPIC, KafkaError.TOPIC_AUTHORIZATION_FAILED)


class EventsSink(KafkaSink):
    def __init__(
        self,
        settings: Settings,
        keys: Iterable[Signer | None] = (),
        rules: ContentRules = NO_RULES,
        *,
        linger_ms: int = 0,
        retry_seconds: float | None = None,
        always_asks: bool = False,
    ) -> None:
        """`keys` and `rules` are for splitting the records that were encoded before the switch was seen.

        With `always_asks` it also asks while idle, so that no caller waits for the answer.
        """
        topics = Topics(settings.kafka.topic_prefix)
        self._erasable_topic = topics.erasable_events
        self._required = settings.privacy.erasable
        self._rules = rules
        self._keys = {key.public.id: key for key in keys if key}
        self._switched = False
        self._answered_at = -math.inf
        self._held: set[Delivery] = set()
        self._answered = Delivery()  # settled by the next answer
        self._asking = True
        self._always_asks = always_asks
        super().__init__(settings.kafka, topics.events, linger_ms=linger_ms, retry_seconds=retry_seconds)

    def splits(self) -> bool:
        """Whether only split events can go on from here. It splits a whole one itself, but that is slower."""
        return self._switched or self._required

    def may_split(self) -> bool:
        """False only if Kafka has just said that there is no switch. It waits a little for the answer."""
        return self.splits() or not self._await_answer(_ASK_SECONDS) or self.splits()

    def add_key(self, key: Signer | None) -> None:
        if key:
            self._keys[key.public.id] = key

    def check(self) -> None:
        if not self._await_answer(self._kafka.timeout_seconds):
            raise self._failure("no answer")
        if self._required and not self._switched:
            raise self._no_switch()
        super().check()

    def wait(self, delivery: Delivery) -> None:
        answered = self._answered
        if delivery not in self._held or answered.wait(self.timeout_seconds):
            super().wait(delivery)

    def _produce(self, record: Record, delivery: Delivery) -> None:
        # The client's own limits count neither headers nor the records that are held here.
        if self._open_bytes > 2 * self._nearly_full_bytes or len(self._held) >= 2 * self._nearly_full_records:
            raise self._queue_full()
        if not self._switched and not self._closing:
            if not self._has_answer() or self._held:
                self._held.add(delivery)
                self._ask()
                return
            if self._required or record.split:
                raise self._no_switch()
        elif self._switched and not record.split:
            try:
                record = split_record(record, self._keys, self._rules)
            except FormatError as error:
                self._fail(delivery, error)
                return
        super()._produce(record, delivery)

    def _has_answer(self) -> bool:
        age = time.monotonic() - self._answered_at
        if age > ASK_AGAIN_SECONDS:
            self._ask()
        return age <= ANSWER_LASTS_SECONDS

    def _await_answer(self, seconds: float) -> bool:
        answered = self._answered
        return self._switched or self._has_answer() or answered.wait(seconds)

    def _ask(self) -> None:
        if not self._asking:
            self._asking = True
            if self._batches_reports:
                self._awaited.put(None)  # wakes the sink's thread

    def _between_polls(self) -> None:
        is_due = self._always_asks and time.monotonic() - self._answered_at > ASK_AGAIN_SECONDS
        if self._switched or not (self._asking or is_due):
            return
        if (exists := self._erasable_topic_exists()) is None:
            self._give_up_on_overdue()
        else:
            self._release(switched=exists)

    def _erasable_topic_exists(self) -> bool | None:
        """None if Kafka did not say."""
        with suppress(KafkaException, KeyError):
            found = self._producer.current.list_topics(self._erasable_topic, timeout=_ASK_SECONDS)
            error = found.topics[self._erasable_topic].error
            if error is None or error.code() in _UNSEEN:
                return error is None
        return None

    def _release(self, *, switched: bool) -> None:
        failed: list[tuple[Delivery, SealtrailError]] = []
        with self._sending:
            self._switched, self._answered_at = switched, time.monotonic()
            self._asking = False
            if switched:
                self._topic = self._erasable_topic
            held, self._held = self._held, set()
            for delivery, (record, _) in list(self._open.items()) if held else ():  # in the order of sending
                if delivery in held:
                    try:
                        self._produce(record, delivery)
                    except UnavailableError as error:
                        failed.append((delivery, error))
            self._lingers_until = time.monotonic() + self._linger_seconds
            answered, self._answered = self._answered, Delivery()
        for delivery, failure in failed:
            self._fail(delivery, failure)
        answered.set_result(None)

    def _give_up_on_overdue(self) -> None:
        sent_before = time.monotonic() - self._retry_seconds
        with self._sending:
            overdue = [
                d for d, (_, sent) in list(self._open.items()) if sent < sent_before and d in self._held
            ]
            self._held.difference_update(overdue)
        for delivery in overdue:
            self._fail(delivery, self._failure("Local: Message timed out"))

    def _no_switch(self) -> UnavailableError:
        self.problem = f"there is no topic {self._erasable_topic} to be seen"
        return UnavailableError(
            f"Content must be erasable, but Kafka at {self._kafka.bootstrap_servers} shows no topic "
            f"{self._erasable_topic}, so it would be locked.",
            fix='Have an operator run `sealtrail init` with privacy.content = "erasable", and give agents '
            "the ACLs that `sealtrail permissions` lists.",
            code="no_erasable_topic",
        )
