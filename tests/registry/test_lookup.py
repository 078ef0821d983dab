import json
import time

import pytest

from sealtrail.errors import ConfigError
from sealtrail.events.codec import decode
from sealtrail.events.confluent import id_prefix, reframe, registered_schema
from sealtrail.events.schema import kinds, schema_of
from sealtrail.kafka.registry import MAX_QUESTIONS, NoAnswerError, Registry
from sealtrail.kafka.registry_client import RegistryClient
from sealtrail.settings.sections import RegistrySettings
from tests.detect.events import call
from tests.support.registry import definition, rewritten

LONG_AGO = -100


class Asker:
    def __init__(self, server, **settings):
        self.now = 0
        client = RegistryClient(RegistrySettings(**{"url": server.url, **settings}))
        self.registry = Registry(client, "t.events", 60, lambda: self.now)

    def __call__(self, number, seen_at=LONG_AGO):
        try:
            schema = self.registry.schema(id_prefix(number), seen_at)
        except NoAnswerError as error:
            self.error = str(error)
            return "overdue" if error.overdue else "wait"
        return schema and schema.kind


def changed(change):
    schema = definition()
    change(schema["fields"])
    return schema


@pytest.mark.parametrize("kind", kinds())
def test_json_fields_are_ours_whatever_the_registry_says(kind):
    schema = rewritten(definition(kind))
    schema["fields"][1]["content"] = "json"
    assert registered_schema(json.dumps(schema)).json_fields == schema_of(kind).json_fields


@pytest.mark.parametrize(
    "schema",
    [
        "string",
        {"type": "record", "name": "Order", "fields": []},
        {**definition(), "doc": "x" * 70_000},
        changed(lambda fields: fields.reverse()),
        changed(lambda fields: fields[8]["type"]["symbols"].reverse()),
        changed(lambda fields: fields.append({"name": "tool_name", "type": "string"})),
        changed(lambda fields: fields.append({"name": "Offset", "type": "long"})),
        changed(lambda fields: fields.append({"name": "model", "type": "long"})),
        changed(lambda fields: fields.append({"name": "blob", "type": "bytes"})),
    ],
    ids=["text", "foreign", "huge", "order", "symbols", "twice", "reader's", "other kind's", "bytes"],
)
def test_what_is_no_version_of_an_event_is_not_taken(schema):
    assert registered_schema(json.dumps(schema)) is None


@pytest.mark.parametrize(
    "change", [len, list.pop, lambda fields: fields.append({"name": "team", "type": "string", "default": ""})]
)
def test_the_rules_get_any_version_as_the_recorder_writes_it(server, change):
    ours = call(tool="shell", credential_handles_used=["vault"])
    theirs = server.serializer(changed(change))(ours, team="blue")
    schema = registered_schema(server.texts[0])
    assert reframe(theirs, schema) == ours
    assert b"shell" in reframe(theirs[:-3], schema)
    assert decode(theirs, {theirs[:5]: schema}).items() >= decode(ours).items()


def test_a_schema_is_fetched_once(server):
    ask = Asker(server)
    event, foreign = server.register(definition()), server.register("string")
    assert [ask(event), ask(foreign), ask(event, 0), ask(foreign, 0), ask(0)] == ["tool_call", None] * 2 + [
        None
    ]
    assert len(server.asked) == 2


def test_junk_cannot_spoil_an_id_that_is_registered_later(server):
    ask = Asker(server)
    assert ask(1) is None
    assert ask(1, seen_at=0) == "wait"  # this node may not have heard of it yet
    server.register(definition())
    ask.now = 2
    assert ask(1, seen_at=0) == "tool_call"


def test_made_up_ids_cost_few_requests_and_hide_no_schema(server):
    ask = Asker(server)
    server.register(definition("log"), "other-value")
    real = server.register(definition(), "t.events-value")
    assert {ask(number) for number in range(100, 20_000)} == {None}
    assert (ask(real), len(server.asked)) == ("tool_call", MAX_QUESTIONS + 3)
    newer = server.register(definition("error"), "sealtrail.events.Error")
    assert ask(newer, seen_at=0) == "wait"
    ask.now = 5
    assert {ask(number, seen_at=0) for number in range(100, 20_000)} == {None}
    assert ask(newer, seen_at=0) == "error"


def test_junk_in_a_backlog_waits_for_nothing(server):
    registry = Asker(server).registry
    assert registry.schema_of_record(id_prefix(9), int(time.time() - 60) * 1000, 0) is None
    with pytest.raises(NoAnswerError):
        registry.schema_of_record(id_prefix(9), int(time.time() + 3600) * 1000, 0)


@pytest.mark.parametrize("status", [401, 403, 404, 429, 503])
def test_a_refusal_is_an_outage_and_never_an_unknown_id(server, status):
    ask, server.refuse = Asker(server), lambda path: status
    server.register(definition())
    assert {ask(1) for _ in range(100)} == {"wait"}
    assert len(server.asked) <= 2
    assert f"HTTP {status}" in ask.error
    ask.now = 60
    assert ask(1) == "overdue"
    ask.now = 1000
    assert ask(1) == "wait"
    ask.now, server.refuse = 1001, lambda path: None
    assert ask(1) == "tool_call"


def test_an_id_that_belongs_to_others_is_no_outage(server):
    server.refuse = lambda path: 403 if "/ids/" in path else None
    assert Asker(server)(7) is None


def test_the_wait_ends_even_if_only_listing_fails(server):
    ask, server.refuse = Asker(server), lambda path: None if "/ids/" in path else 500
    answers = []
    for ask.now in range(70):
        answers += [ask(1000 * ask.now + number) for number in range(1, 40)]
    assert answers[-1] == "overdue"


def test_the_password_is_sent_and_never_shown(server):
    ask, server.refuse = Asker(server, username="me", password="sesame"), lambda _: 401
    assert (ask(1), server.authorization, "sesame" in ask.error) == ("wait", "Basic bWU6c2VzYW1l", False)


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "registry.invalid:8081"},
        {"url": "https://a.invalid,https://b.invalid"},
        {"url": "https://me:sesame@registry.invalid"},
        {"url": "http://registry.invalid", "username": "me", "password": "sesame"},
        {"url": "https://registry.invalid", "password": "sesame"},
    ],
)
def test_wrong_settings_are_named(settings):
    with pytest.raises(ConfigError, match=r"registry\.") as caught:
        RegistryClient(RegistrySettings(**settings))
    assert "sesame" not in str(caught.value)
