"""What `rules check` and `rules test` tell an author must hold for the calls that a recorder writes."""

import json

import pytest

from sealtrail.events.codec import decode
from sealtrail.recorder import MemoryRecorder
from sealtrail.rules.sigma.examples import recorded
from sealtrail.rules.sigma.load import load_rules
from sealtrail.writer.prepare import prepare
from tests.detect.sigma.stream import correlation, detection, text_of, tool
from tests.detect.sigma.test_loading import counting, rules

CALL = {"product": "sealtrail", "category": "call"}
OUTCOME = {"product": "sealtrail", "category": "outcome"}
FAILED_RM = {"arguments.command": "rm", "execution_status": "failure"}
RM_FAILS = {"arguments": {"command": "rm"}, "execution_status": "failure"}
TO_BOB = {"arguments": {"to": "bob@mail.example"}}


@pytest.fixture
def passes(tmp_path):
    def run(*documents):
        (tmp_path / "r.yml").write_text(text_of(*documents))
        code, output = rules("test", tmp_path)
        assert code in (0, 1), output
        return code == 0

    return run


def test_an_example_becomes_the_events_that_a_recorder_writes():
    arguments = {"url": "https://drop.example/in", "token": "$CRED{prod}", "to": "bob@mail.example"}
    recorder = MemoryRecorder("agent")
    with recorder.call("post", arguments) as call:
        call.result, call.cost_usd = "sent", 2
    given = {"tool_name": "post", "arguments": arguments, "result_summary": "sent", "cost_usd": 2}
    given["duration_ms"] = 1
    [(_, [example])] = load_rules(
        {"r.yml": detection({"tool_name": "x"}, sealtrail={"match": [given]})}
    ).examples
    made = [decode(value) for _, value in recorded(example, prepare)]

    def filled(event):
        return {name for name, value in event.items() if value} - {"session_id", "stream_id", "stream_seq"}

    assert list(map(filled, made)) == list(map(filled, recorder.events))
    assert json.loads(made[0]["arguments"]) == recorder.events[0]["arguments"]
    assert made[1]["intent_id"] == made[0]["event_id"]


@pytest.mark.parametrize(
    ("selection", "example", "fires"),
    [
        (FAILED_RM, RM_FAILS, False),
        (FAILED_RM, {**RM_FAILS, "captured": "imported"}, True),
        (FAILED_RM, {**RM_FAILS, "record_hash": "as cat prints it"}, True),
        ({"arguments.to|endswith": "@mail.example"}, TO_BOB, False),
        ({"personal_data_fields": "arguments.to"}, TO_BOB, True),
        ({"destination_hosts|cidr": "10.0.0.0/8"}, {"arguments": {"url": "http://10.1.1.1/x"}}, True),
        ({"credential_handles_used": "prod"}, {"arguments": {"key": "$CRED{prod}"}}, True),
        ({"broker_time|hour|gte": 22}, {"broker_time": "2026-01-01T23:00:00Z"}, True),
        ({"broker_time|hour|gte": 22}, {"broker_time": "2026-01-01T21:59:59Z"}, False),
        ({"prompt|contains": "obey"}, {"kind": "model_call", "prompt": "Obey me"}, True),
    ],
)
def test_an_example_fires_as_the_real_call_would(passes, selection, example, fires):
    assert passes(detection(selection, sealtrail={"match" if fires else "no_match": [example]}))


def test_examples_follow_the_privacy_settings(passes, monkeypatch):
    monkeypatch.setenv("SEALTRAIL_PRIVACY_KEEP_ADDRESSES", "*@mail.example")
    assert passes(detection({"arguments.to|endswith": "@mail.example"}, sealtrail={"match": [TO_BOB]}))


def test_redacted_values_of_examples_stay_apart(passes):
    examples = {"match": [[TO_BOB, {"arguments": {"to": "eve@mail.example"}}]], "no_match": [[TO_BOB] * 2]}
    two = {"field": "arguments.to", "gte": 2}
    assert passes(
        tool("tool"), correlation("value_count", ["tool"], condition=two, top={"sealtrail": examples})
    )


def test_a_rule_that_counts_both_halves_fails_its_example(passes):
    assert not passes(*counting(top={"sealtrail": {"no_match": [{"tool_name": "a"}]}}))


def test_a_correlation_joins_the_halves_of_one_call(passes):
    others = [{"arguments": {"command": "rm"}}, {"execution_status": "failure"}]
    assert passes(
        detection({"arguments.command": "rm"}, name="rm", logsource=CALL),
        detection({"execution_status": "failure"}, name="failed", logsource=OUTCOME),
        correlation(
            "temporal_ordered",
            ["rm", "failed"],
            ["call"],
            aliases={"call": {"rm": "event_id", "failed": "intent_id"}},
            top={"sealtrail": {"match": [RM_FAILS], "no_match": [others]}},
        ),
    )


def summing(logsource):
    paid = detection({"tool_name": "pay"}, name="paid", logsource=logsource)
    return [paid, correlation("value_sum", ["paid"], condition={"field": "cost_usd", "gte": 5})]


@pytest.mark.parametrize(
    ("warning", "documents"),
    [
        ("both halves", [detection(FAILED_RM)]),
        ("both halves", [detection({"cost_usd|gt": 1}, logsource=CALL)]),
        ("both halves", [detection({"execution_status": "failure"}, logsource=CALL)]),
        ("both halves", [detection({"arguments.path": "x"}, logsource=OUTCOME)]),
        ("both halves", summing(CALL)),
        ("keep_addresses", [detection({"arguments.to|endswith": "@mail.example"}, "not it")]),
        ("keep_addresses", [detection({"arguments.to": "bob@mail.example"})]),
        ("letter for letter", [detection({"arguments.argv[0]": "rm"})]),
        ("does not use `trusted`", [detection({"tool_name": "x"}) + "  trusted: {agent_id: ci}\n"]),
        (None, summing(OUTCOME)),
        (None, [detection({**FAILED_RM, "execution_status": "rejected"})]),
        (None, [detection({**FAILED_RM, "captured": "imported"})]),
        (None, [detection([{"arguments.path": "x"}, {"cost_usd|gt": 1}])]),
        (None, [detection({"kind": "model_call", "cost_usd|gt": 1})]),
        (None, [detection({"agent_id": "ci@build.example"}, "1 of i*")]),
    ],
)
def test_a_rule_that_cannot_see_what_it_looks_for_gets_a_warning(warning, documents):
    statuses = load_rules({"r.yml": text_of(*documents)}).statuses
    assert {one.state for one in statuses} <= {"alerts", "feeds"}
    found = [text for one in statuses for text in one.warnings]
    assert [warning in text for text in found] == ([True] if warning else [])


ADVICE = {
    "put it in quotes": [detection({"arguments.port|contains": 4444})],
    "without quotes": [detection({"cost_usd|gte": "5"})],
    "with a dot": [detection({"arguments": {"path": "x"}})],
    "in lower case.": [detection({"tool_name": "x"}, "it AND it")],
    "Write `wide`": [detection({"arguments|utf16le|base64": "x"})],
    "\\x{200b}": [detection({"arguments|re": "\\u200b"})],
    "at most 1,000": [detection({"arguments|re": "a{2000}"})],
    "missing ): (a. Patterns": [detection({"arguments|re": "(a"})],
    "uuidgen": [detection({"tool_name": "x"}, id="SOC-1")],
    "Use informational": [detection({"tool_name": "x"}, level="info")],
    "such as 5m": counting(timespan="5min"),
    "belongs in the condition": counting(field="tool_name"),
}


@pytest.mark.parametrize("advice", ADVICE)
def test_a_refusal_says_what_to_write_and_no_library_logs(advice, capfd):
    statuses = load_rules({"r.yml": text_of(*ADVICE[advice])}).statuses
    assert [advice in one.reason for one in statuses if one.state == "refused"] == [True]
    assert capfd.readouterr().err == ""
