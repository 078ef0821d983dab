import pytest

from sealtrail.errors import FormatError, UnavailableError
from sealtrail.writer import event_writer as writer_module
from sealtrail.writer.event_writer import EventWriter
from sealtrail.writer.kafka_sink import KafkaSink
from tests.support.recording import assert_whole_streams, events_in

LINE = {"kind": "log", "agent_id": "a"}


def test_a_malformed_event_leaves_no_hole_and_idle_streams_are_closed(deployment, monkeypatch):
    monkeypatch.setattr(writer_module, "MAX_OPEN_STREAMS", 2)
    with EventWriter(KafkaSink(deployment.settings.kafka, deployment.topics.events)) as writer:
        for agent in "abacb":
            writer.write({**LINE, "agent_id": agent})
            with pytest.raises(FormatError):
                writer.write({**LINE, "agent_id": agent, "severity": "loud"})
    streams = assert_whole_streams(events_in(deployment)).values()
    assert sorted((stream[0]["agent_id"], len(stream)) for stream in streams) == [
        ("a", 3),
        ("b", 2),
        ("b", 2),
        ("c", 2),
    ]


def test_a_full_queue_refuses_and_the_stream_shows_the_loss(deployment):
    kafka = deployment.settings.kafka
    kafka.client["queue.buffering.max.kbytes"] = 16
    with EventWriter(KafkaSink(kafka, deployment.topics.events)) as writer:
        with pytest.raises(UnavailableError, match="queue is full"):
            writer.write({**LINE, "message": "x" * 20_000})
        writer.confirm(writer.write(LINE))
    line, close = events_in(deployment)
    assert (line["stream_seq"], close["stream_seq"], close["dropped"]) == (1, 2, 1)
