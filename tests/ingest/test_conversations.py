"""Wherever a sender puts a conversation, it is not recorded. What investigators need is."""

import hashlib
import json

import pytest

from sealtrail.events.codec import decode, encode
from sealtrail.ingest.conversations import ConversationFilter
from sealtrail.ingest.forms import events_of
from sealtrail.privacy.marks import MARK
from sealtrail.writer.prepare import prepare
from tests.support.otlp import logs, pairs, spans, tool_span

SAID = "is Quillon ill again?"
MESSAGES = [{"role": "user", "content": SAID}]
REQUEST = {"model": "gpt", "instructions": "Be kind to Quillon.", "input": SAID}
ARGUMENTS = "gen_ai.tool.call.arguments"
CALL = {"agent_id": "a", "tool_name": "t", "execution_status": "success"}


def stored(document, full_prompts=False):
    (event,) = events_of(document, ConversationFilter(full_prompts=full_prompts))
    event = decode(encode(prepare(event, keep_content=full_prompts)))
    return {**event, "attributes": json.loads(event["attributes"] or "{}")}


def span(attributes=None, **fields):
    return spans({"name": "step", "attributes": pairs(attributes or {}), **fields})


def record(body, attributes=None, **fields):
    document = logs(body)
    document["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0].update(
        attributes=pairs(attributes or {}), **fields
    )
    return document


def span_event(name, attributes):
    return [{"name": name, "attributes": pairs(attributes)}]


def around_a_span(resource=(), scope=()):
    scoped = {"scope": {"attributes": pairs(dict(scope))}, "spans": [{"name": "step"}]}
    return {"resourceSpans": [{"resource": {"attributes": pairs(dict(resource))}, "scopeSpans": [scoped]}]}


CARRIERS = {
    "unknown attribute": span({"acme.turn": SAID}),
    "one word": span({"acme.turn": "Quillon"}),
    "a name": span({"acme.speaker.name": "Quillon"}),
    "no spaces": span({"acme.status": "\u5143\u6c17Quillon\u3067\u3059\u304b"}),
    "a label's key": span({"acme.status": SAID}),
    "nested": span({"acme": {"turns": [{"a": ["Quillon"]}]}}),
    "a key": span({"acme": {SAID: 1}}),
    "flattened": span({"llm.input_messages.0.message.type": "Quillon"}),
    "bytes": spans({"attributes": [{"key": "blob", "value": {"bytesValue": "UXVpbGxvbg=="}}]}),
    "a URL's query": span({"url.full": "https://llm.example/ask?q=Quillon"}),
    "resource": around_a_span(resource={"process.command_args": ["agent", "-p", SAID]}),
    "scope": around_a_span(scope={"about": SAID}),
    "span event": span(events=span_event("gen_ai.user.message", {"content": "Quillon"})),
    "span event's name": span(events=span_event(SAID, {})),
    "link": span(links=[{"attributes": pairs({"why": SAID})}]),
    "status": span(status={"code": 2, "message": f"cannot parse {SAID}"}),
    "exception": span(events=span_event("exception", {"exception.message": SAID})),
    "span name": span(name="is Quillon ill"),
    "model span's name": span({"gen_ai.operation.name": "chat"}, name=f"chat {SAID}"),
    "agent span": span({"openinference.span.kind": "AGENT", "input.value": SAID}),
    "beside a tool's data": spans(tool_span({"acme.user_input": SAID})),
    "event on a tool span": spans(tool_span(events=span_event("gen_ai.user.message", {"content": SAID}))),
    "tool arguments": spans(tool_span({"gen_ai.tool.call.arguments": json.dumps({"history": MESSAGES})})),
    "tool result": spans(tool_span({"gen_ai.tool.call.result": json.dumps(MESSAGES)})),
    "printed result": spans(tool_span({"gen_ai.tool.call.result": f"[AIMessage(content='{SAID}')]"})),
    "cut result": spans(tool_span({"gen_ai.tool.call.result": json.dumps(MESSAGES)[:-4]})),
    "tool span's input": span({"openinference.span.kind": "TOOL", "input.value": repr(MESSAGES)}),
    "log attribute": record("cli.user_prompt", {"event.name": "user_prompt", "prompt": "Quillon"}),
    "message event": record({"content": "Quillon"}, eventName="gen_ai.user.message"),
    "unknown event": record(SAID, eventName="acme.step"),
    "structured body": record({"turn": SAID}),
    "JSON body": record(json.dumps({"turn": SAID})),
    "body with a speaker": record(SAID, {"acme.role": "user"}),
    "body repeats an attribute": record(f"handling {SAID}", {"question": SAID}),
    "labelled line": record(f"sending prompt: {SAID}"),
    "printed request": record(f"Request options: {{'json': {{'messages': {MESSAGES}}}}}"),
    "SDK's request": record(f"Request options: {{'json_data': {{'input': '{SAID}', 'model': 'gpt'}}}}"),
    "request as a call": record(f"calling create(model='gpt', input='{SAID}')"),
    "request in words": record(f"model=gpt input={SAID} [try 2]"),
    "request as arguments": spans(tool_span({ARGUMENTS: json.dumps({"model": "gpt", "prompt": SAID})})),
    "input beside messages": spans(tool_span({ARGUMENTS: json.dumps({"messages": [], "input": [SAID]})})),
    "request in a tool span": span({"openinference.span.kind": "TOOL", "input.value": repr(REQUEST)}),
    "nested request": CALL | {"arguments": {"url": "https://llm.example", "body": json.dumps(REQUEST)}},
    "cut request": CALL | {"result_summary": json.dumps(REQUEST)[:-4]},
    "flat record": {"Body": "ok", "Extra": SAID},
    "model call": {"kind": "model_call", "agent_id": "a", "model": "m", "prompt": SAID, "turn": "Quillon"},
    "own attributes": CALL | {"attributes": {"prompt": "Quillon", "turn": SAID}},
    "state": {"kind": "state_change", "agent_id": "a", "name": "memory", "after": {"log": MESSAGES}},
    "agent log": {"agent": "a", "event": "llm_call", "response": SAID, "messages": MESSAGES},
    "agent log's line": {"agent": "a", "event": "user_input", "msg": SAID},
    "agent log's event": {"agent": "a", "event": f"user said: {SAID}"},
    "transcript": {"agent": "a", "type": "user", "message": MESSAGES[0]},
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_conversation_is_kept_only_on_request(carrier):
    assert "Quillon" in str(stored(CARRIERS[carrier], full_prompts=True))
    text = str(stored(CARRIERS[carrier]))
    assert "Quillon" not in text
    assert "sha256:" in text


def test_labels_and_counts_are_kept():
    attributes = {
        "llm.model_name": "vendor/m-1:latest",
        "llm.token_count.prompt": 31,
        "input_tokens": "120",
        "ai.toolCall.name": "drop_table",
        "ai.toolCall.args": '{"table": "old orders"}',
        "gen_ai.response.finish_reasons": ["stop"],
        "acme.run": "0b9e6c1c-52f0-4a7e-9a53-7d1f0c6e2b11",
        "acme": {"requestId": "req_7", "attempt": 2},
    }
    event = stored(span(attributes, name="GET /orders/{id}"))
    assert {key: event["attributes"][key] for key in attributes} == attributes
    assert event["name"] == "GET /orders/{id}"


def test_a_tools_own_data_is_kept():
    arguments = {"query": "object lock", "owner": {"role": "user", "plan": "free"}}
    given = {"gen_ai.tool.call.arguments": json.dumps(arguments | {"history": MESSAGES})}
    events = span_event("gen_ai.choice", {"message": "three pages"})
    event = stored(spans(tool_span(given, events=events, status={"code": 2, "message": "no such page"})))
    assert json.loads(event["arguments"]).items() > arguments.items()
    assert event["result_summary"] == "no such page"
    assert event["attributes"]["otel"]["events"][0]["attributes"] == {"message": "three pages"}
    source = f"import json\nEXAMPLE = {MESSAGES}"
    assert stored(CALL | {"result_summary": source})["result_summary"] == source


def test_of_a_request_to_a_model_only_the_text_is_left_out():
    kept = json.loads(stored(CALL | {"arguments": REQUEST | {"top_k": 3}})["arguments"])
    assert (kept["model"], kept["top_k"], kept["input"][:9]) == ("gpt", 3, "[left out")
    for arguments in ({"input": "ls -l"}, {"prompt": "Continue?"}, {"model": "gpt", "input": 120}):
        assert json.loads(stored(CALL | {"arguments": arguments})["arguments"]) == arguments


@pytest.mark.parametrize(
    "line",
    [
        "cache is cold",
        "model=gpt input=120 output=8",
        "bad input: row 3",
        "user=bob signed in",
        "[worker 2] got response: 200",
    ],
)
def test_an_ordinary_log_line_is_kept(line):
    assert stored(record(line))["message"] == line
    assert stored({"agent": "a", "event": "http_response", "msg": line})["message"] == line


def test_own_labels_are_kept():
    assert stored(CALL | {"shift": "night"})["attributes"] == {"shift": "night"}


def test_the_mark_has_the_size_and_a_hash_that_confirms_no_guess():
    def mark(text):
        return stored(span({"acme.turn": text}))["attributes"]["acme.turn"]

    for text in (f"d\u00eda {number}" for number in range(100, 400)):  # redaction damages no hash
        assert mark(text) == f"[left out: 8 bytes, sha256:{hashlib.sha256(text.encode()).hexdigest()}]"
    assert mark("write to ann@example.com") == mark("write to bob@example.com")


def test_a_secret_known_only_by_its_neighbour_is_neither_kept_nor_hashed():
    def attributes(secret):
        return stored(span({"env": [{"name": "DB_PASSWORD", "value": secret}]}))["attributes"]

    assert attributes("correct horse") == attributes("another donkey") == attributes(81726354)
    assert MARK.fullmatch(attributes("correct horse")["env"][0]["value"])


def test_a_long_flattened_conversation_leaves_one_mark():
    flattened = {f"llm.input_messages.{index}.message.content": SAID for index in range(1000)}
    assert set(stored(span(flattened | {"llm.provider": "p"}))["attributes"]) == {
        "llm.input_messages",
        "llm.provider",
        "otel",
    }


def test_a_number_that_was_said_is_left_out():
    attributes = stored(span({"final_result": 8172, "acme.vector": list(range(8172, 8272))}))["attributes"]
    assert [attributes[key][:9] for key in ("final_result", "acme.vector")] == ["[left out"] * 2
