import json
import math
import socket
import threading
import time
from types import SimpleNamespace

import click
import pytest
from msgspec.structs import replace

from sealtrail.base.partition import Partition
from sealtrail.cli.monitoring import monitoring
from sealtrail.cli.output import log, start_logging
from sealtrail.errors import ConfigError
from sealtrail.kafka.lag import Backlog, LagReader
from sealtrail.monitoring.monitor import Heartbeat, Monitor
from sealtrail.monitoring.server import MonitorServer
from sealtrail.monitoring.watches import SealerWatch
from sealtrail.settings.sections import MonitorSettings, Settings
from tests.operating.tools import Probe
from tests.support import wait_until
from tests.support.recording import dead_broker

WEEK = 7 * 86_400


@pytest.fixture
def served():
    monitor = Monitor(MonitorSettings(refresh_seconds=0.1), threading.Event(), served=True)
    with MonitorServer(monitor, "127.0.0.1", 0) as server:
        yield monitor, Probe(server.server_address[1])
    monitor.close()


@pytest.fixture
def context():
    handlers = log.handlers
    with click.Context(click.Command("any")) as ctx:
        yield ctx
    log.handlers = handlers


def test_trouble_makes_a_process_unready_and_only_a_stuck_loop_unhealthy(served):
    monitor, probe = served

    def states():
        return probe.get("/healthz")[0], probe.get("/readyz")[0]

    assert states() == (200, 503)
    monitor.add("part", heartbeat := Heartbeat())
    assert states() == (200, 503)
    heartbeat.beat()
    assert states() == (200, 200)
    heartbeat.beat("S3 is away.")
    assert states() == (200, 503)
    assert json.loads(probe.get("/readyz")[1]) == {"ok": False, "problems": {"part": "S3 is away."}}
    heartbeat.beat()
    heartbeat.last_beat -= 301
    assert (states(), probe.value("healthy"), probe.value("ready")) == ((503, 503), 0, 0)
    heartbeat.beat()
    monitor.stop.set()
    assert (states(), probe.get("/other")[0]) == ((200, 503), 404)


@pytest.mark.parametrize(
    ("oldest_at", "deleted", "retention", "left"),
    [
        (900, 0, 500, 300),
        (None, 0, 500, 400),
        (9999, 0, 500, 400),
        (900, 1, 500, 0),
        (1, 0, 500, 0),
        (900, 0, math.inf, math.inf),
    ],
)
def test_time_to_loss_100_seconds_after_a_probe(oldest_at, deleted, retention, left):
    assert Backlog(9, 1, deleted, oldest_at, seen_at=1000).seconds_to_loss(retention, now=1100) == left


@pytest.mark.partitions(1)
def test_time_to_loss_goes_on_falling_while_kafka_is_away(deployment, served):
    monitor, probe = served
    deployment.produce(b"sealed")
    [unsealed] = deployment.produce(b"unsealed")
    deleted_at = unsealed.timestamp()[1] / 1000 + WEEK
    watch = SealerWatch(monitor, deployment.settings)
    watch.stepped(
        SimpleNamespace(records_read=2, errors=[], sealed_to={Partition(deployment.topics.events, 0): 1})
    )
    wait_until(lambda: probe.value("unsealed_records") == 1)

    with dead_broker() as env:
        servers = env["SEALTRAIL_KAFKA_BOOTSTRAP_SERVERS"]
        away = LagReader(replace(deployment.settings.kafka, bootstrap_servers=servers, timeout_seconds=1))
        watch._open_client = lambda: away
        wait_until(lambda: "Kafka at" in probe.get("/readyz")[1])
        before, left, after = time.time(), probe.value("time_to_loss_seconds"), time.time()
        monitor.close()
    assert deleted_at - after - 0.001 <= left <= deleted_at - before + 0.001


def test_a_taken_port_stops_only_a_process_that_asked_for_it(context):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port, stop = taken.getsockname()[1], threading.Event()
        shared = Settings(monitor=MonitorSettings(port=port))
        for settings, once, is_served in (
            (Settings(), False, False),
            (shared, True, False),
            (shared, False, True),
        ):
            with monitoring(settings, stop, once=once) as monitor:
                assert monitor.served == is_served
        context.meta["monitor_port"] = port
        with pytest.raises(ConfigError, match="--monitor-port"), monitoring(shared, stop):
            pass


def test_a_crash_is_logged_as_json_without_its_text(context, capsys):
    start_logging(as_json=True)
    quoted = "an event's contents"
    with pytest.raises(SystemExit), monitoring(Settings(), threading.Event()):
        raise ValueError(quoted)
    logged = capsys.readouterr().err
    assert json.loads(logged)["message"] == "The process failed with ValueError."
    assert quoted not in logged
