import pytest

from sealtrail.chain.keys import SigningKey
from sealtrail.events.signing import sign_event
from sealtrail.kafka.client import partition_of
from sealtrail.stack import demo
from tests.detect.events import POLICY, created
from tests.detect.ocsf import valid_finding
from tests.detect.pipeline.driver import event
from tests.support import wait_until


def published(deployment):
    return [valid_finding(m.value()) for m in deployment.consume(deployment.topics.alerts("pipeline"))]


def watch(deployment):
    result = deployment.run("detect", "--once", "--rule", "pipeline")
    assert result.returncode == 0, result.stderr
    return published(deployment)


def test_the_demos_fleet_gives_no_finding(deployment):
    deployment.policy_file.write_text(demo.POLICY)
    demo.run_fleet(deployment.settings)
    assert watch(deployment) == []


@pytest.mark.long
def test_importing_real_calls_gives_no_finding(shared_data, deployment):
    assert deployment.run("ingest", shared_data / "tool-calls.jsonl").returncode == 0
    assert watch(deployment) == []


@pytest.mark.partitions(7)
def test_an_agent_is_expected_where_the_producer_puts_it(deployment):
    for agent in ["a", "ab", "abc", "abcd", "agent-1", "代理-7", "researcher-0042", "x" * 301]:
        assert deployment.produce(b"", key=agent)[0].partition() == partition_of(agent, 7)


@pytest.mark.partitions(2)
def test_each_trouble_is_published_once_across_a_restart(deployment):
    key = SigningKey.generate("k")
    signers = f'[signers.k]\nagents = ["writer-2"]\nkeys = ["{key.public.format()}"]\n'
    deployment.policy_file.write_text(f'{POLICY}{signers}[max_silence_seconds]\n"writer-9" = 1\n')
    signed = event(agent="writer-2", captured="imported")
    deployment.produce(signed, headers=[sign_event(key, signed)], partition=1)
    deployment.produce(signed, headers=[sign_event(key, b"another")], partition=1)
    deployment.produce(b"junk", *(event(n, captured="imported") for n in (0, 1)), partition=0)
    running = deployment.start("detect", "--rule", "pipeline")
    wait_until(lambda: len(published(deployment)) == 3)
    assert running.stop() == 0
    deployment.produce(b"junk", *(event(n, captured="imported") for n in (2, 5)), partition=0)
    findings = watch(deployment)
    assert len(created(findings)) == 4
    assert {finding["unmapped"]["kind"]: finding["count"] for finding in findings} == {
        "undecodable_record": 2,
        "bad_signature": 1,
        "silent_agent": 1,
        "stream_hole": 2,
    }
