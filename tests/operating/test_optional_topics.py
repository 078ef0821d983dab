"""A deployment of the first release takes up the optional topics and erasable content while it runs."""

import json

import pytest

from sealtrail.doctor.content import lifecycle_problems
from sealtrail.errors import UnavailableError
from sealtrail.events.codec import decode
from sealtrail.service import provision
from sealtrail.service.deployment import Actor, Deployment
from tests.detect.events import POLICY, call, calls, uid
from tests.detect.pipeline.driver import event
from tests.detect.test_two_topics import LEAK, parts
from tests.forward.receivers import SECRET, Receiver
from tests.operating.tools import doctor, failures, invoke
from tests.support import wait_until


def produce_split(deployment, *events):
    for value, headers in map(parts, events):
        deployment.produce(value, topic=deployment.topics.erasable_events, partition=0, headers=headers)


def rows(deployment, *command):
    result = invoke(deployment, *command, "--json")
    return result.exit_code, [json.loads(line) for line in result.stdout.splitlines()]


def acts(deployment):
    return [decode(message.value())["action"] for message in deployment.consume(deployment.topics.control)]


def sealed_topics(deployment):
    listing = deployment.s3.list_objects_v2(Bucket=deployment.bucket, Prefix="manifests/")
    return {entry["Key"].split("/")[1] for entry in listing.get("Contents", ())}


@pytest.mark.long
def test_running_processes_follow_the_switch_and_miss_nothing(make_deployment):
    deployment = make_deployment(1, optional_topics=False)
    topics = deployment.topics
    deployment.policy_file.write_text(POLICY)
    code, problems = doctor(deployment)
    assert code == 0 and "Run `sealtrail init`" in problems["features", "warning"]

    with Receiver() as receiver:
        forward = ["forward", "--to", "webhook", "--url", receiver.url, "--events"]
        running = [
            deployment.start("seal"),
            deployment.start("detect"),
            deployment.start(*forward, env={"SEALTRAIL_FORWARD_SECRET": SECRET}),
        ]
        follower = deployment.start("alerts", "--follow", "--json")

        def sent():
            return b"".join(request.body for request in receiver.accepted)

        deployment.produce(event(0, captured="imported"), call(tool="shell", arguments='"before"'))
        wait_until(lambda: b"before" in sent() and "shell" in follower.output() and sealed_topics(deployment))

        deployment.choose_erasable()
        assert failures(doctor(deployment)[1]) == {"content", "content_bucket"}
        assert "erasable from now on" in invoke(deployment, "init", "--yes").stdout
        leak = call(arguments='{"after": "[secret]"}', **LEAK)
        produce_split(
            deployment,
            event(1, captured="imported"),
            leak,
            call("writer-1", result_summary="[secret]", **LEAK),
        )
        [first] = deployment.consume(topics.alerts("allowlist"))
        deployment.produce(
            first.value().replace(first.key(), b"5" * 32).replace(b"shell", b"own"), topic=topics.sigma_alerts
        )
        wait_until(lambda: all(text in sent() for text in (b'"after"', b"raw_secret", b"5" * 32)))
        wait_until(lambda: "5" * 32 in follower.output())
        wait_until(lambda: {topics.erasable_events, topics.sigma_alerts} <= sealed_topics(deployment))
        assert rows(deployment, "verify")[1][0]["verdict"] == "intact"
        assert [process.stop() for process in running] == [0, 0, 0]

    assert "Nothing was changed" in invoke(deployment, "init").stdout
    assert acts(deployment).count("content_made_erasable") == 1
    live = {one["unmapped"]["kind"]: one for one in rows(deployment, "alerts")[1] if uid(one) != "5" * 32}
    assert set(live) == {"forbidden_tool", "raw_secret"}
    assert "after" in invoke(deployment, "alerts", "show", uid(live["raw_secret"])).stdout

    produce_split(deployment, *calls(20, rejected=20, agent="writer-2", arguments='"refused"'))
    [status] = rows(deployment, "status")[1]
    assert {group["name"]: group["lag_records"] for group in status["groups"]}["detect.allowlist"] == 20
    for command in ("detect", "seal"):
        assert deployment.run(command, "--once").returncode == 0
    assert "after" in invoke(deployment, "alerts", "show", uid(live["raw_secret"])).stdout
    [rate, *_] = [one for one in rows(deployment, "alerts")[1] if one["unmapped"]["kind"] == "rejection_rate"]
    assert "refused" in invoke(deployment, "alerts", "show", uid(rate)).stdout
    code, replayed = rows(deployment, "replay")
    assert code == 0 and {one["unmapped"]["replay"] for one in replayed} == {"sealed"}
    assert set(map(uid, live.values())) | {uid(rate)} <= set(map(uid, replayed))
    assert doctor(deployment)[0] == 0


def test_a_sealed_topic_that_is_gone_never_passes_in_silence(make_deployment):
    deployment = make_deployment(1)
    sigma = deployment.topics.sigma_alerts
    assert invoke(deployment, "seal", "--once").exit_code == 0
    deployment.admin.delete_topics([sigma])[sigma].result()
    wait_until(lambda: sigma not in deployment.admin.list_topics(timeout=60).topics)
    deployment.produce(call())

    sealing = invoke(deployment, "seal", "--once")
    assert sealing.exit_code == 2 and f"{sigma} was being sealed, and is gone" in sealing.stderr
    assert "web_search" in invoke(deployment, "cat").stdout
    assert b"unsealed_topic" in deployment.consume(deployment.topics.alerts("pipeline"))[0].value()
    assert failures(doctor(deployment)[1]) == {"features"}


def test_there_is_no_switch_without_its_bucket_or_its_act(make_deployment, monkeypatch):
    deployment = make_deployment(1)
    erasable = {"SEALTRAIL_PRIVACY_CONTENT": "Erasable"}
    unnamed = invoke(deployment, "init", "--yes", env=erasable)
    assert unnamed.exit_code == 2 and "archive.content_bucket is missing" in unnamed.stderr
    same = invoke(deployment, "init", env={**erasable, "SEALTRAIL_ARCHIVE_CONTENT_BUCKET": deployment.bucket})
    assert same.exit_code == 2 and "must not be archive.bucket" in same.stderr
    deployment.s3.create_bucket(Bucket=(unlocked := f"{deployment.bucket}-unlocked"))
    refused = invoke(
        deployment, "init", "--yes", env={**erasable, "SEALTRAIL_ARCHIVE_CONTENT_BUCKET": unlocked}
    )
    assert refused.exit_code == 1 and "has no Object Lock" in refused.stdout

    def refuse(*_, **__):
        raise UnavailableError("Kafka is away.")

    monkeypatch.setattr(provision, "record_act", refuse)
    deployment.choose_erasable()
    service = Deployment(deployment.settings)
    with pytest.raises(UnavailableError):
        provision.apply(service, Actor("operator"), provision.plan(service))
    assert deployment.topics.erasable_events not in deployment.admin.list_topics(timeout=60).topics


@pytest.mark.partitions(1)
def test_doctor_warns_of_a_long_retention_until_a_mode_is_chosen(deployment):
    years = {"SEALTRAIL_ARCHIVE_RETAIN_DAYS": "1096"}
    assert "1,096 days" in doctor(deployment, years)[1]["content", "warning"]
    assert ("content", "warning") not in doctor(deployment, {**years, "SEALTRAIL_PRIVACY_CONTENT": "LOCKED"})[
        1
    ]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"Filter": {"And": {"Prefix": ""}}}, []),
        ({"Filter": {"Prefix": "other/"}}, ["warning"]),
        ({"Status": "Disabled"}, ["warning"]),
        ({"Expiration": {"Days": 90}}, ["failed"]),
        ({"Expiration": {"Days": 400}}, ["warning"]),
        ({"Transitions": [{"Days": 30, "StorageClass": "DEEP_ARCHIVE"}]}, ["failed"]),
    ],
)
def test_content_must_expire_after_its_lock_and_never_go_cold(changes, expected):
    rule = {
        "Status": "Enabled",
        "Filter": {"Prefix": "content/"},
        "Expiration": {"Days": 92},
        "NoncurrentVersionExpiration": {"NoncurrentDays": 1},
    }
    assert [found.status for found in lifecycle_problems("b", "content/", [rule | changes], 90)] == expected
