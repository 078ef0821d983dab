"""The threads, Kafka client and spool that a process's recorders share, where their settings are equal."""

import hashlib
import os
import threading
import weakref
from collections.abc import Hashable
from functools import partial
from pathlib import Path

from msgspec.structs import asdict

from sealtrail.chain.keys import Signer
from sealtrail.privacy.factory import open_redactor
from sealtrail.privacy.redactor import Redactor
from sealtrail.settings.key_files import open_signer
from sealtrail.settings.sections import Settings
from sealtrail.settings.topics import Topics
from sealtrail.writer.background import BackgroundThread
from sealtrail.writer.kafka_sink import KafkaSink
from sealtrail.writer.sink import RecorderSink
from sealtrail.writer.spool.drainer import SpoolDrainer
from sealtrail.writer.spool.files import folders_in, spool_root
from sealtrail.writer.spool.sender import BatchSender
from sealtrail.writer.spool.sink import SpoolSink

_LINGER_MS = 20  # for events that nobody waits for: an outcome shares a request with the next intent


class Connection:
    """Get one with `join`. The last recorder to `leave` closes it."""

    def __init__(
        self, name: Hashable, settings: Settings, root: Path, agent_id: str, key: Signer | None
    ) -> None:
        self._name = name
        self._root = root
        self._recorders = 0
        self._new_kafka = partial(KafkaSink, settings.kafka, Topics(settings.kafka.topic_prefix).events)
        self._drainer: SpoolDrainer | None = None
        self.sink: RecorderSink
        if settings.recorder.mode == "spool":
            kafka = self._new_kafka()
            spool = SpoolSink(
                root, settings.recorder.max_spool_bytes, kafka, BatchSender(kafka, agent_id, key)
            )
            self.sink, self._drainer = spool, spool.drainer
        else:
            self.sink = self._new_kafka(linger_ms=_LINGER_MS, retry_seconds=settings.recorder.retry_seconds)
        # One for all writers. With one each, a signal handler or a collected generator that records inside
        # the sink could wait for a writer that waits for the sink.
        self.write_lock = threading.RLock()
        self.background = BackgroundThread()

    @classmethod
    def join(cls, settings: Settings, agent_id: str, key: Signer | None) -> "Connection":
        """The agent that starts the spool's sender also reports, and signs for, the damage that it finds."""
        options, root = settings.recorder, spool_root(settings).absolute()
        kafka = repr(asdict(settings.kafka))
        name = (os.getpid(), kafka, options.mode, options.retry_seconds, root, options.max_spool_bytes)
        with _lock:
            if (connection := _open.get(name)) is None:
                connection = _open[name] = cls(name, settings, root, agent_id, key)
            connection._recorders += 1
            try:
                connection._send_orphans(agent_id, key)
            except BaseException:
                connection.leave(0)
                raise
        return connection

    @property
    def is_last(self) -> bool:
        """Whether only one recorder uses it."""
        return self._recorders == 1

    @property
    def can_be_left(self) -> bool:
        """Whether a recorder could leave now without stranding events in the spool."""
        return not self.is_last or self._drainer is None or self._drainer.catch_up(0)

    def leave(self, seconds: float) -> None:
        """Give Kafka this long to take what is spooled."""
        with _lock:
            self._recorders -= 1
            if is_last := not self._recorders:
                del _open[self._name]
                _redactors.clear()  # the next recorder remembers no pseudonym that was erased since
        if is_last:
            self.background.stop()
            self.sink.close()
        if self._drainer and is_last:
            self._drainer.close(seconds)
        elif self._drainer:
            self._drainer.catch_up(seconds)

    def _send_orphans(self, agent_id: str, key: Signer | None) -> None:
        """In every mode, so that a change of mode strands nothing."""
        if self._drainer is None and folders_in(self._root):
            kafka = self._new_kafka()
            self._drainer = SpoolDrainer(self._root, kafka, BatchSender(kafka, agent_id, key))


_redactors: weakref.WeakValueDictionary[Hashable, Redactor] = weakref.WeakValueDictionary()
_open: dict[Hashable, Connection] = {}
_lock = threading.RLock()


def _replace_inherited_lock() -> None:
    # The thread that held it does not exist in a forked child.
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_inherited_lock)


def shared_redactor(settings: Settings) -> Redactor:
    """One for equal settings, key and policy, as each may hold a connection to the key store."""
    key_file, policy_file = settings.privacy.key_file, settings.policy.file
    try:
        files = (key_file and key_file.absolute(), _digest(key_file), _digest(policy_file))
    except (OSError, ValueError):
        return open_redactor(settings)  # it says what is wrong with the file
    name = (repr(asdict(settings.privacy)), files)
    return _redactors.get(name) or _redactors.setdefault(name, open_redactor(settings))


def signing_key_of(settings: Settings) -> Signer | None:
    path = settings.recorder.signing_key_file
    return open_signer(path) if path else None


def _digest(path: Path | None) -> bytes | None:
    if path is None:
        return None
    if not path.is_file():  # a pipe can be read only once
        raise FileNotFoundError
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
