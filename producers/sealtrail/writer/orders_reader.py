"""Follows the orders in a thread, so that a call checks only memory. A process's recorders share one."""

import atexit
import ctypes
import logging
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from msgspec.structs import asdict

from sealtrail.base.times import now_ms
from sealtrail.errors import FormatError
from sealtrail.kafka_client import ReplaceableClient, consumer_config
from sealtrail.officers import OfficersFile
from sealtrail.orders.book import OrderBook
from sealtrail.orders.follows import State
from sealtrail.orders.format import parse_order, place_of
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import Topics
from sealtrail.writer.kafka_sink import NO_TOPIC
from sealtrail.writer.known_stops import KnownStops

SILENCE_SECONDS = 5  # how long a first call waits for a broker that neither answers nor refuses
REFUSED_SECONDS = 0.3  # and for one that refuses: its name may have another address
SESSION_STOPS_SECONDS = 3  # and for the stops by rules, so that a flood of them cannot hold up the fleet
RECHECK_SECONDS = 30  # between two looks at a topic that is missing or forbidden
_RETRY_SECONDS = 0.2
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 0.5
_ABSENT: dict[int, State] = {
    **dict.fromkeys(NO_TOPIC, "no_topic"),
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "no_access",
}
_TUNING = {
    # A short queue, so that a flood from the detectors cannot stand long before an operator's order.
    "queued.min.messages": 2000,
    "queued.max.messages.kbytes": 2048,
    "fetch.max.bytes": 1 << 20,
    "receive.message.max.bytes": 16 << 20,  # also the most that a batch may unpack to with zstd
    "fetch.queue.backoff.ms": 5,
    "fetch.error.backoff.ms": 100,
    "fetch.wait.max.ms": 500,
    "reconnect.backoff.max.ms": 1000,
    "socket.nagle.disable": True,
}

log = logging.getLogger("sealtrail.orders")


class _InterruptedError(Exception):
    """The reader must connect anew."""


class OrdersReader:
    """Get one with `join`. Its `book` is replaced now and then, so look it up for each call."""

    _thread: threading.Thread | None
    _expects_kafka: bool

    def __init__(self, kafka: KafkaSettings, name: str, officers: OfficersFile) -> None:
        self.book, self._officers = OrderBook(officers), officers
        self.state: State = "starting"
        self.changes = 0  # grows with each order that is read
        self._kafka, self._name = kafka, name
        self._topics = Topics(kafka.topic_prefix)
        self._known = KnownStops(kafka)
        self._users: set[object] = set()
        self._forbidden_until: dict[str, float] = {}
        self._unreadable: dict[str, tuple[int, int]] = {}  # by topic: a batch's start, and the offset tried
        self._client: ReplaceableClient[Consumer] | None = None
        self._reset()

    @classmethod
    def join(cls, kafka: KafkaSettings, user: object, policy_file: Path | None = None) -> "OrdersReader":
        officers = OfficersFile(policy_file)
        name = repr((asdict(kafka), officers.path))
        with _lock:
            reader = _readers.get(name) or _readers.setdefault(name, cls(kafka, name, officers))
            reader._users.add(user)
        return reader

    def leave(self, user: object) -> None:
        """Never waits. The thread ends soon after its last user has left."""
        with _lock:
            self._users.discard(user)
            if not self._users and _readers.get(self._name) is self:
                del _readers[self._name]
                self._ending = True

    def start(self) -> None:
        with _lock:
            if self._thread is None:
                self._expect_within(SILENCE_SECONDS)
                self._thread = threading.Thread(target=self._run, name="sealtrail-orders", daemon=True)
                self._thread.start()
                _running.add(self)

    def wait(self) -> None:
        """Wait until the standing orders are read, or it is plain that they cannot be for now."""
        self.start()
        with self._changed:
            self._wait_while("starting")
            if self.state == "starting":
                self._go_offline()

    def expect_kafka(self) -> bool:
        """Learn that Kafka is back. Returns whether `catch_up` is worth calling, which it is only briefly."""
        if not self._expects_kafka:
            self._expects_kafka = True
            self._expect_within(self._kafka.timeout_seconds)
        return time.monotonic() < self._deadline

    def catch_up(self) -> None:
        self._wait_while("offline")

    def _wait_while(self, state: State) -> None:
        with self._changed:
            while self.state == state and not self._ending and time.monotonic() < self._deadline:
                self._changed.wait(_POLL_SECONDS)

    def _expect_within(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def _reset(self) -> None:
        self.state = "starting"
        self._thread = None
        self._changed = threading.Condition()
        self._ending = False  # no Event: the garbage collector may set it, in a thread that holds its lock
        self._expects_kafka = False
        self._down_since: float | None = None

    def _set_state(self, state: State) -> None:
        with self._changed:
            if state != self.state:
                log.debug("sealtrail: the reader of stop orders is now in the state %s.", state)
            self.state, self._expects_kafka = state, self._expects_kafka and state == "offline"
            self._changed.notify_all()

    def _go_offline(self) -> None:
        with self._changed:
            if self.state == "starting":
                self._known.add_to(self.book)
            self._set_state("offline")

    def _run(self) -> None:
        while not self._ending:
            try:
                pause = self._connect_and_follow()
            except Exception as error:  # nothing here may end the thread, or reach an agent
                log.debug("sealtrail: reading the stop orders was interrupted by %s.", type(error).__name__)
                pause = _RETRY_SECONDS
                if self.state == "following":
                    self._go_offline()
            if self._client:
                self._client.close()
                self._client = None
            resume_at = time.monotonic() + pause
            while not self._ending and time.monotonic() < resume_at:
                time.sleep(_RETRY_SECONDS)
        _running.discard(self)

    def _connect_and_follow(self) -> float:
        """Returns how long to pause before the next connection."""
        config = consumer_config(self._kafka, group=self._topics.group("orders"), committed_only=False)
        config = {**config, **_TUNING, "error_cb": self._note_error}
        self._down_since, self._unreadable = None, {}
        self._client = client = ReplaceableClient(Consumer, config, Consumer.close)
        if absence := self._first_answer(client):
            self._set_state(absence)
            return RECHECK_SECONDS
        self._down_since = None
        if self.state == "starting":
            self._expect_within(self._kafka.timeout_seconds)
        topics, seconds = [self._topics.orders], self._kafka.timeout_seconds
        if not self._absence(client.current, self._topics.session_stops, seconds):
            topics.append(self._topics.session_stops)
        self._load(client, topics)
        self._set_state("following")
        self._follow(client, until=None if len(topics) == 2 else time.monotonic() + RECHECK_SECONDS)
        return 0

    def _first_answer(self, client: ReplaceableClient[Consumer]) -> State | None:
        """Asks with short waits at first, since the client tells of a refused connection only in between."""
        seconds = _POLL_SECONDS
        while not self._ending and not client.dead:
            with suppress(KafkaException):
                return self._absence(client.current, self._topics.orders, seconds)
            client.current.poll(0)
            if self._down_since is None:
                seconds = min(seconds * 2, self._kafka.timeout_seconds)
            elif time.monotonic() - self._down_since > REFUSED_SECONDS:
                self._go_offline()
                seconds = min(seconds * 2, SILENCE_SECONDS)
        raise _InterruptedError

    def _absence(self, consumer: Consumer, topic: str, seconds: float) -> State | None:
        if time.monotonic() < self._forbidden_until.get(topic, 0):
            return "no_access"
        metadata = consumer.list_topics(topic, seconds)
        self.book.place = place_of(metadata.cluster_id, self._topics.orders)
        error = metadata.topics[topic].error
        if error and error.code() not in _ABSENT:
            raise _InterruptedError
        return _ABSENT[error.code()] if error else None

    def _load(self, client: ReplaceableClient[Consumer], topics: list[str]) -> None:
        """Read all into a new book. Until that is whole, the orders that were known stand too."""
        consumer, book = client.current, OrderBook(self._officers)
        book.place = self.book.place
        marks = {
            topic: consumer.get_watermark_offsets(TopicPartition(topic, 0), self._kafka.timeout_seconds)
            for topic in topics
        }
        unread = {topic: end for topic, (start, end) in marks.items() if start < end}
        # The empty topics come later: a fetch of those alone would hold up the next for half a second.
        empty = [TopicPartition(topic, 0, marks[topic][0]) for topic in topics if topic not in unread]
        consumer.incremental_assign([TopicPartition(topic, 0, marks[topic][0]) for topic in unread])
        patience_ends = time.monotonic() + SESSION_STOPS_SECONDS
        while unread:
            if self._topics.orders not in unread and time.monotonic() > patience_ends:
                self._set_state("following")
            if message := self._poll(client):
                if empty:
                    consumer.incremental_assign([empty.pop()])
                self._take(message, book, self.book)
                if message.error() or (message.offset() or 0) + 1 >= unread.get(message.topic(), 0):
                    unread.pop(message.topic(), None)
        consumer.incremental_assign(empty)
        self._keep(book)

    def _follow(self, client: ReplaceableClient[Consumer], until: float | None) -> None:
        kept, tidy_at = self.changes, 0.0
        while until is None or time.monotonic() < until:
            if message := self._poll(client):
                self._take(message, self.book)
            elif self.changes != kept and time.monotonic() > tidy_at:
                started = time.monotonic()
                self._keep(self.book)
                # The more orders there are, the rarer this gets, so that it takes little of the agent's time.
                kept, tidy_at = self.changes, time.monotonic() + 100 * (time.monotonic() - started)

    def _keep(self, book: OrderBook) -> None:
        self.book = book.only_standing(now_ms())
        self._known.save(self.book)

    def _poll(self, client: ReplaceableClient[Consumer]) -> Any:
        """A record, the end of a topic, or None."""
        message = client.current.poll(_POLL_SECONDS)
        if self._ending or self._down_since is not None or client.dead:
            raise _InterruptedError
        if message is None or not (error := message.error()) or error.code() == KafkaError._PARTITION_EOF:
            return message
        if (topic := message.topic()) is None and not error.fatal():
            return None  # such as the refusal of its group, which it never joins
        if topic and error.code() == KafkaError._BAD_COMPRESSION:
            self._pass_over(client.current, topic, message.offset() or 0)
            return None
        if topic and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            self._forbidden_until[topic] = time.monotonic() + RECHECK_SECONDS
        raise _InterruptedError

    def _pass_over(self, consumer: Consumer, topic: str, first: int) -> None:
        """The error names only the batch's first offset, so this steps on until the batch has ended."""
        known_first, offset = self._unreadable.get(topic, (None, 0))
        if known_first != first:
            log.warning("sealtrail: the orders at offset %s of %s cannot be unpacked.", first, topic)
            offset = first
        self._unreadable[topic] = first, offset + 1
        consumer.seek(TopicPartition(topic, 0, offset + 1))

    def _take(self, message: Message, *books: OrderBook) -> None:
        if message.error():
            return
        try:
            order = parse_order(message.value(), by_detector=message.topic() != self._topics.orders)
        except FormatError as error:
            log.debug("sealtrail: offset %s of %s: %s.", message.offset(), message.topic(), error)
            return
        for book in books:
            book.apply(order, message.timestamp()[1])
        self.changes += 1

    def _note_error(self, error: KafkaError) -> None:
        if self._down_since is None and (error.code() == KafkaError._ALL_BROKERS_DOWN or error.fatal()):
            self._down_since = time.monotonic()


_readers: dict[str, OrdersReader] = {}
_running: set[OrdersReader] = set()
_lock = threading.RLock()


@atexit.register
def _end_at_exit() -> None:
    for reader in (readers := list(_running)):
        reader._ending = True
    for reader in readers:
        if reader._thread and reader._client:
            reader._thread.join(_EXIT_SECONDS)


def _start_over_in_child() -> None:
    """A forked child keeps the orders that were known, and its first call starts a thread of its own."""
    global _lock
    _lock = threading.RLock()
    for reader in {*_running, *_readers.values()}:
        # Freeing a consumer waits for its threads, which the child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(reader._client))
        reader._client = None
        reader._reset()
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_over_in_child)
