"""Exports and timelines of one session or one person."""

import base64
import json

import pytest

from tests.evidence.archives import Sealing, call, run
from tests.evidence.test_export import Export

ANN = "ann_lee_204"


def pair(session, asked, answered, **fields):
    intent = call(session_id=session, execution_status="started", arguments=json.dumps(asked), **fields)
    return intent, call(session_id=session, intent_id=intent["event_id"], result_summary=answered)


def note(session, message):
    shared = {name: call()[name] for name in ("event_id", "agent_id", "timestamp")}
    return {"kind": "log", "session_id": session, "message": message, **shared}


def everything_in(export):
    frames = [base64.b64decode(step.get("frame", "")) for step in export.rows("proofs.ndjson")]
    return b"".join([*frames, *(path.read_bytes() for path in export.folder.iterdir())]).decode("latin-1")


@pytest.fixture
def desk(tmp_path):
    """Ann is named in one intent, one outcome and one log. `bystander` marks all that is not hers."""
    sealing = Sealing.in_folder(tmp_path)
    asked, answered = pair("s1", {"user": ANN}, "first"), pair("s2", "second", f"found {ANN}")
    sealing.add(
        *asked, asked[1], answered[0], *pair("s1", "bystander", "bystander"), note("s1", "bystander")
    ).next_hour()
    sealing.add(answered[1], note("s3", f"wrote to {ANN}"), note("s10", f"bystander {ANN}5")).next_hour()
    return sealing


def timeline(desk, *options):
    result = desk.run("timeline", "--cache", desk.key_file.parent / "cache", *options)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_a_persons_export_has_whole_calls_and_nothing_else(desk, tmp_path):
    export = Export(desk, tmp_path / "export", "--person", ANN, "--reason", f"Request by {ANN.upper()}")
    assert sorted(row["session_id"] for row in export.rows()) == ["s1", "s1", "s2", "s2", "s3"]
    assert "bystander" not in everything_in(export)
    assert ANN not in json.dumps(export.manifest).lower()
    assert (export.manifest["reason"], export.manifest["resent_left_out"]) == ("Request by [person]", 1)
    checked = run("verify", export.folder, *export.key, "--pin", export.pin)
    assert checked.exit_code == 0
    assert "about one person" in checked.output
    assert "the choice of them is the exporter's word" in checked.output
    assert len(Export(desk, tmp_path / "both", "--person", ANN, "--session", "s2").rows()) == 2
    assert desk.run("export", "--out", tmp_path / "none", "--person", "nobody").exit_code == 3
    spelt = desk.run("export", "--out", tmp_path / "no", "--person", "Ann Lee", "--reason", "For Lee, Ann")
    assert spelt.exit_code == 2


def test_a_sessions_export_is_held_to_its_sessions(desk, tmp_path):
    export = Export(desk, tmp_path / "export", "--session", "s1", "--session", "s3")
    assert sorted(row["session_id"] for row in export.rows()) == ["s1"] * 5 + ["s3"]
    assert (export.manifest["format"], export.manifest["archive"]["holds"]) == (2, None)
    assert export.verdict() == (0, set())
    export.forge("events.jsonl", export.lines(), selection={"sessions": ["s1"]})
    assert export.verdict() == (1, {"export-altered"})
    assert Export(desk, tmp_path / "agent", "--agent", "alpha").manifest["format"] == 1


def test_a_persons_timeline_has_whole_calls_and_nothing_else(desk, tmp_path):
    rows = list(map(json.loads, timeline(desk, "--person", ANN, "--json", "--all-kinds").splitlines()))
    assert sorted(row.get("result_summary", "log") for row in rows) == ["first", f"found {ANN}", "log"]
    assert "bystander" not in timeline(desk, "--person", ANN)
    assert "Calls: 1." in timeline(desk, "--person", ANN, "--session", "s1")
    assert timeline(desk, "--person", "nobody") == ""


def test_a_shared_id_does_not_pull_in_another_persons_call(tmp_path):
    calls = [
        pair("s", asked, said, event_id="same") for asked, said in (("bystander", "bystander"), (ANN, "hers"))
    ]
    desk = Sealing.in_folder(tmp_path).add(*calls[0], *calls[1]).next_hour()
    export = Export(desk, tmp_path / "export", "--person", ANN)
    assert [row["result_summary"] for row in export.rows()] == ["", "hers"]
    assert export.verdict() == (0, set())
    assert json.loads(timeline(desk, "--person", ANN, "--json"))["result_summary"] == "hers"


def test_a_person_is_selected_by_pseudonym_and_the_recorded_act_does_not_name_them(deployment, tmp_path):
    rows = [
        {"agent_id": "a", "tool_name": "mail", "execution_status": "success", "arguments": {"to": address}}
        for address in ("ann@example.com", "bob@example.com")
    ]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    person = ("--person", "Ann@example.com", "--person", "Ann Lee")
    for words in (
        ["ingest", log],
        ["seal", "--once"],
        ["export", "--out", tmp_path / "export", *person, "--reason", "Asked by Ann Lee"],
        ["timeline", *person, "--json", "--cache", tmp_path / "cache"],
    ):
        done = deployment.run(*words)
        assert done.returncode == 0, done.stderr
    exported = json.loads((tmp_path / "export" / "events.jsonl").read_text())
    assert exported["record_hash"] == json.loads(done.stdout)["record_hash"]
    assert exported["arguments"]["to"].startswith("[email:")
    act = b"".join(message.value() for message in deployment.consume(deployment.topics.control))
    assert b"Asked by [person]" in act
    assert b"Ann" not in act
