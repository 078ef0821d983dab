import json
import random

import pytest

from sealtrail.rules.rejections import buffer, rates
from tests.detect.driver import Driver
from tests.detect.events import POLICY, call, calls, created, named
from tests.detect.ocsf import valid_finding

BOTH = [["researcher"], ["researcher-1"]]


def alerted(driver):
    return [named(finding, "agent") or named(finding, "role") for finding in created(driver.findings)]


@pytest.mark.parametrize(
    ("rejected", "total", "expected"), [(1, 1, []), (19, 19, []), (4, 20, []), (5, 20, BOTH)]
)
def test_more_than_a_fifth_of_at_least_twenty_calls(rejected, total, expected):
    assert alerted(Driver("rejections").feed(*calls(total, rejected=rejected)).idle_until(10)) == expected


def test_the_limits_are_settings():
    policy = POLICY + "[rejections]\nmax_percent = 5\nmin_calls = 10\nwindow_seconds = 600\n"
    driver = Driver("rejections", policy).feed(*calls(9, rejected=1)).feed(call(), at=590)
    assert alerted(driver.idle_until(600)) == BOTH


@pytest.mark.parametrize(("later", "expected"), [(305, BOTH), (585, BOTH), (595, [])])
def test_the_window_slides(later, expected):
    driver = Driver("rejections").feed(*calls(10, rejected=3), at=295).feed(*calls(10, rejected=3), at=later)
    assert alerted(driver.idle_until(1000)) == expected


def test_successes_that_leave_the_window_can_raise_the_rate():
    driver = Driver("rejections").feed(*calls(100, rejected=0)).feed(*calls(20, rejected=5), at=100)
    assert alerted(driver.idle_until(300)) == []
    assert alerted(driver.idle_until(310)) == BOTH


def test_the_agents_own_clock_changes_nothing():
    driver = Driver("rejections").feed(call(timestamp=2**62), *calls(19, rejected=5, timestamp=1))
    assert alerted(driver.idle_until(10)) == BOTH


def test_an_intent_and_its_outcome_are_one_call():
    intents = [call(status="started") for _ in range(20)]
    driver = Driver("rejections").feed(*intents, *calls(20, rejected=5, intent_id="i")).idle_until(10)
    assert alerted(driver) == BOTH
    assert driver.findings[0]["evidences"][0]["data"]["calls"] == 20


def test_a_role_alerts_when_none_of_its_agents_has_enough_calls():
    driver = Driver("rejections", partitions=4)
    for n in range(200):
        driver.feed(*calls(2, rejected=1, agent=f"writer-{n}"), partition=n % 4)
    assert alerted(driver.idle_until(10)) == [["writer"]]


def test_a_bucket_waits_for_the_slowest_partition():
    driver = Driver("rejections", partitions=2).feed(*calls(20, rejected=5)).idle_until(60, [0])
    driver.feed(*calls(20, rejected=0, agent="researcher-2"), partition=1)
    assert alerted(driver.idle_until(60)) == [["researcher-1"]]


def test_calls_that_follow_an_early_judgement_still_count_and_alert_once():
    driver = Driver("rejections").feed(*calls(19, rejected=4)).judge_now(1)
    assert alerted(driver) == []
    driver.restart()
    assert alerted(driver.feed(call(status="rejected"), at=2).judge_now(3)) == BOTH
    driver.feed(call(status="rejected"), at=4).idle_until(2000)
    assert [(finding["activity_name"], finding["count"]) for finding in driver.findings] == [
        *[("Create", 5)] * 2,
        *[("Close", 6)] * 2,
    ]
    assert set(driver.saved("judge")) == {"judged", "progress"}
    for finding in driver.findings:
        valid_finding(json.dumps(finding))


def test_agents_past_the_cap_still_count_for_their_role(monkeypatch):
    monkeypatch.setattr(rates, "MAX_WINDOW_AGENTS", 2)
    driver = Driver("rejections").feed(call("writer-1")).feed(*calls(20, rejected=5), at=10)
    assert alerted(driver.idle_until(2000)) == [["researcher"]]


def test_the_window_grows_with_agents_and_buckets_and_not_with_calls(monkeypatch):
    monkeypatch.setattr(rates, "MAX_TALLY_ROWS", 2)
    driver = Driver("rejections")
    for _ in range(20):
        driver.feed(call("writer-1"), call("writer-2"), call("researcher-1", status="rejected"))
    assert alerted(driver.idle_until(10)) == BOTH
    assert sum("window/" in entry for entry in driver.saved("judge")) == 3
    driver.restart()
    driver.feed(call("researcher-1", status="rejected"), at=10).idle_until(5000)
    assert [finding["evidences"][-1]["data"]["calls"] for finding in driver.findings[-2:]] == [1 + 20] * 2
    assert set(driver.saved("judge")) == {"judged", "progress"}


def test_a_lagging_partition_costs_bounded_memory_and_no_call(monkeypatch):
    logs = [[calls(9, rejected=3 * (n % 100 < 9), agent=f"writer-{p}") for n in range(200)] for p in range(3)]

    def findings():
        driver, most_waiting = Driver("rejections", partitions=3), 0
        for partition, log in enumerate(logs):
            for n, values in enumerate(log):
                driver.feed(*values, at=n * 100, partition=partition)
                most_waiting = max(most_waiting, sum("waiting/" in entry for entry in driver.saved("judge")))
                if n % 50 == 7:
                    driver.restart()
        return sorted(map(json.dumps, driver.idle_until(30_000).findings)), most_waiting

    expected, unbounded = findings()
    monkeypatch.setattr(buffer, "MAX_WAITING_BYTES", 6000)
    found, bounded = findings()
    assert len(found) == 16
    assert found == expected
    assert bounded <= 30 < 400 <= unbounded


@pytest.mark.parametrize("rule", ["allowlist", "rejections"])
@pytest.mark.parametrize("restart", [False, True])
def test_nothing_waits_for_a_clock_that_was_set_back(rule, restart):
    day = 86_400
    driver = (
        Driver(rule, partitions=2).feed(*calls(10, rejected=3, tool="shell"), at=day).idle_until(day + 10)
    )
    driver.feed(*calls(5, rejected=1), at=day + 10, partition=1)
    if restart:
        driver.restart()
    driver.feed(*calls(5, rejected=1), at=0).idle_until(5).idle_until(20)
    assert alerted(driver) == (BOTH if rule == "rejections" else [["researcher-1"]])
    closed = [finding for finding in driver.idle_until(1000).findings if finding["activity_name"] == "Close"]
    assert len(closed) == len(alerted(driver))


def test_a_partition_whose_broker_has_a_slow_clock_does_not_hurry_the_window():
    driver = Driver("rejections")
    for n in range(20):
        driver.idle_until(100 + n * 5).feed(call(status="rejected"), at=n * 5)
    assert alerted(driver.idle_until(220)) == BOTH


def test_interleaving_and_restarts_change_no_finding():
    chance = random.Random(1)
    logs = [
        [
            (at, call(f"researcher-{partition}", status="rejected" if chance.random() < 0.17 else "success"))
            for at in sorted(chance.uniform(0, 900) + 2000 * chance.randrange(3) for _ in range(300))
        ]
        for partition in range(3)
    ]

    def findings(seed):
        chance, driver = random.Random(seed), Driver("rejections", partitions=3)
        turns = [partition for partition, log in enumerate(logs) for _ in log]
        if seed:
            chance.shuffle(turns)
        readers = list(map(iter, logs))
        for partition in turns:
            at, value = next(readers[partition])
            driver.feed(value, at=at, partition=partition)
            if seed and chance.random() < 0.05:
                driver.restart()
        return sorted(map(json.dumps, driver.idle_until(10_000).findings))

    expected = findings(0)
    assert len(expected) > 8
    assert all(findings(seed) == expected for seed in range(1, 6))
