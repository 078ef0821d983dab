"""The rules on a deployment that has both events topics."""

import json

import pytest

from sealtrail.base.times import Span
from sealtrail.chain.keys import SigningKey
from sealtrail.detect import merge
from sealtrail.events.codec import decode
from sealtrail.events.content import CONTENT_HEADER, split
from sealtrail.events.marks import EVENTS_DROPPED
from sealtrail.events.signing import sign_event
from sealtrail.kafka.client import partition_of
from sealtrail.kafka.runner import Interrupted
from sealtrail.policy.load import parse_policy
from sealtrail.service.deployment import Deployment
from sealtrail.service.detect import replay
from sealtrail.settings.sections import Settings
from tests.detect.driver import START_MS, Driver
from tests.detect.events import POLICY, call, calls, created, uid
from tests.detect.pipeline import driver as pipeline
from tests.detect.pipeline.driver import event
from tests.verify import erasable

EXPECTED = '[max_silence_seconds]\n"writer-1" = 60\n'
LEAK = {"secret_fingerprints": ["f"]}


def parts(whole):
    value, header = split(decode(whole))
    return value, [(CONTENT_HEADER, header)] if header else []


def feed_split(driver, *events, **where):
    for value, headers in map(parts, events):
        driver.feed(value, headers=headers, erasable=True, **where)
    return driver


def kinds(driver):
    return [finding["unmapped"]["kind"] for finding in created(driver.findings)]


def test_the_first_topic_keeps_its_ids_and_the_same_place_in_the_second_gets_another():
    forbidden = call(tool="shell")
    [alone] = Driver("allowlist").feed(forbidden).findings
    first, second = feed_split(Driver("allowlist").switch().feed(forbidden), forbidden).findings
    assert first == alone and uid(second) != uid(first)
    assert second["evidences"][0]["data"]["topic"] == "test.events.erasable"


def test_a_raw_secret_is_judged_on_the_content_and_junk_hides_none():
    driver = feed_split(Driver("credentials").switch(), call(result_summary="[secret]", **LEAK))
    assert kinds(driver) == []
    assert kinds(feed_split(driver, call(arguments='{"q": "[secret]"}', **LEAK))) == ["raw_secret"]
    value, _ = parts(call("writer-1", result_summary="[secret]", **LEAK))
    driver.feed(value, headers=[(CONTENT_HEADER, b"junk")], erasable=True)
    assert kinds(driver) == ["raw_secret"] * 2


def test_a_content_header_means_nothing_on_the_first_topic():
    value, headers = parts(call(result_summary="[secret]", **LEAK))
    assert kinds(Driver("credentials").switch().feed(value, headers=headers)) == ["raw_secret"]


@pytest.mark.parametrize("rule", ["allowlist", "credentials", "rejections", "pipeline"])
def test_no_content_reaches_an_alert_or_the_state(rule):
    text = {
        "arguments": '{"MARKED": "[secret]"}',
        "result_summary": "MARKED",
        "attributes": '{"a": "MARKED"}',
    }
    events = calls(20, rejected=20, tool="shell", credential_handles_used=["key"], **text, **LEAK)
    driver = feed_split(Driver(rule).switch(), *events, event(5, kind="error", message="MARKED")).idle_until(
        100
    )
    assert driver.findings
    kafka = driver.kafka
    written = [
        *kafka.alerts,
        *kafka.state,
        *kafka.state.values(),
        *(r.value for r in kafka.logs[kafka.tallies]),
    ]
    assert not any(b"MARKED" in value for value in written)


def test_a_rate_adds_up_both_topics_also_across_the_switch():
    driver = Driver("rejections", partitions=2).feed(*calls(10, rejected=3)).idle_until(10).switch(at=20)
    assert kinds(feed_split(driver, *calls(10, rejected=3), at=21).idle_until(30)) == ["rejection_rate"] * 2


@pytest.mark.parametrize("lagging", [0, 1])
def test_a_rate_waits_for_each_erasable_partition(lagging):
    driver = Driver("rejections", partitions=2).switch().feed(*calls(20, rejected=5))
    kafka = driver.kafka
    kafka.now_ms, kafka.lagging = START_MS + 20_000, {kafka.erasable[lagging]}
    for _ in range(2):
        driver._assignment.advance_idle()
        driver._settle().restart()
    kafka.lagging = set()
    assert kinds(feed_split(driver, *calls(10, rejected=0), partition=lagging).idle_until(30)) == []


def test_a_running_rule_starts_anew_before_time_passes_once_the_topic_is_there(monkeypatch):
    monkeypatch.setattr("sealtrail.kafka.optional.CHECK_SECONDS", 0)
    driver = pipeline.Driver(EXPECTED, restarts=False).feed(event(0))
    driver.kafka.erasable = [driver.kafka.events[0]._replace(topic=driver.kafka.topics.erasable_events)]
    with pytest.raises(Interrupted):
        driver.idle_until(100)
    assert driver.findings == []


def test_a_topic_that_disappears_is_reported():
    driver = feed_split(Driver("allowlist").switch(), call())
    driver.kafka.erasable = []
    driver.restart()
    assert kinds(driver.feed(call())) == ["unjudged_records"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_stream_and_an_expected_agent_go_on_in_the_erasable_topic(restarts):
    driver = pipeline.Driver(EXPECTED, restarts=restarts).feed(event(0), event(1)).switch(at=1)
    for number in (2, 3, 4):
        feed_split(driver, event(number), at=number * 40 - 40).idle_until(number * 40 - 1)
    assert driver.alerts() == []
    feed_split(driver, event(6), at=160).idle_until(300)
    assert driver.alerts() == [("silent_agent", 1), ("stream_hole", 1)]
    assert {f["evidences"][0]["data"]["topic"] for f in driver.findings} == {"test.events.erasable"}


def test_an_expected_agent_is_heard_where_the_erasable_topic_has_more_partitions():
    driver = pipeline.Driver(EXPECTED).switch(partitions=3)
    feed_split(driver, event(), at=50, partition=partition_of("writer-1", 3))
    assert driver.idle_until(100).alerts() == []


@pytest.mark.parametrize("slow", ["events", "erasable"])
def test_after_a_pause_neither_topic_is_judged_ahead_of_the_other(slow, monkeypatch):
    monkeypatch.setattr(merge, "MAX_WAITING_BATCHES", 2)
    driver = pipeline.Driver(EXPECTED, restarts=False).switch()
    kafka = driver.kafka
    behind, ahead = kafka.events + kafka.erasable if slow == "events" else kafka.erasable + kafka.events
    kafka.batch_records = {behind: 1, ahead: 10}
    for step in range(60):
        kafka.now_ms = START_MS + step * 20_000
        kafka.append(ahead, event(step, agent="writer-2", dated=step * 20))
        if not 30 <= step < 40:
            kafka.append(behind, event(dated=step * 20))
    driver._settle()
    [silence] = [f for f in created(driver.findings) if f["unmapped"]["kind"] != "locked_content"]
    assert abs(silence["time"] - (START_MS + 29 * 20_000 + 60_000)) <= 20_000


def test_an_agent_that_still_sends_whole_events_is_named_once():
    driver = pipeline.Driver().feed(event(0)).switch(at=100).feed(event(1), at=125)
    assert driver.alerts() == []
    driver.feed(event(2), event(3), at=140).feed(event(4), at=150)
    assert feed_split(driver, event(agent="writer-2"), at=150).report_counts().alerts() == [
        ("locked_content", 3)
    ]


def test_a_malformed_header_is_reported_and_the_envelope_still_counts():
    driver = pipeline.Driver().switch()
    header = parts(event())[1]
    junk = [[(CONTENT_HEADER, b"")], [(CONTENT_HEADER, header[0][1][:-3])], header * 2]
    for number, headers in enumerate(junk):
        driver.feed(parts(event(number))[0], headers=headers, erasable=True)
    driver.feed(event(3, message="said twice"), headers=header, erasable=True)
    assert feed_split(driver, event(4)).idle_until(100).report_counts().alerts() == [("malformed_content", 4)]


def test_a_signature_covers_the_content_and_drops_are_read_from_it():
    key = SigningKey.generate("writers")
    signers = f'[signers.writers]\nagents = ["writer-*"]\nkeys = ["{key.public.format()}"]\n'
    driver = pipeline.Driver(signers).switch()
    value, headers = parts(
        event(kind="error", error_type=EVENTS_DROPPED, attributes=json.dumps({"dropped": 7}))
    )
    driver.feed(value, headers=[*headers, sign_event(key, value, headers[0][1])], erasable=True)
    assert driver.alerts() == [("declared_drops", 7)]
    value, headers = parts(event())
    driver.feed(value, headers=[*parts(event())[1], sign_event(key, value, headers[0][1])], erasable=True)
    driver.feed(value, headers=[*headers, sign_event(key, value)], erasable=True)
    assert driver.report_counts().alerts() == [("bad_signature", 2), ("declared_drops", 7)]


def test_a_replay_says_what_it_cannot_judge_once_content_is_gone():
    harmless = erasable.call(
        "x", agent_id="writer-1", tool_name="web_search", result_summary="[secret]", **LEAK
    )
    chains = erasable.Erasable([{**harmless, "credential_handles_used": ["key"]}, erasable.call("plain")])

    def replayed():
        found = {}
        summary = replay(
            Deployment(Settings()),
            chains.buckets().open(),
            Span(),
            lambda status, alert: found.update({alert.unmapped["kind"]: status}),
            ["credentials"],
            parse_policy(POLICY),
        )
        return found, summary.without_content, summary.is_complete

    assert replayed() == ({"unapproved_credential": "would_fire"}, {}, True)
    chains.excise(0, [1])
    assert replayed() == ({"unapproved_credential": "would_fire"}, {}, True)
    chains.excise(0, [0])
    assert replayed() == (
        {"unapproved_credential": "would_fire", "raw_secret": "no_content"},
        {"credentials": 1},
        False,
    )
