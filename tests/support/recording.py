"""Helpers for tests of the ways in."""

import socket
from collections import defaultdict
from contextlib import contextmanager

from sealtrail.events.codec import decode


def events_in(deployment, kind=None, *, topic=None):
    events = [decode(message.value()) for message in deployment.consume(topic)]
    return [event for event in events if kind in (None, event["kind"])]


def acts_in(deployment):
    """The control topic's events, without the readings."""
    events = events_in(deployment, topic=deployment.topics.control)
    return [event for event in events if event.get("action") != "read"]


def assert_whole_streams(events):
    """Each stream counts from 0 in the order given, and ends with a close that dropped nothing."""
    streams = defaultdict(list)
    for event in events:
        streams[event["stream_id"]].append(event)
    assert streams
    for stream in streams.values():
        assert [event["stream_seq"] for event in stream] == list(range(len(stream)))
        assert len({event["agent_id"] for event in stream}) == 1
        assert (stream[-1]["kind"], stream[-1]["dropped"]) == ("stream_close", 0)
    return streams


@contextmanager
def dead_broker():
    """Yield the variables for a broker that is down: a port that is held, and takes no connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield {
            "SEALTRAIL_KAFKA_BOOTSTRAP_SERVERS": f"127.0.0.1:{held.getsockname()[1]}",
            "SEALTRAIL_KAFKA_TIMEOUT_SECONDS": "1",
        }
