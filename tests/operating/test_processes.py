"""The real commands, each in a process of its own."""

import json
import re
import time
from pathlib import Path

import pytest

from sealtrail.gateway.tokens import editing, new_token
from sealtrail.monitoring.metrics import Metric
from tests.detect.events import call
from tests.forward.receivers import SECRET, Receiver, finding
from tests.operating.tools import Probe, alter
from tests.support import wait_until
from tests.support.notaries import Authority
from tests.support.s3_proxy import S3Proxy
from tests.support.sealing import seal_once, values

pytestmark = pytest.mark.partitions(1)

RULES = Path(__file__).parents[2] / "infra" / "prometheus" / "alerts.yml"
QUICK = {"SEALTRAIL_MONITOR_REFRESH_SECONDS": 0.5, "SEALTRAIL_SEALER_CHECKPOINT_SECONDS": 0.2}
MONITORED = ("--monitor-port", 0, "--json-logs")


def log_of(process):
    lines = [json.loads(line) for line in process.log().splitlines()]
    assert all(line.keys() == {"time", "level", "logger", "message"} for line in lines)
    return lines


def test_every_command_serves_what_the_rules_name_logs_json_and_stops_cleanly(deployment):
    with editing(deployment.folder / "gateway-tokens.json") as grants:
        grants["fleet"] = new_token(("*",))[1]
    alter(deployment, deployment.topics.control, {"cleanup.policy": "compact"})
    deployment.produce(forbidden := call(tool="forbidden"))
    with Receiver() as receiver, Authority(deployment.folder / "authority") as authority:
        receiver.script(then=503)
        env = QUICK | {"SEALTRAIL_FORWARD_SECRET": SECRET, "SEALTRAIL_ANCHOR_TSA_URLS": authority.url}
        commands = (
            ["run"],
            ["gateway", "--port", 0],
            ["forward", "--to", "webhook", "--name", "siem", "--url", receiver.url],
            ["alerts", "--follow"],
        )
        processes = [deployment.start(*words, *MONITORED, env=env) for words in commands]
        probes = run, gateway, forward, alerts = [Probe.of(process) for process in processes]

        wait_until(lambda: alerts.value("records_total", part="alerts") and alerts.get("/readyz")[0] == 200)
        wait_until(lambda: "HTTP 503" in forward.get("/readyz")[1])
        wait_until(lambda: forward.value("lag_records", part="forward.siem.alerts"))
        receiver.script()
        wait_until(lambda: forward.value("lag_records") == 0 and forward.value("records_total"))
        for probe in probes:
            probe.wait_until_ready()
        wait_until(lambda: run.value("alerts_total", part="detect.allowlist") == 1)
        wait_until(lambda: run.value("unsealed_records", topic=deployment.topics.events) == 1)
        wait_until(lambda: run.value("sealer_finding_timestamp_seconds", kind="topic_settings"))
        assert run.value("topic_unsafe", topic=deployment.topics.control) == 1
        assert run.value("topic_unsafe", topic=deployment.topics.events) == 0
        assert Probe(int(processes[1].output().rpartition(":")[2])).get("/openapi.json")[0] == 200
        assert gateway.value("responses_total", status=200) == 1

        samples = [sample for probe in probes for sample in probe.samples()]
        names = {sample.name for sample in samples if sample.name.startswith("sealtrail_")}
        assert names == {metric.served_name for metric in Metric}
        assert set(re.findall(r"sealtrail_\w+", RULES.read_text())) <= names
        assert set(re.findall(r'part="(.*?)"', RULES.read_text())) <= {s.labels.get("part") for s in samples}

        # Once a checkpoint covers the event, the sealer holds it, and must commit it on the way out.
        covering = re.compile(rb".*\.events/.*\n1\n").match
        wait_until(
            lambda: any(covering(m.value()) for m in deployment.consume(deployment.topics.checkpoints))
        )
        for process in processes:
            process.terminate()
        assert [process.wait(60) for process in processes] == [0] * len(commands)
    assert all(log_of(process) for process in processes)
    assert log_of(processes[0])[-1]["message"] == "The sealer and the detectors have stopped."
    assert values(deployment) == [forbidden]


@pytest.mark.long
def test_a_forwarder_delivers_and_is_ready_again_after_an_outage_that_ends_its_session(
    own_stack, make_deployment
):
    own_stack.up()
    deployment = make_deployment(1, stack=own_stack)
    env = QUICK | {"SEALTRAIL_FORWARD_SECRET": SECRET, "SEALTRAIL_KAFKA_TIMEOUT_SECONDS": 3}
    with Receiver() as receiver:
        process = deployment.start("forward", "--to", "webhook", "--url", receiver.url, *MONITORED, env=env)
        probe, alerts = Probe.of(process), deployment.topics.alerts("allowlist")
        deployment.produce(finding("before"), topic=alerts)
        wait_until(lambda: receiver.messages() and probe.value("records_total"))
        time.sleep(2)  # until that is committed, and a later lag is known
        wait_until(lambda: probe.value("lag_records") == 0)
        own_stack.brokers[0].kill()
        wait_until(lambda: "Trouble with Kafka" in process.log())
        wait_until(lambda: probe.value("lag_records") is None)
        assert "Kafka" in probe.get("/readyz")[1]
        time.sleep(7)  # its session lasts 6 s
        own_stack.up()
        deployment.produce(finding("after"), topic=alerts)
        wait_until(lambda: "after" in receiver.messages())
        probe.wait_until_ready()
        wait_until(lambda: probe.value("lag_records") == 0)
        assert process.stop() == 0


def test_time_to_loss_is_right_in_a_sealer_that_starts_while_s3_refuses(deployment):
    deployment.produce(b"sealed")
    seal_once(deployment)
    [unsealed] = deployment.produce(b"unsealed")
    alter(deployment, deployment.topics.events, {"retention.ms": "86400000"})
    deleted_at, events = unsealed.timestamp()[1] / 1000 + 86_400, deployment.topics.events
    with S3Proxy(deployment.settings.archive.endpoint_url) as proxy:
        proxy.before = lambda *_: 403
        sealer = deployment.start("seal", env=QUICK | proxy.env | {"SEALTRAIL_MONITOR_PORT": 0})
        probe = Probe.of(sealer)
        wait_until(lambda: probe.value("unsealed_records", topic=events) == 1)
        before, left, after = time.time(), probe.value("time_to_loss_seconds", topic=events), time.time()
        assert deleted_at - after - 0.001 <= left <= deleted_at - before + 0.001
        assert (probe.get("/healthz")[0], "AccessDenied" in probe.get("/readyz")[1]) == (200, True)

        proxy.before = lambda *_: None
        probe.wait_until_ready()
        assert sealer.stop() == 0


@pytest.mark.parametrize(("missing", "part"), [("sealer.key", "sealer"), ("policy.toml", "detectors")])
def test_run_stops_and_says_so_when_one_part_fails(deployment, missing, part):
    (deployment.folder / missing).unlink()
    process = deployment.start("run", "--json-logs")
    assert process.wait(120) == 2
    first, last = (line["message"] for line in log_of(process) if line["level"] == "error")
    assert first == f"The {part} failed, so all is stopping."
    assert missing in last
