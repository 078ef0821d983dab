"""What the redactor learns from a whole call: values that come again, and fields that the caller declares."""

import base64
import html
import json
from urllib.parse import quote

import pytest

from sealtrail.privacy.factory import open_redactor
from sealtrail.privacy.finders import repeats
from sealtrail.privacy.marks import WITHHELD
from sealtrail.recorder import MemoryRecorder
from tests.privacy.test_events import recorded

PASSWORD = 'Xq7 "p@ss.word"/2'


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (f"login failed for bob/{PASSWORD}", "login failed for bob/[secret]"),
        (json.dumps({"tried": [PASSWORD]}), '{"tried": ["[secret]"]}'),
        (f"GET /x/{quote(PASSWORD, safe='')}/y", "GET /x/[secret]/y"),
        (f"<b>{html.escape(PASSWORD)}</b>", "<b>[secret]</b>"),
        (f"sent {base64.b64encode(PASSWORD.encode()).decode()}", "sent [secret]="),
        (f"refused: {PASSWORD[:6]}...", "refused: [secret]..."),
    ],
)
@pytest.mark.parametrize("raises", [False, True])
def test_an_outcome_loses_the_secret_that_its_intent_held(answer, expected, raises):
    recorder = MemoryRecorder()
    call = recorder.call("login", {"password": PASSWORD}).begin()
    call.result = answer
    call.finish(ValueError(answer) if raises else None)
    assert recorder.events[-1]["result_summary"].removeprefix("ValueError: ") == expected


def test_a_value_has_one_mark_throughout_a_call_and_is_not_looked_for_in_the_next(keyed_settings):
    redactor = open_redactor(keyed_settings())
    arguments = {"note": "for Will, who will pay", "first_name": "Will", "zip": "78750"}
    intent = recorded(redactor, arguments=arguments, event_id="first")
    ending = {"execution_status": "success", "result_summary": "WILL at 78750, order 1787502"}
    marks = json.loads(intent["arguments"])
    assert marks["note"] == f"for {marks['first_name']}, who will pay"
    outcome = recorded(redactor, intent_id=intent["event_id"], **ending)
    assert outcome["result_summary"] == f"{marks['first_name']} at {marks['zip']}, order 1787502"
    assert outcome["personal_data_fields"] == ["result_summary"]
    assert recorded(redactor, intent_id="another", **ending)["result_summary"] == ending["result_summary"]


def test_a_short_name_that_the_caller_declared_is_replaced_in_the_outcome_too():
    recorder = MemoryRecorder()
    with recorder.call("lookup", {"who": "Zed"}, personal_data_fields=["arguments.who"]) as call:
        call.result = "found Zed"
    assert recorder.events[-1]["result_summary"] == "found [personal]"


def test_a_call_that_began_elsewhere_learns_from_its_arguments():
    recorder = MemoryRecorder()
    recorder.resume("begun-elsewhere", "login", arguments={"password": "hunter2"}).finish(OSError("hunter2"))
    assert "hunter2" not in str(recorder.events)


def test_each_word_of_a_name_is_replaced_where_it_comes_again():
    event = recorded(arguments={"full_name": "Quill, Zed", "note": "Dear Zed, or Mr Quill"})
    assert json.loads(event["arguments"])["note"] == "Dear [name], or Mr [name]"


def test_a_password_cannot_hide_the_tool_the_agent_or_another_label():
    arguments = {"password": "drop_table", "api_key": "client_secret", "body": "client_secret=hunter2"}
    event = recorded(tool_name="drop_table", agent_id="drop_table", arguments=arguments)
    assert (event["tool_name"], event["agent_id"]) == ("drop_table", "drop_table")
    assert "hunter2" not in event["arguments"]


def test_what_is_kept_for_open_calls_is_bounded(monkeypatch):
    monkeypatch.setattr(repeats, "MAX_OPEN_CHARS", 1000)
    calls = repeats.OpenCalls()
    for number in range(100):
        calls.begin(number, {"hunter2": ("secret", "hunter2")})
    assert [number for number in range(100) if calls.end(number)] == list(range(91, 100))


def test_a_tools_name_says_what_it_takes_and_returns():
    def result(tool, text):
        return recorded(tool_name=tool, execution_status="success", result_summary=text)["result_summary"]

    assert result("find_user_id_by_zip", "zq_77") == "[user_id]"
    assert result("vault__get_secret", "hunter2") == "[secret]"
    assert result("reset_password", "Done.") == "Done."
    assert (
        recorded(tool_name="create_customer", arguments={"name": "Zed"})["arguments"] == '{"name":"[name]"}'
    )
    assert recorded(tool_name="create_product", arguments={"name": "Zed"})["arguments"] == '{"name":"Zed"}'


@pytest.mark.parametrize(
    "declared",
    ["arguments.rows.who", "arguments.rows[0].Who", "arguments.rows.*.who", "arguments.rows", "who"],
)
def test_a_field_that_the_caller_declares_is_replaced(declared):
    event = recorded(arguments={"rows": [{"who": "zed"}], "n": "one"}, personal_data_fields=[declared])
    assert json.loads(event["arguments"]) == {"rows": [{"who": "[personal]"}], "n": "one"}


def test_a_path_that_names_no_argument_is_not_listed_as_replaced(caplog):
    fields = {
        "arguments": {"nick": "zed", "who": "xi"},
        "personal_data_fields": ["arguments.nik", "arguments.who"],
    }
    assert recorded(tool_name="misspelt", **fields)["personal_data_fields"] == ["arguments.who"]
    assert "lacks an argument" in caplog.text


def test_a_declared_path_reaches_into_json_text_and_the_events_own_fields():
    event = recorded(
        execution_status="success",
        result_summary='{"diagnosis": "flu", "ward": "4"}',
        on_behalf_of="u7",
        personal_data_fields=["result_summary.diagnosis", "on_behalf_of"],
    )
    assert event["result_summary"] == '{"diagnosis": "[personal]", "ward": "4"}'
    assert event["on_behalf_of"] == "[personal]"


def test_names_in_free_text_are_replaced_on_request_or_the_text_is_withheld(keyed_settings, tmp_path):
    settings = keyed_settings(find_names=True, names_model=str(tmp_path))
    event = recorded(open_redactor(settings), arguments={"note": "Ask Zed Quill."}, session_id="Some session")
    assert (json.loads(event["arguments"]), event["session_id"]) == ({"$withheld": WITHHELD}, "Some session")
