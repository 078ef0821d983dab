import base64
import json
from hashlib import sha256
from pathlib import Path

import pytest

from sealtrail.chain.keys import SigningKey
from sealtrail.evidence.proof import check_proof, prove
from sealtrail.reader.archive import Archive
from tests.evidence.archives import Sealing, call, hour, run, verdict
from tests.simulation.bench import KEY

SAMPLES = Path(__file__).parents[1] / "samples"
TAMPERED = (1, {"proof-invalid"})


def proof_of(sealing, event, key=KEY):
    return json.loads(prove(Archive(sealing.store, [key.public]), event["event_id"]))


@pytest.fixture
def proof(fleet):
    return proof_of(fleet.sealing, fleet.events[26])


@pytest.fixture
def check(fleet, tmp_path):
    def check(proof):
        (tmp_path / "proof.json").write_text(proof if isinstance(proof, str) else json.dumps(proof))
        return verdict(tmp_path / "proof.json", *fleet.key)

    return check


def test_a_proof_gives_what_cat_prints(fleet):
    rows = [json.loads(line) for line in fleet.run("cat").stdout.splitlines()]
    assert len(rows) == len(fleet.events)
    for row in [*rows[::7], rows[-1]]:
        text = prove(Archive(fleet.sealing.store, [KEY.public]), row["record_hash"].upper())
        report, proven = check_proof(text, [KEY.public])
        assert (report.verdict, report.records) == ("intact", 1)
        assert proven.items() <= row.items() and proven["record_hash"] == row["record_hash"]


def test_a_proof_is_small_and_discloses_no_other_event(fleet, tmp_path):
    event, out = fleet.events[26], tmp_path / "proof.json"
    assert fleet.run("prove", "--event", event["event_id"], "--out", out).exit_code == 0
    assert list(tmp_path.iterdir()) == [out] and out.stat().st_size < 16_000
    everything = out.read_bytes() + base64.b64decode(json.loads(out.read_text())["frame"])
    assert [other for other in fleet.events if other["event_id"].encode() in everything] == [event]
    result = run("verify", out, *fleet.key)
    assert (result.exit_code, event["event_id"] in result.stdout) == (0, True)
    assert fleet.run("prove", "--event", event["event_id"], "--out", out).exit_code == 2


def test_a_proof_for_another_tree_fails_beside_a_real_manifest_its_own_or_none(proof, check, tmp_path):
    other_key, invented = SigningKey("sim", b"x" * 32), call(tool_name="invented")
    other = Sealing.in_folder(tmp_path, key=other_key).add(call(), invented, call()).next_hour()
    sound = proof_of(other, invented, other_key)
    assert check_proof(json.dumps(sound), [other_key.public])[0].verdict == "intact"
    assert check(sound) == TAMPERED
    for index in (sound["index"], proof["index"]):
        assert check(sound | {"manifest": proof["manifest"], "index": index}) == TAMPERED
    assert check(proof | {name: sound[name] for name in ("event", "frame", "previous_link")}) == TAMPERED
    assert check(sound | {"manifest": ""}) == TAMPERED
    assert check({name: value for name, value in sound.items() if name != "manifest"}) == TAMPERED


def test_no_part_of_a_proof_can_change(proof, check):
    event, path, wrong = proof["event"], proof["path"], sha256().hexdigest()
    changes = [
        *({"event": event | {name: "changed"}} for name in event),
        *({"event": {n: v for n, v in event.items() if n != name}} for name in event),
        *({"path": [*path[:n], wrong, *path[n + 1 :]]} for n in range(len(path) + 1)),
        {"event": event | {"approved": True}},
        {"event": event | {"arguments": event["arguments"] | {"n": True}}},
        {"index": proof["index"] + 1},
        {"previous_link": wrong},
        {"frame": base64.b64encode(base64.b64decode(proof["frame"]) + b"\0").decode()},
        {"schema": proof["schema"].replace("The tool.", "Another text.")},
        {"manifest": proof["manifest"].replace('"delete"', '"compact"')},
        {"comment": "unsigned words"},
    ]
    for change in changes:
        assert check_proof(json.dumps(proof | change), [KEY.public])[0].verdict == "tampered", change
    text = json.dumps(proof)
    assert check(text.replace('"event": {', '"event": {"tool_name": "read_first", ')) == TAMPERED
    assert check(text[:-100]) == check('["sealtrail-proof",' + "[" * 100_000) == TAMPERED


def test_a_proof_survives_mail_and_editors(proof, check):
    assert check("\ufeff" + json.dumps(proof, indent=4, sort_keys=True).replace("\n", "\r\n")) == (0, set())


def test_a_key_counts_only_within_its_validity(proof, check, tmp_path):
    check(proof)
    (tmp_path / "old.pub").write_text(f"{KEY.public.format()} until=2029-01-01")
    assert verdict(tmp_path / "proof.json", "--key", tmp_path / "old.pub") == TAMPERED


def test_an_id_must_name_one_event(tmp_path):
    resent, shared = call(), call()
    sealing = Sealing.in_folder(tmp_path).add(resent, resent, shared, shared | {"tool_name": "other"})
    sealing.next_hour()
    assert json.loads(sealing.run("prove", "--event", resent["event_id"]).stdout)["event"]["offset"] == 0
    ambiguous = sealing.run("prove", "--event", shared["event_id"])
    assert (ambiguous.exit_code, "record_hash" in ambiguous.stderr) == (2, True)
    assert sealing.run("prove", "--event", "unknown").exit_code == 3
    assert sealing.run("prove", "--event", resent["event_id"], "--since", hour(1)).exit_code == 3


def test_other_files_and_newer_formats_are_named_as_such(fleet, proof, tmp_path):
    for text, advice in (("notes", "not a valid proof"), (json.dumps(proof | {"format": 99}), "Upgrade")):
        (tmp_path / "file").write_text(text)
        result = run("verify", tmp_path / "file", *fleet.key)
        assert (result.exit_code, advice in result.stderr) == (2, True)


def test_the_committed_sample_still_verifies():
    assert verdict(SAMPLES / "evidence/proof.json", "--key", SAMPLES / "evidence/sealer.pub") == (0, set())
