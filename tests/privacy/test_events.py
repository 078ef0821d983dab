import hashlib
import json
import re

import pytest
from msgspec.structs import replace

from sealtrail.errors import ConfigError
from sealtrail.events.codec import decode, encode
from sealtrail.events.schema import kinds
from sealtrail.policy.load import parse_policy
from sealtrail.privacy.factory import open_redactor
from sealtrail.privacy.finders import personal
from sealtrail.privacy.marks import WITHHELD
from sealtrail.settings.sections import PolicySettings, Settings
from sealtrail.writer.prepare import MAX_FIELD_BYTES, MAX_LIVE_SUMMARY_BYTES, REDACTED, field_shapes, prepare
from tests.privacy.examples import AWS, GITHUB, PEM

CALL = {"kind": "tool_call", "agent_id": "a", "tool_name": "t", "execution_status": "started"}


def recorded(redactor=None, **fields):
    return decode(encode(prepare({**CALL, **fields}, redactor)))


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("kind", kinds())
def test_no_field_of_any_kind_lets_anything_through(kind, keyed, keyed_settings):
    text = f"ann@example.com {AWS}"
    filler = {"text": text, "json": {text: [text]}, "list": [text]}
    event = {name: filler[shape] for name, shape in field_shapes(kind).items() if shape in filler}
    event.update(
        kind=kind, captured="imported", **({"execution_status": "success"} if kind == "tool_call" else {})
    )
    value = encode(prepare(event, open_redactor(keyed_settings() if keyed else Settings())))
    assert b"ann@" not in value
    assert AWS.encode() not in value
    code = ":[a-z2-7]{16}" if keyed else ""
    assert re.fullmatch(rf"\[email{code}\] \[secret{code}\]", decode(value)["agent_id"])


def test_an_event_says_what_was_replaced_and_where(keyed_settings):
    event = recorded(
        open_redactor(keyed_settings()),
        arguments={"to": ["Ann@Example.com"], "auth": GITHUB, "via": "$CRED{mail}"},
        result_summary={"sent": "ann@example.com", "password": "hunter2"},
        personal_data_fields=["declared"],
    )
    arguments = json.loads(event["arguments"])
    assert arguments["to"] == [json.loads(event["result_summary"])["sent"]]
    assert event["personal_data_fields"] == ["declared", "arguments.to", "result_summary.sent"]
    assert [f"[secret:{code}]" for code in event["secret_fingerprints"]] == [arguments["auth"]]
    assert (arguments["via"], event["credential_handles_used"]) == ("$CRED{mail}", ["mail"])


def test_with_no_key_a_raw_secret_is_still_reported():
    assert recorded(arguments={"password": "hunter2"})["secret_fingerprints"] == ["masked"]


def test_the_name_of_a_state_says_what_its_values_are():
    def values(name):
        change = {"name": name, "before": "swordfish", "after": {"new": "hunter2"}}
        event = prepare({"kind": "state_change", "agent_id": "a", **change})
        return event["name"], json.loads(event["before"]), json.loads(event["after"])

    assert values("db.password") == ("db.password", "[secret]", {"new": "[secret]"})
    assert values("dish") == ("dish", "swordfish", {"new": "hunter2"})


def test_a_trace_id_is_no_card():
    assert recorded(span_id="4111111111111111")["span_id"] == "4111111111111111"


def test_no_part_of_a_secret_passes_for_a_host_or_handle():
    event = recorded(
        arguments=["amqp://hunt:er/2@mq.example/", f"https://{AWS}.far.example $CRED{{{GITHUB}}}"]
    )
    assert not re.search(r"(?i)akia|ghp_", str(event))
    assert REDACTED in event["destination_hosts"]
    assert recorded(arguments="postgres://app:pw@db.example/x")["destination_hosts"] == ["db.example"]


@pytest.mark.parametrize("secret", [GITHUB, PEM])
@pytest.mark.parametrize("field", ["arguments", "result_summary"])
@pytest.mark.slow
def test_a_secret_across_a_size_limit_leaves_no_fragment(field, secret):
    limit = MAX_FIELD_BYTES[field] if field == "arguments" else MAX_LIVE_SUMMARY_BYTES
    for before in range(limit - 160, limit - 80, 16):
        kept = recorded(**{field: "." * before + f" {secret} " + "." * 500})[field]
        assert "[cut: " in kept
        assert not re.search("ghp|BEGIN|MII", kept)


def test_a_hash_confirms_no_guess():
    def hashes(address):
        text = f"write to {address} " + "." * 2000
        model_call = prepare(
            {"kind": "model_call", "agent_id": "a", "model": "m", "prompt": text, "reply": [text]}
        )
        cut = re.search("sha256:.*", recorded(result_summary=text)["result_summary"])[0]
        return model_call["prompt_hash"], model_call["reply_hash"], cut

    assert hashes("ann@example.com") == hashes("bob@example.com")
    assert hashes("nobody")[0].endswith(hashlib.sha256(b"write to nobody " + b"." * 2000).hexdigest())


def test_a_field_that_the_redactor_fails_on_is_withheld(monkeypatch, caplog):
    def fail(text):
        raise RuntimeError(text)

    monkeypatch.setattr(personal, "emails", fail)
    address = "ann@example.com"
    event = recorded(arguments={"to": address}, purpose=address, recipients=[address], session_id="s")
    assert (event["purpose"], event["recipients"], event["session_id"]) == (WITHHELD, [WITHHELD], "s")
    assert json.loads(event["arguments"]) == {"$withheld": WITHHELD}
    assert "withheld" in caplog.text
    assert address not in caplog.text


def test_the_policy_names_further_fields(keyed_settings, tmp_path):
    text = '[roles.r]\r\nagents = ["*"]\r\n[privacy]\r\npersonal_fields = ["Full Name", "on_behalf_of"]\r\n'
    parse_policy(text)
    (tmp_path / "policy.toml").write_text(text, encoding="utf-8-sig")
    redactor = open_redactor(replace(keyed_settings(), policy=PolicySettings(file=tmp_path / "policy.toml")))
    event = recorded(
        redactor, on_behalf_of="ann  lee", arguments={"x": {"fullName": "Ann Lee"}, "name": "report"}
    )
    assert event["on_behalf_of"].startswith("[personal:")
    assert json.loads(event["arguments"]) == {"x": {"fullName": event["on_behalf_of"]}, "name": "report"}


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        ('personal_field = ["a"]', "Did you mean"),
        ('personal_fields = "a"', "a list"),
        ('personal_fields = ["user.name"]', "name alone"),
    ],
)
def test_a_wrong_list_of_personal_fields_is_refused(table, advice, tmp_path):
    (tmp_path / "policy.toml").write_text(text := f'[roles.r]\nagents = ["*"]\n[privacy]\n{table}')
    with pytest.raises(ConfigError, match=advice):
        parse_policy(text)
    with pytest.raises(ConfigError, match=advice):
        open_redactor(Settings(policy=PolicySettings(file=tmp_path / "policy.toml")))
