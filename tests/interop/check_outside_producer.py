"""`make interop`. The file's name keeps it out of `make test`, which needs no JDK."""

import json
import subprocess
from importlib import resources

import pytest

from sealtrail.kafka.client import partition_of
from tests.detect.events import POLICY, created, named
from tests.interop.programs import java_interop

pytestmark = pytest.mark.timeout(900)  # the first run downloads


@pytest.mark.partitions(3)
def test_a_java_producer_is_sealed_detected_and_read_back(deployment):
    def lines(*words):
        done = deployment.run(*words)
        assert done.returncode == 0, done.stderr
        return list(map(json.loads, done.stdout.splitlines()))

    deployment.policy_file.write_text(POLICY)
    servers, schemas = (
        deployment.settings.kafka.bootstrap_servers,
        resources.files("sealtrail.events") / "avsc",
    )
    subprocess.run([*java_interop("Produce.java"), servers, deployment.topics.events, schemas], check=True)
    lines("detect", "--once")
    lines("seal", "--once")

    findings = {
        found["finding_info"]["analytic"]["name"]: found for found in created(lines("alerts", "--json"))
    }
    assert findings.keys() == {"allowlist", "credentials"}
    assert named(findings["allowlist"], "tool") == ["shell"]
    assert named(findings["credentials"], "credential") == ["prod_db"]
    start, intent, outcome, end = rows = lines("cat")
    assert (start["kind"], end["kind"]) == ("session_start", "session_end")
    assert intent["arguments"] == {"command": "echo grüße $CRED{prod_db}"}
    assert (outcome["intent_id"], outcome["duration_ms"]) == (intent["event_id"], 12.5)
    assert {row["partition"] for row in rows} == {partition_of("researcher-java", 3)}
    report = json.loads(deployment.run("verify", "--deep", "--json").stdout)
    assert (report["verdict"], report["records"], report["problems"]) == ("intact", 4, [])
