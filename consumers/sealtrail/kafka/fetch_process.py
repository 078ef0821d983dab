"""The other side of a `Fetcher`: a program that runs Kafka consumers in processes which can be ended.

librdkafka unpacks whatever a fetch brings, in a thread that nothing can interrupt, and a megabyte can unpack
to gigabytes. So each consumer is a fork of this supervisor, which ends it if it takes too much memory. The
supervisor ends with the process that started it. It imports nothing of sealtrail, so that it starts quickly.
"""

import gc
import marshal
import mmap
import os
import resource
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

# The client's package imports asyncio and more, which takes longer than all else here. Its C part is enough.
if (
    __name__ == "__main__"
    and (_package := PathFinder.find_spec("confluent_kafka"))
    and (_part := PathFinder.find_spec("confluent_kafka.cimpl", _package.submodule_search_locations))
    and _part.loader
):
    sys.modules[_part.name] = module_from_spec(_part)
    _part.loader.exec_module(sys.modules[_part.name])

from confluent_kafka.cimpl import Consumer, KafkaException, Message, TopicPartition

UNREADABLE_HEADERS = "sealtrail-unreadable-headers"
OVER_LIMIT = b"!"
_SIZE_BYTES = 8
_MARSHAL_VERSION = 2  # later ones look for repeated objects, which takes longer than it saves
_WATCH_SECONDS = 0.02
_MAX_UNPACKING_SECONDS = 120
_BUSY_POLL_SECONDS = 0.05
_MEASURED_SECONDS = 0.5
# A consumer that only asks and waits, however often, works far less than this between two waits.
_BUSY_SECONDS_PER_WAIT = 0.0003
_LEAST_BUSY_SECONDS = 0.005


def send(channel: socket.socket, message: Any) -> None:
    data = marshal.dumps(message, _MARSHAL_VERSION)
    channel.sendall(len(data).to_bytes(_SIZE_BYTES))
    channel.sendall(data)


def receive(channel: socket.socket, room: mmap.mmap | None = None) -> tuple[Any, int]:
    """A message and its size. Raises EOFError if the other side has gone. `room` saves an allocation."""
    size = int.from_bytes(read_exactly(channel, _SIZE_BYTES))
    data = memoryview(room if room and size <= len(room) else bytearray(size))[:size]
    _fill(channel, data)
    return marshal.loads(data), size


def read_exactly(channel: socket.socket, size: int) -> bytearray:
    _fill(channel, memoryview(data := bytearray(size)))
    return data


def _fill(channel: socket.socket, rest: memoryview) -> None:
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]


class _Service:
    """Its public methods are the requests. What the consumer's callbacks hear goes back with each answer."""

    def __init__(self) -> None:
        self.heard: list[tuple[str, tuple[Any, ...]]] = []
        self.token: tuple[str, float] | None = None
        self._ahead: list[Any] = []  # runs that were taken before they were asked for
        self._ahead_count = 0  # how many records to take so next. 0 unless there is a backlog.
        self._busy = False
        self._measured: tuple[float, float, int] | None = None

    def connect(self, config: dict[str, Any]) -> None:
        callbacks = {"logger": self, "stats_cb": lambda report: self.heard.append(("stats_cb", (report,)))}
        login: dict[str, Any] = {"oauth_cb": lambda _: self.token} if self.token else {}
        self._consumer = Consumer({**config, **callbacks, **login})

    def log(self, *entry: Any) -> None:
        self.heard.append(("logger", entry))

    def fetch(
        self, stops: list[Any], starts: list[Any], count: int, seconds: float, gently: bool
    ) -> list[Any]:
        """Runs of records, as `(topic, partition, columns)`, and errors as `(topic, partition, None, ...)`.

        It waits past `seconds` while librdkafka is unpacking, since silence would pass for an outage.
        `gently` leaves records in the queue for a moment, so that librdkafka sees them and does not fetch on.
        """
        if stops:
            self._consumer.incremental_unassign([TopicPartition(*stop) for stop in stops])
        if starts:
            self._consumer.incremental_assign([TopicPartition(*start) for start in starts])
        if ahead := [run for run in self._ahead if run[:2] not in stops]:
            self._ahead = []
            return ahead
        self._ahead = []
        deadline = time.monotonic() + _MAX_UNPACKING_SECONDS
        while True:
            messages = self._take_gently(count, seconds) if gently else self._consumer.consume(count, seconds)
            if messages:
                self._busy, self._measured = False, None
            if messages or not self._is_busy() or time.monotonic() > deadline:
                self._ahead_count = count if len(messages) == count and not gently else 0
                return _runs(messages)
            seconds = _BUSY_POLL_SECONDS

    def work_ahead(self) -> None:
        """Prepare the next answer while the owner works on the last."""
        if self._ahead_count and not self._ahead:
            messages = self._consumer.consume(self._ahead_count, 0)
            self._ahead = _runs(messages)
            if len(messages) < self._ahead_count:
                self._ahead_count = 0

    def _take_gently(self, count: int, seconds: float) -> list[Message]:
        time.sleep(seconds)
        first = self._consumer.poll(0)  # unlike `consume`, it moves the position past a transaction's marker
        return [] if first is None else [first, *self._consumer.consume(count - 1, 0)]

    def _is_busy(self) -> bool:
        """Whether librdkafka has been working without a pause, with nothing to show for it yet."""
        self._measured = self._measured or _measure()
        if time.monotonic() - self._measured[0] >= _MEASURED_SECONDS:
            before, self._measured = self._measured, _measure()
            worked, waits = self._measured[1] - before[1], self._measured[2] - before[2]
            self._busy = worked > _LEAST_BUSY_SECONDS + waits * _BUSY_SECONDS_PER_WAIT
        return self._busy

    def position(self, topic: str, number: int) -> int:
        return self._consumer.position([TopicPartition(topic, number)])[0].offset

    def earliest(self, topic: str, number: int, timeout: float) -> int:
        return self._consumer.get_watermark_offsets(TopicPartition(topic, number), timeout)[0]

    def offset_at(self, topic: str, number: int, time_ms: int, timeout: float) -> int:
        [found] = self._consumer.offsets_for_times([TopicPartition(topic, number, time_ms)], timeout)
        if found.error:  # its offset is then none, and must not pass for one
            raise KafkaException(found.error)
        return found.offset

    def leader(self, topic: str, number: int, timeout: float) -> tuple[str, int] | None:
        cluster = self._consumer.list_topics(topic, timeout)
        partition = cluster.topics[topic].partitions.get(number)
        broker = cluster.brokers.get(partition.leader) if partition else None
        return (str(broker.host), broker.port) if broker else None


def _measure() -> tuple[float, float, int]:
    """The time, the processor time of the other threads, and how often any thread has waited."""
    waits = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    return time.monotonic(), time.process_time() - time.thread_time(), waits


def _runs(messages: list[Any]) -> list[Any]:
    """Handles consecutive messages of one partition together, which keeps the work on each in C."""
    kinds = zip(
        map(Message.topic, messages),
        map(Message.partition, messages),
        map(bool, map(Message.error, messages)),
        strict=True,
    )
    runs: list[Any] = []
    end = 0
    for (topic, number, is_error), same in groupby(kinds):
        start, end = end, end + len(list(same))
        if not is_error:
            runs.append((topic, number, _columns(messages[start:end])))
        for message in messages[start:end] if is_error else ():
            error = message.error()
            runs.append((topic, number, None, error.code(), error.str(), error.fatal(), message.offset()))
    return runs


def _columns(messages: list[Any]) -> tuple[list[Any], ...]:
    headers = _headers_of(messages)
    return (
        list(map(Message.offset, messages)),
        list(map(itemgetter(1), map(Message.timestamp, messages))),
        list(map(Message.key, messages)),
        list(map(_encoded, headers)) if any(headers) else [],
        list(map(Message.value, messages)),
    )


def _headers_of(messages: list[Message]) -> list[Any]:
    """Works around a defect in Kafka's Python client. Call it only once for a message.

    On a header name that is not UTF-8, the client sets an error, and still keeps and returns a list with a
    hole in it. A call from Python code may miss the error, a second call raises none, and reading the hole
    ends the process. Such a message gets the one header UNREADABLE_HEADERS instead.
    """
    found: list[Any] = []
    each = map(Message.headers, messages)
    while len(found) < len(messages):
        try:
            found.extend(each)  # keeps what came before an error
        except (SystemError, UnicodeError):
            found.append([(UNREADABLE_HEADERS, None)])
    return found


def _encoded(headers: list[tuple[str, bytes | None]] | None) -> tuple[tuple[bytes, bytes | None], ...]:
    if headers and len(headers) == 1:  # such as erasable content, and twice as fast
        [(name, value)] = headers
        return ((name.encode(), value),)
    return tuple([(name.encode(), value) for name, value in headers]) if headers else ()


def _serve(channel: socket.socket) -> None:
    """Never returns. The consumer is in no group and commits nothing, so it need not be closed."""
    service = _Service()
    gc.set_threshold(100_000)  # each answer makes thousands of objects, and no cycle
    try:
        while True:
            (method, arguments, service.token), _ = receive(channel)
            result = failure = None
            try:
                result = getattr(service, method)(*arguments)
            except KafkaException as error:
                failure = error.args[0].code(), error.args[0].str()
            heard, service.heard = service.heard, []
            send(channel, (result, failure, heard))
            del result
            service.work_ahead()
    except (EOFError, ConnectionError):
        pass
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


class _Child(NamedTuple):
    alarm: int  # a file descriptor, on which its owner hears that it took too much memory
    limit_bytes: int


def _resident_bytes(pid: int) -> int:
    """0 on a system that does not tell."""
    with suppress(OSError), open(f"/proc/{pid}/statm", "rb", buffering=0) as figures:
        return int(figures.read().split()[1]) * mmap.PAGESIZE
    return 0


def _supervise(requests: socket.socket) -> None:
    """A request is a limit of memory, with a channel to serve and an alarm."""
    children: dict[int, _Child] = {}
    watched_at = 0.0
    while True:
        if select.select([requests], [], [], _WATCH_SECONDS if children else None)[0]:
            limit, descriptors, *_ = socket.recv_fds(requests, _SIZE_BYTES, 2)
            if not limit:
                break
            channel, alarm = descriptors
            if not (pid := os.fork()):
                for inherited in (requests.detach(), alarm, *(child.alarm for child in children.values())):
                    os.close(inherited)
                _serve(socket.socket(fileno=channel))
            os.close(channel)
            children[pid] = _Child(alarm, int.from_bytes(limit))
        if time.monotonic() - watched_at >= _WATCH_SECONDS / 2:
            watched_at = time.monotonic()
            _watch(children)
    for pid in children:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _watch(children: dict[int, _Child]) -> None:
    for pid, child in list(children.items()):
        if os.waitpid(pid, os.WNOHANG)[0]:
            os.close(children.pop(pid).alarm)
        elif _resident_bytes(pid) > child.limit_bytes:
            with suppress(OSError):  # its owner has closed it already
                os.write(child.alarm, OVER_LIMIT)
            os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    # A signal to the whole process group is for the owner, which may still read while it stops.
    for name in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(name, signal.SIG_IGN)
    _supervise(socket.socket(fileno=sys.stdin.fileno()))
    os._exit(0)
