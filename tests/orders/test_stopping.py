"""A stop reaches every way in which a tool runs."""

import asyncio
import json
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from sealtrail.errors import RefusedError
from sealtrail.events.codec import encode
from sealtrail.orders.book import OrderBook
from sealtrail.orders.format import Resume, Stop, format_order
from sealtrail.recorder import Recorder
from sealtrail.service import orders
from sealtrail.service.deployment import Actor
from sealtrail.service.session_stops import stop_session
from sealtrail.settings.load import load_settings
from sealtrail.writer.dispatcher import Dispatcher
from sealtrail.writer.known_stops import KnownStops
from sealtrail.writer.orders_reader import OrdersReader
from sealtrail.writer.prepare import prepare
from tests.approvals.desk import MAIL, Desk
from tests.integrations.test_claude_code import payload
from tests.orders.fleet import ENDS_WORK, RAN, call, wait_for_stop
from tests.recorder.outage import Outage
from tests.support.recording import dead_broker, events_in
from tests.support.waiting import wait_until


def test_the_commands_stop_list_and_resume_and_each_act_is_sealed(fleet):
    run, recorder, other = fleet.deployment.run, fleet.recorder(), fleet.recorder("writer")
    assert call(recorder) == RAN
    recorder.flush()
    stopped = run("stop", "--agent", f"c*-{fleet.mark}", "--reason", "Leaks files", "--by", "dana")
    [order_id] = stopped.stdout.splitlines()
    assert f"follow orders: {recorder.agent_id}\n" in stopped.stderr
    wait_for_stop(recorder)
    assert call(other) == RAN
    refused = fleet.calls_of(recorder)[-1]
    assert refused["execution_status"] == "rejected" and order_id in refused["rejection_reason"]

    rows = {row["id"]: row for row in map(json.loads, run("orders", "--json").stdout.splitlines())}
    assert (rows[order_id]["by"], rows[order_id]["reason"]) == ("dana", "Leaks files")
    assert run("resume", order_id, "--by", "eli").returncode == 0
    wait_until(lambda: call(recorder) == RAN)
    assert order_id not in run("orders").stdout
    assert "already" in run("resume", order_id).stdout
    assert "no stop order" in run("resume", "0" * 16).stderr
    acts = events_in(fleet.deployment, topic=fleet.deployment.topics.control)
    ours = [(act["action"], act["agent_id"]) for act in acts if json.loads(act["details"])["id"] == order_id]
    assert ours == [("stop", "dana"), ("resume", "eli")]


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--agent", " "],
        ["--agent", "a", "--agent", "b"],
        ["--credential", "ghp_" + "a1B2c3D4e5F6" * 3],
        ["--tool", "t", "--for", "2001-01-01"],
    ],
)
def test_a_stop_that_would_not_do_what_was_meant_is_refused(fleet, options):
    refused = fleet.deployment.run("stop", *options, "--reason", "r")
    assert (refused.returncode, refused.stdout) == (2, "")


@pytest.mark.parametrize("mode", ["block", "spool", "observe"])
@pytest.mark.parametrize("is_async", [False, True])
def test_the_very_first_call_of_a_later_recorder_is_refused(fleet, mode, is_async):
    async def search():
        return RAN

    fleet.stop(agent=fleet.name("coder"))
    recorder = fleet.recorder(mode=mode)
    assert ENDS_WORK in (asyncio.run(recorder.tool(search)()) if is_async else call(recorder))
    [refused] = wait_until(lambda: fleet.calls_of(recorder))
    assert refused["execution_status"] == "rejected"


def test_a_tool_and_a_credential_stop_for_a_time(fleet):
    @dataclass
    class Request:
        header: bytes

    tool, handle, recorder = fleet.name("send"), fleet.name("key"), fleet.recorder()
    fleet.stop(credential=f"$CRED{{{handle}}}")
    fleet.stop(tool=tool)
    wait_for_stop(recorder, tool)
    for argument in (f"Bearer $CRED{{{handle}}}", Request(b"$CRED{%b}" % handle.encode())):
        assert ENDS_WORK in call(recorder, value=[argument])
        assert ENDS_WORK in call(recorder, value=[object(), argument])
    with pytest.raises(RefusedError) as refusal:
        recorder.call("search", credential_handles_used=[handle]).begin()
    assert refusal.value.code == "stopped"
    assert call(recorder, key="$CRED{other}") == RAN
    acts = events_in(fleet.deployment, topic=fleet.deployment.topics.control)
    assert handle in [json.loads(act["details"]).get("credential") for act in acts]
    fleet.stop(agent=recorder.agent_id, until_ns=time.time_ns() + 3 * 10**9)
    wait_for_stop(recorder)
    wait_until(lambda: call(recorder) == RAN)


def test_work_that_a_stopped_session_handed_on_stops_too(fleet):
    first, second, third = (fleet.recorder(name) for name in ("first", "second", "third"))
    with first.session(fleet.name("plan")), second.session(), third.session():
        fleet.stop(session=fleet.name("plan"))
        wait_for_stop(third)
        assert ENDS_WORK in call(second)
    with first.session(), third.session():
        assert call(third) == RAN


def test_hand_offs_are_followed_through_other_processes(fleet):
    """Events that name their parents outside any `session` stand for those of other processes."""
    names = [fleet.name(name) for name in ("a", "b", "c", "d")]
    recorders = [fleet.recorder(name) for name in "bcd"]

    def work(place):
        parent = {"parent_agent_id": names[place], "parent_session_id": names[place]}
        return recorders[place].tool(lambda: RAN, session_id=names[place + 1], **parent)()

    assert [work(place) for place in range(3)] == [RAN] * 3
    order = fleet.stop(session=names[0])
    wait_until(lambda: ENDS_WORK in work(0))
    assert work(2) == RAN
    assert len(orders.pursue(fleet.service, Actor("dana"), order).handed_to) == 3
    wait_until(lambda: ENDS_WORK in work(2))
    assert [row.id for row in orders.standing_orders(fleet.service)].count(order.id) == 1
    fleet.resume(order.id)
    wait_until(lambda: work(2) == RAN)


def test_a_rule_stops_one_session_also_by_its_pseudonym(fleet):
    recorder, other = fleet.recorder(), fleet.recorder("other")
    with recorder.session("ann@example.com"):
        call(recorder)
        session_id = fleet.calls_of(recorder)[0]["session_id"]
        assert "ann" not in session_id
        match = {"rule": "Leak", "alert_uid": "a1", "agent_id": recorder.agent_id}
        match["time_ms"] = time.time_ns() // 10**6
        order_id = stop_session(fleet.service, session_id=session_id, **match)
        wait_for_stop(recorder)
    assert call(recorder) == RAN
    with other.session("ann@example.com"):
        assert call(other) == RAN
    assert stop_session(fleet.service, session_id="", **match) is None
    assert fleet.resume(order_id)
    assert stop_session(fleet.service, session_id=session_id, **match) == order_id
    with recorder.session("ann@example.com"):
        wait_until(lambda: call(recorder) == RAN)


def test_junk_and_what_a_detector_may_not_order_change_nothing(fleet):
    deployment, topics, recorder = fleet.deployment, fleet.deployment.topics, fleet.recorder()
    order = fleet.stop(tool=fleet.name("send"))
    for key, value in map(format_order, (Resume(order.id, "x"), Stop("1" * 16, "x", agent="*"))):
        deployment.produce(value, None, topic=topics.session_stops, key=key)
    deployment.produce(b"\xff", b"{}", b"[" * 5000, None, topic=topics.orders, key=b"junk")
    fleet.stop(tool=fleet.name("last"))
    wait_for_stop(recorder, fleet.name("last"))
    assert ENDS_WORK in call(recorder, fleet.name("send")) and call(recorder) == RAN
    assert order.id in [row.id for row in orders.standing_orders(fleet.service)]


def test_an_order_that_comes_while_the_intent_is_on_its_way_stops_the_tool(fleet, monkeypatch):
    recorder, witness, wait = fleet.recorder(), fleet.recorder(), Dispatcher.wait

    def slowly(dispatcher, delivery):
        monkeypatch.undo()
        fleet.stop(agent=recorder.agent_id)
        wait_for_stop(witness)
        wait(dispatcher, delivery)

    monkeypatch.setattr(Dispatcher, "wait", slowly)
    assert ENDS_WORK in call(recorder, "send")
    sent = [event["execution_status"] for event in fleet.calls_of(recorder) if event["tool_name"] == "send"]
    assert sent == ["started", "rejected"]


def test_a_call_that_waits_for_approval_is_refused_at_once(fleet, tmp_path):
    desk = Desk(tmp_path)
    settings = replace(desk.settings(wait_seconds=600), kafka=fleet.deployment.settings.kafka)
    recorder = fleet.recorder("mailer", config=settings)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(call, recorder, "send_email", **MAIL)
        wait_until(lambda: events_in(fleet.deployment, "approval"))
        fleet.stop(agent=recorder.agent_id)
        assert waiting.result(30).startswith("Refused: an operator has stopped")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_follows_orders_by_itself(fleet):
    recorder, forking = fleet.recorder(), multiprocessing.get_context("fork")
    assert call(recorder) == RAN
    go = forking.Event()

    def work():
        go.wait(60)
        raise SystemExit(0 if ENDS_WORK in call(recorder) else 1)

    (child := forking.Process(target=work)).start()
    fleet.stop(agent=recorder.agent_id)
    go.set()
    child.join(60)
    assert child.exitcode == 0


def test_recorders_share_one_reader_and_the_last_to_close_ends_it(fleet):
    def readers():
        return sum(thread.name == "sealtrail-orders" for thread in threading.enumerate())

    wait_until(lambda: readers() == 0)
    assert {call(fleet.recorder(f"agent{number}")) for number in range(20)} == {RAN}
    assert readers() == 1
    fleet.close()
    wait_until(lambda: readers() == 0)


def test_the_hook_blocks_a_stopped_tool_also_in_observe_mode(fleet):
    fleet.stop(session=fleet.name("s"))
    for session, code in ((fleet.name("s"), 2), ("another", 0)):
        options = {"input": payload(session_id=session), "env": {"SEALTRAIL_RECORDER_MODE": "observe"}}
        hook = fleet.deployment.run("hook", "claude-code", **options)
        assert (hook.returncode, ENDS_WORK in hook.stderr) == (code, bool(code))


def test_a_process_that_starts_while_kafka_is_away_obeys_the_stops_that_its_host_knew(fleet, monkeypatch):
    fleet.stop(tool=fleet.name("send"))
    wait_for_stop(fleet.recorder(), fleet.name("send"))
    KnownStops(fleet.deployment.settings.kafka).add_to(known := OrderBook())
    with dead_broker() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        settings = load_settings(fleet.deployment.config)
        KnownStops(settings.kafka).save(known)  # under the dead broker's address
        with Recorder("late", config=settings, mode="spool") as recorder:
            assert ENDS_WORK in call(recorder, fleet.name("send"))
            assert call(recorder) == RAN
        failed = fleet.deployment.run("stop", "--agent", "x", "--reason", "r")
        assert (failed.returncode, failed.stdout) == (4, "")


def test_a_call_that_waits_out_an_outage_does_not_overtake_the_orders(fleet, monkeypatch):
    fleet.stop(agent=fleet.name("coder"))
    load = OrdersReader._load
    monkeypatch.setattr(OrdersReader, "_load", lambda *given: time.sleep(1.5) or load(*given))
    with closing(Outage(fleet.deployment.settings)) as outage, ThreadPoolExecutor() as pool:
        recorder = fleet.recorder(config=outage.settings())
        waiting = pool.submit(call, recorder)
        wait_until(lambda: recorder._stops.reader.state == "offline")
        outage.end()
        assert ENDS_WORK in waiting.result(60)
        recorder.close()


def test_a_deployment_without_the_topics_works_as_before_and_is_told_the_step(make_deployment, caplog):
    deployment = make_deployment(1, optional_topics=False)
    with Recorder("coder", config=deployment.settings) as recorder:
        assert call(recorder) == RAN
    assert not caplog.records
    refused = deployment.run("stop", "--agent", "*", "--reason", "r")
    assert (refused.returncode, refused.stdout) == (2, "") and "sealtrail init" in refused.stderr
    assert not deployment.consume(deployment.topics.control)
    assert deployment.run("init", "--yes").returncode == 0
    assert "no topic for orders" in deployment.run("stop", "--agent", "*", "--reason", "r").stderr


def test_stop_names_the_agents_that_will_not_obey(fleet):
    old, imported, good = (fleet.name(name) for name in ("old", "imported", "good"))
    event = {"kind": "tool_call", "tool_name": "t", "execution_status": "started", "stream_id": "1"}
    fleet.deployment.produce(
        encode(prepare({**event, "agent_id": old})),
        encode(prepare({**event, "agent_id": imported, "captured": "imported"})),
        encode(prepare({**event, "agent_id": "not named"})),
    )
    call(fleet.recorder("good"))
    lines = fleet.deployment.run("stop", "--agent", f"*-{fleet.mark}", "--reason", "r").stderr.splitlines()
    said = {line.rpartition(": ")[2]: line for line in lines}
    assert "will not obey" in said[old] and "imported after" in said[imported]
    assert "follow orders" in said[good] and "not named" not in said
