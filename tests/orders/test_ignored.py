"""The alert for a call that ran although a stop order stood."""

import json
from functools import partial

import pytest

from sealtrail.orders.book import OrderBook
from sealtrail.orders.format import Resume, Stop
from sealtrail.policy.load import parse_policy
from sealtrail.rules.pipeline.rule import PipelineRule
from sealtrail.rules.pipeline.stops import GRACE_MS
from sealtrail.rules.processor import Source
from tests.detect.driver import START_MS
from tests.detect.events import POLICY
from tests.detect.pipeline.driver import event
from tests.orders.fleet import call, wait_for_stop
from tests.support.waiting import wait_until

STOP = Stop("0123456789abcdef", "dana", agent="writer-*")
LATE = GRACE_MS + 1
tool_call = partial(event, kind="tool_call", tool_name="send", execution_status="started")


def alerts(value, after_ms, *orders, known_late=()):
    """`orders` are pairs of an order and its time. Those in `known_late` are only in a book read just now."""

    def read(max_age_seconds):
        book = OrderBook()
        for order, time_ms in [*(orders or [(STOP, 0)]), *(() if max_age_seconds else known_late)]:
            book.apply(order, START_MS + time_ms)
        return book

    rule = PipelineRule(parse_policy(POLICY), Source("events"), {}, read)
    rule.feed([(0, START_MS + after_ms, value, (), value)])
    return [alert.message for alert in rule.drain().alerts if alert.unmapped["kind"] == "stop_ignored"]


@pytest.mark.parametrize(
    ("fields", "after_ms", "count"),
    [
        ({}, LATE, 1),
        ({}, GRACE_MS, 0),
        ({"dated": -60}, LATE, 1),
        ({"agent": "researcher-1"}, LATE, 0),
        ({"agent": "researcher-1", "parent_agent_id": "writer-1"}, LATE, 1),
        ({"execution_status": "rejected"}, LATE, 0),
        ({"execution_status": "success", "intent_id": "began in time"}, LATE, 0),
        ({"execution_status": "success"}, LATE, 1),
        ({"intent_id": "no excuse"}, LATE, 1),
        ({"captured": "imported", "dated": -60}, 60_000, 0),
        ({"captured": "imported", "dated": 50}, 60_000, 1),
    ],
)
def test_only_a_call_that_began_after_the_grace_alerts(fields, after_ms, count):
    assert len(alerts(tool_call(**fields), after_ms)) == count


def test_the_brokers_times_decide_however_late_the_rule_runs():
    resumed = (Resume(STOP.id, "dana"), 10_000)
    assert alerts(tool_call(), 9999, (STOP, 0), resumed) == [
        f"Agent writer-1 called the tool send while stop order {STOP.id} stood."
    ]
    assert not alerts(tool_call(), 10_000, (STOP, 0), resumed)
    assert not alerts(tool_call(), 10_000, (STOP, 0), known_late=[resumed])
    assert not alerts(tool_call(), 9000, (Stop(STOP.id, "dana", tool="send", until_ms=START_MS + 9000), 0))


def test_a_damaged_tail_hides_no_call():
    assert alerts(tool_call()[:-3], LATE)


def test_the_detector_names_the_agent_that_acts_and_not_the_one_that_obeys(fleet):
    deployment, obedient = fleet.deployment, fleet.recorder()
    deployment.start("detect", "--rule", "pipeline")
    order = fleet.stop(agent=f"*-{fleet.mark}")
    wait_for_stop(obedient)

    def raised():
        call(obedient)
        deployment.produce(tool_call(agent=fleet.name("old")))
        found = (json.loads(one.value()) for one in deployment.consume(deployment.topics.alerts("pipeline")))
        return [alert["message"] for alert in found if alert["unmapped"]["kind"] == "stop_ignored"]

    assert wait_until(raised)[0].startswith(
        f"Agent {fleet.name('old')} called the tool send while stop order {order.id} stood."
    )
