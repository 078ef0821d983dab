import json
import re
from contextlib import suppress

import pytest
from click.testing import CliRunner

from sealtrail.cli.main import main
from sealtrail.recorder import Recorder
from sealtrail.writer.control import publish_control
from tests.privacy.examples import GITHUB
from tests.support.recording import acts_in, dead_broker, events_in

ROW = {"agent_id": "researcher-1", "tool_name": "web_search", "execution_status": "success"}


def invoke(config, *args, **options):
    return CliRunner().invoke(
        main, ["--config", str(config), *map(str, args)], catch_exceptions=False, **options
    )


def rows_of(result):
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.long
@pytest.mark.partitions(1)
def test_from_recording_to_erasure(deployment):
    def run(*args, **options):
        return invoke(deployment.config, *args, **options)

    def found(*args, **options):
        return [row["tool_name"] for row in rows_of(run("find", *args, **options))]

    deployment.config.write_text(
        deployment.config.read_text().replace("[privacy]", "[privacy]\ntimeout_seconds = 60")
    )
    with Recorder("ann@example.com", config=deployment.config) as recorder:
        recorder.log("started")
    with Recorder("researcher-1", config=deployment.config) as recorder:
        recorder.rejected("mail", {"to": "ann@example.com"}, reason="no")
        recorder.rejected("sms", {"to": "+1 415 555 2671"}, reason="no")
        recorder.rejected("fax", {"to": "bob@example.com"}, reason="no")
        with suppress(OSError), recorder.call("push", {"body": json.dumps({"password": 'hunt"er2'})}):
            raise OSError(f"https://ann:{GITHUB}@git.example refused")
    assert deployment.run("seal", "--once").returncode == 0
    on_topic = b"".join(message.key() + message.value() for message in deployment.consume())
    assert not re.search(rb"example\.com|555 2671|hunt|er2\\|ghp_", on_topic)

    assert found("secret", input=GITHUB + "\r\n") == ["push"]
    assert found("secret", input='hunt"er2') == ["push"]
    assert found("secret", input="never-used") == []
    ann = ("Ann@example.com", "415-555-2671")
    assert len(rows_of(run("find", "person", *ann))) == 4

    erase = ("erase", *ann, "--by", "dpo@corp.example", "--reason")
    assert run(*erase, "asked by ann@example.com", "--yes").exit_code == 2
    assert run(*erase, "ticket 7", input="n\n").exit_code == 1
    with dead_broker() as env:
        assert run(*erase, "ticket 7", "--yes", env=env).exit_code == 4
    assert len(rows_of(run("find", "person", *ann))) == 4

    assert run(*erase, "ticket 7", input="y\n").exit_code == 0
    assert found("person", *ann) == []
    assert found("person", "bob@example.com") == ["fax"]
    assert run(*erase, "ticket 7", "--yes").exit_code == 1
    assert json.loads(run("verify", "--json").stdout)["verdict"] == "intact"
    action, receipt = acts_in(deployment)
    assert (action["action"], action["agent_id"], action["reason"]) == (
        "erased",
        "dpo@corp.example",
        "ticket 7",
    )
    assert json.loads(action["details"]) == {"keys": 2, "sealed_events": 4}
    assert (receipt["action"], json.loads(receipt["details"])["complete"]) == ("erasure_receipt", True)


@pytest.mark.partitions(1)
def test_the_control_topic_masks_all_but_who_acted_and_exact_details(deployment):
    address = "ann@example.com"
    action = {
        "kind": "operator_action",
        "agent_id": address,
        "action": "a",
        "reason": address,
        "details": address,
    }
    publish_control(deployment.settings, action)
    publish_control(deployment.settings, action, exact_details=True)
    events = events_in(deployment, topic=deployment.topics.control)
    assert [(event["agent_id"], event["reason"], json.loads(event["details"])) for event in events] == [
        (address, "[email]", "[email]"),
        (address, "[email]", address),
    ]


@pytest.mark.parametrize("argument", ["hunter2", "--hunter2"])
def test_a_secret_given_as_an_argument_is_refused_and_not_repeated(argument, tmp_path):
    result = invoke(tmp_path / "none.toml", "find", "secret", argument)
    assert result.exit_code == 2
    assert "unter2" not in result.output


def test_keygen_then_preview_which_makes_no_subject_key(tmp_path):
    config, key, calls = tmp_path / "sealtrail.toml", tmp_path / "privacy.key", tmp_path / "calls.jsonl"
    config.write_text('[privacy]\nkey_file = "privacy.key"')
    assert invoke(config, "privacy", "keygen", "--out", key).exit_code == 0
    assert key.stat().st_mode & 0o077 == 0
    assert invoke(config, "privacy", "keygen", "--out", key).exit_code == 2
    rows = [ROW, {**ROW, "arguments": {"to": "ann@example.com", "password": "hunter2", "n": 1}}]
    calls.write_text("\r\n\r\n".join(map(json.dumps, rows)), encoding="utf-8-sig")
    result = invoke(config, "privacy", "preview", calls, "--json")
    assert rows_of(result) == [
        {"line": 3, "fields": {"arguments": {"to": "[email]", "password": "[secret]", "n": 1}}}
    ]
    assert "Events redacted: 1. Unchanged: 1." in result.stderr
    assert not (tmp_path / "subject-keys.db").exists()
