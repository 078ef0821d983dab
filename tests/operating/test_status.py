import json

import pytest

from tests.operating.tools import invoke
from tests.support.broker_faults import recreate_topic
from tests.support.s3_proxy import S3Proxy
from tests.support.sealing import manifests, seal_once

pytestmark = pytest.mark.partitions(1)


def test_status_tells_what_is_sealed_and_what_waits(deployment):
    deployment.produce(b"a", b"b")
    seal_once(deployment)
    deployment.produce(b"c")
    newest = manifests(deployment)[-1]

    report = json.loads(invoke(deployment, "status", "--json").stdout)

    events = report["partitions"][0]
    assert (events["topic"], events["end_offset"], events["lag_records"]) == (deployment.topics.events, 3, 1)
    assert events["time_to_loss_seconds"] + events["lag_seconds"] == pytest.approx(7 * 86_400, abs=5)
    assert events["last_sealed"]["manifest"] == newest.key
    assert events["checkpoint"] == {
        "origin": newest.log.origin,
        "size": 2,
        "root": newest.end.tree.root.hex(),
    }
    assert [(group["name"], group["running"], group["lag_records"]) for group in report["groups"]] == [
        (f"detect.{rule}", False, 3) for rule in ("allowlist", "credentials", "rejections", "pipeline")
    ]

    with S3Proxy(deployment.settings.archive.endpoint_url) as proxy:
        proxy.before = lambda *_: 403
        blind = invoke(deployment, "status", env=proxy.env)
    assert blind.exit_code == 4
    assert "unknown" in blind.stdout and "size 2" in blind.stdout and "AccessDenied" in blind.stderr


def test_nothing_in_a_topic_made_anew_counts_as_sealed(deployment):
    deployment.produce(b"a", b"b")
    seal_once(deployment)
    recreate_topic(deployment)
    deployment.produce(b"c", b"d", b"e")
    assert json.loads(invoke(deployment, "status", "--json").stdout)["partitions"][0]["lag_records"] == 3
