"""Reads the orders, for commands and detectors."""

import logging
import time
from collections.abc import Callable

from confluent_kafka import KafkaException

from sealtrail.base.partition import Partition
from sealtrail.errors import FormatError
from sealtrail.kafka.client import KafkaClient
from sealtrail.kafka.optional import HIDDEN_CHECK_SECONDS, TopicWatch
from sealtrail.kafka.reader import Reader
from sealtrail.officers import Officers
from sealtrail.orders.book import OrderBook
from sealtrail.orders.format import parse_order, place_of

_RELOAD_SECONDS = 86_400  # so that it forgets what Kafka has deleted

log = logging.getLogger(__name__)


def orders_place(client: KafkaClient) -> str:
    cluster = client.client.describe_cluster(request_timeout=client.timeout).result()
    return place_of(cluster.cluster_id, client.topics.orders)


class OrdersLog:
    """Use it from one thread, within `wrap_errors` or a `GroupRunner`."""

    _read_at: float

    def __init__(self, client: KafkaClient, own_officers: Callable[[], Officers] = Officers) -> None:
        self._client, self._own_officers = client, own_officers
        self._watch = TopicWatch(client, (client.topics.orders, client.topics.session_stops))
        self._forbidden_until = 0.0
        self._start_over()

    def can_read(self, topic: str) -> bool:
        """As of the last `read`."""
        return topic in self._watch.in_use and time.monotonic() >= self._forbidden_until

    def read(self, max_age_seconds: float = 0) -> OrderBook:
        """A book with every order that was given more than `max_age_seconds` ago, ended ones included."""
        now = time.monotonic()
        if now - self._read_at < max_age_seconds or now < self._forbidden_until:
            return self._book
        self._watch.refresh()
        ends = self._client.ends(Partition(topic, 0) for topic in self._watch.in_use)
        was_cut_back = any(end < self._positions.get(partition, 0) for partition, end in ends.items())
        if was_cut_back or now - self._started_at > _RELOAD_SECONDS:
            self._start_over()
        if unread := {p: end for p, end in ends.items() if end > self._positions.get(p, 0)}:
            try:
                self._read_to(unread)
            except KafkaException as error:
                if "authorization failed" not in str(error):
                    raise
                self._forbidden_until = now + HIDDEN_CHECK_SECONDS
        self._read_at = now
        return self._book

    def _start_over(self) -> None:
        self._book = OrderBook(self._own_officers)
        self._positions: dict[Partition, int] = {}
        self._started_at, self._read_at = time.monotonic(), float("-inf")

    def _read_to(self, ends: dict[Partition, int]) -> None:
        client = self._client
        starts = {p: max(start, self._positions.get(p, 0)) for p, start in client.starts(ends).items()}
        self._book.place = self._book.place or orders_place(client)
        junk = 0
        with Reader(client.kafka, group=client.topics.group("orders"), committed_only=False) as reader:
            for partition, records in reader.read_range(starts, ends):
                by_detector = partition.topic != client.topics.orders
                for value, time_ms in zip(records.values, records.times_ms, strict=True):
                    try:
                        self._book.apply(parse_order(value, by_detector=by_detector), time_ms)
                    except FormatError:
                        junk += 1
        self._positions |= ends
        if junk:
            log.warning("Records among the orders that this release does not understand: %d.", junk)
