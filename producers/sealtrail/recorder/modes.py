"""Builds a channel from the settings."""

from collections.abc import Callable
from functools import partial

from sealtrail.chain.keys import SigningKey
from sealtrail.privacy.opening import open_redactor
from sealtrail.privacy.redactor import Redactor
from sealtrail.recorder.channel import Channel
from sealtrail.recorder.kafka_sink import KafkaSink
from sealtrail.recorder.sink import RecorderSink
from sealtrail.recorder.spool.folders import folders_in, spool_root
from sealtrail.recorder.spool.forwarder import Forwarder
from sealtrail.recorder.spool.sending import Courier
from sealtrail.recorder.spool.sink import SpoolSink
from sealtrail.recorder.writer import EventWriter
from sealtrail.settings.kafka import Topics
from sealtrail.settings.key_files import read_signing_key
from sealtrail.settings.sections import Settings

_LINGER_MS = 20  # for events that nobody waits for: an outcome shares a request with the next intent


def channel_opener(agent_id: str, settings: Settings, *, numbered: bool = True) -> Callable[[], Channel]:
    """Keys are read once, here. Each process then opens its own channel."""
    return partial(_open, agent_id, settings, open_redactor(settings), signing_key_of(settings), numbered)


def signing_key_of(settings: Settings) -> SigningKey | None:
    path = settings.recorder.signing_key_file
    return read_signing_key(path) if path else None


def _open(
    agent_id: str, settings: Settings, redactor: Redactor, key: SigningKey | None, numbered: bool
) -> Channel:
    options = settings.recorder
    connect = partial(KafkaSink, settings.kafka, Topics(settings.kafka.topic_prefix).events)
    root = spool_root(settings)
    observes = options.mode == "observe"
    sink: RecorderSink
    finish: Callable[[float], None] | None = None
    if options.mode == "spool":
        kafka = connect()
        sink = spool = SpoolSink(root, options.max_spool_bytes, kafka, Courier(kafka, agent_id, key))
        finish = spool.finish
    else:
        sink = connect(linger_ms=_LINGER_MS, retry_seconds=options.retry_seconds)
        if folders_in(root):  # a change of mode strands nothing
            kafka = connect()
            finish = Forwarder(root, kafka, Courier(kafka, agent_id, key)).close
    writer = EventWriter(
        sink, redactor=redactor, signing_key=key, keep_content=options.full_prompts, numbered=numbered
    )
    return Channel(agent_id, sink, writer, observes=observes, after_close=finish)
