"""What a process's recorders share if their settings are equal: threads, Kafka client, spool and redactor."""

import hashlib
import os
import threading
import weakref
from collections.abc import Hashable
from pathlib import Path

from msgspec.structs import asdict

from sealtrail.chain.keys import Signer
from sealtrail.policy.privacy import NO_RULES, ContentRules
from sealtrail.privacy.factory import open_redactor
from sealtrail.privacy.redactor import Redactor
from sealtrail.settings.key_files import open_signer
from sealtrail.settings.sections import Settings
from sealtrail.writer.background import BackgroundThread
from sealtrail.writer.events_sink import EventsSink
from sealtrail.writer.sink import RecorderSink
from sealtrail.writer.spool.drainer import SpoolDrainer
from sealtrail.writer.spool.files import folders_in, spool_root
from sealtrail.writer.spool.sender import BatchSender
from sealtrail.writer.spool.sink import SpoolSink

_LINGER_MS = 20  # lets an outcome, which nobody waits for, share a request with the next intent


class Connection:
    """Get one with `join`. The last recorder to `leave` closes it."""

    def __init__(
        self,
        name: Hashable,
        settings: Settings,
        root: Path,
        agent_id: str,
        key: Signer | None,
        rules: ContentRules,
    ) -> None:
        options = settings.recorder
        self._name = name
        self._root = root
        self._recorders = 0
        self._settings, self._rules = settings, rules
        self._keys = {key.public.id: key} if key else {}
        self._kafkas: list[EventsSink] = []
        self._drainer: SpoolDrainer | None = None
        self.sink: RecorderSink
        if options.mode == "spool":
            kafka = self._new_kafka()
            spool = SpoolSink(root, options.max_spool_bytes, kafka, BatchSender(kafka, agent_id, key))
            self.sink, self._drainer = spool, spool.drainer
        else:
            self.sink = self._new_kafka(linger_ms=_LINGER_MS, retry_seconds=options.retry_seconds)
        # All writers share this lock. With one each, a signal handler that records while its thread is inside
        # the sink could wait for another writer, which in turn waits for the sink.
        self.write_lock = threading.RLock()
        self.background = BackgroundThread()

    @classmethod
    def join(
        cls, settings: Settings, agent_id: str, key: Signer | None, rules: ContentRules = NO_RULES
    ) -> "Connection":
        """The agent whose recorder starts the spool's drainer reports, and signs for, any damage it finds."""
        name, root = _name_of(settings), spool_root(settings).absolute()
        with _lock:
            if (connection := _open.get(name)) is None:
                connection = _open[name] = cls(name, settings, root, agent_id, key, rules)
            connection._recorders += 1
            connection._add_key(key)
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
        """Stop using the connection, and give Kafka up to `seconds` to take what is spooled."""
        with _lock:
            self._recorders -= 1
            if is_last := not self._recorders:
                del _open[self._name]
                _redactors.clear()  # so that the next recorder uses no cached pseudonym of an erased person
        if is_last:
            self.background.stop()
            self.sink.close()
        if self._drainer and is_last:
            self._drainer.close(seconds)
        elif self._drainer:
            self._drainer.catch_up(seconds)

    def _new_kafka(self, linger_ms: int = 0, retry_seconds: float | None = None) -> EventsSink:
        sink = EventsSink(
            self._settings, self._keys.values(), self._rules, linger_ms=linger_ms, retry_seconds=retry_seconds
        )
        self._kafkas.append(sink)
        return sink

    def _add_key(self, key: Signer | None) -> None:
        if key:
            self._keys[key.public.id] = key
            for sink in self._kafkas:
                sink.add_key(key)

    def _send_orphans(self, agent_id: str, key: Signer | None) -> None:
        """Send the spools that dead processes left, in any mode, so that a change of mode loses nothing."""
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


def _name_of(settings: Settings) -> Hashable:
    options, kafka = settings.recorder, repr(asdict(settings.kafka))
    spool = (spool_root(settings).absolute(), options.max_spool_bytes)
    return os.getpid(), kafka, options.mode, options.retry_seconds, spool, settings.privacy.erasable


def may_be_erasable(settings: Settings) -> bool:
    """Whether what a recorder with these settings writes now may get erasable content."""
    connection = _open.get(_name_of(settings))
    return connection._kafkas[0].may_split() if connection else settings.privacy.erasable


def shared_redactor(settings: Settings) -> Redactor:
    """Recorders with equal settings, key and policy share one, as it may hold a key store connection."""
    key_file, policy_file = settings.privacy.key_file, settings.policy.file
    try:
        files = (key_file and key_file.absolute(), _digest(key_file), _digest(policy_file))
    except (OSError, ValueError):
        return open_redactor(settings)  # which raises a clear error about the file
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
