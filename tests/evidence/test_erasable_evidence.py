"""Proofs and exports of events whose content is erasable."""

import base64
import json
from hashlib import sha256
from pathlib import Path

import pytest

from sealtrail.events.codec import encode
from sealtrail.evidence import check_export, check_proof
from tests.support.content import split_record
from tests.verify.builder import KEY
from tests.verify.erasable import Copied, Erasable, call

SAMPLES = Path(__file__).parents[1] / "samples/evidence-erasable"


@pytest.fixture
def copy(tmp_path):
    made = Erasable(days=3650).with_locked(encode(call("locked", event_id="old", agent_id="b")))
    made.excise(0, [1, 2])
    return Copied(made, tmp_path)


def proof_of(copy, event_id, *options):
    return json.loads(copy.rows("prove", "--event", event_id, *options, parse=False))


def checked(proof):
    return check_proof(json.dumps(proof), [KEY.public])


def export(copy, *options):
    folder = copy.root.parent / "export"
    copy.rows("export", "--out", folder, "--by", "erin", *options, parse=False)
    return folder


def rows_in(folder):
    return list(map(json.loads, (folder / "events.jsonl").read_text().splitlines()))


def test_a_proof_carries_its_content_or_leaves_it_out(copy):
    proof = proof_of(copy, "e0")
    report, row = checked(proof)
    assert (report.verdict, proof["format"], row["arguments"]) == ("intact", 2, {"text": "text-0"})
    bare = proof_of(copy, "e0", "--without-content")
    report, envelope = checked(bare)
    assert (report.verdict, envelope) == ("intact", row | {"arguments": None, "content": "withheld"})
    assert b"text-0" not in json.dumps(bare).encode() + base64.b64decode(bare["frame"])
    assert proof_of(copy, "old").keys() == proof.keys() - {"content"}


def test_content_that_cannot_be_left_out_is_refused_or_named(copy, tmp_path, caplog):
    for words in (("prove", "--event", "old"), ("export", "--out", tmp_path / "refused")):
        result = copy.run(*words, "--without-content")
        assert (result.exit_code, "sealed whole" in result.stderr) == (2, True)
    assert not (tmp_path / "refused").exists()
    copy.made.events.seal(split_record(call("10", event_id="pay", result_summary="ok"), locked=["arguments"]))
    result = copy.run("prove", "--event", "pay", "--without-content")
    assert "still shows arguments" in result.stderr + caplog.text


def test_an_excised_event_is_proven_with_its_excision_and_that_with_its_act(copy):
    report, row = checked(proof_of(copy, "e1"))
    assert (report.verdict, row["content"]) == ("intact", "excised")
    assert [(one.by, one.standing) for one in report.excisions] == [("dana", "sealed")]
    copy.made.excise(1, [3], act=False)
    report, _ = checked(proof_of(copy, "e3"))
    assert (report.excisions[0].standing, "word of the sender" in report.unchecked[-1]) == (
        "unconfirmed",
        True,
    )


def with_other_text(proof):
    header = base64.b64decode(proof["content"][0]).replace(b"text-0", b"lies-0")
    event = proof["event"] | {"arguments": {"text": "lies-0"}}
    return proof | {"content": [base64.b64encode(header).decode()], "event": event}


def claimed_excised(proof, excision):
    event = proof["event"] | {"arguments": None, "content": "excised"}
    return proof | {"content": "excised", "event": event, "excision": excision}


@pytest.mark.parametrize(
    "forge",
    [
        lambda whole, excised: with_other_text(whole),
        lambda whole, excised: whole | {"content": [], "event": whole["event"] | {"arguments": None}},
        lambda whole, excised: whole | {"content": "withheld"},
        lambda whole, excised: whole | {"format": 1},
        lambda whole, excised: whole | {"excision": excised["excision"]},
        lambda whole, excised: claimed_excised(whole, None),
        lambda whole, excised: claimed_excised(whole, excised["excision"]),
        lambda whole, excised: json.loads(json.dumps(excised).replace('by\\":\\"dana', 'by\\":\\"erin')),
        lambda whole, excised: excised | {"excision": excised["excision"] | {"act": whole}},
    ],
    ids=[
        "other content",
        "content silently dropped",
        "text shown but not carried",
        "older format",
        "a needless excision",
        "excised by nothing",
        "excised by another's excision",
        "another author",
        "another act",
    ],
)
def test_a_forged_proof(copy, forge):
    report, row = checked(forge(proof_of(copy, "e0"), proof_of(copy, "e1")))
    assert (report.verdict, row) == ("tampered", None)


def test_an_export_has_both_topics_as_cat_prints_them(copy):
    folder = export(copy)
    report, manifest, _ = check_export(folder, [KEY.public])
    assert (report.verdict, report.records, manifest.format) == ("intact", 7, 3)
    assert (len(report.excisions), report.without_content) == (1, {"excised": 2})
    assert rows_in(folder) == copy.rows("cat")


def test_an_export_without_content(copy):
    folder = export(copy, "--agent", "a", "--without-content")
    assert check_export(folder, [KEY.public])[0].verdict == "intact"
    assert [row["content"] for row in rows_in(folder)] == [
        "withheld",
        "excised",
        "excised",
        *["withheld"] * 3,
    ]
    assert all("text-" not in file.read_text() for file in folder.iterdir())


@pytest.mark.parametrize("forgery", ["content", "excision"])
def test_an_export_that_is_forged_throughout(copy, forgery):
    folder = export(copy)
    steps = list(map(json.loads, (folder / "proofs.ndjson").read_text().splitlines()))
    if forgery == "content":
        step = next(step for step in steps if isinstance(step.get("content"), list))
        step["content"] = with_other_text(step | {"event": {}})["content"]
        (folder / "events.jsonl").write_text(
            (folder / "events.jsonl").read_text().replace("text-0", "lies-0")
        )
    else:
        steps = [step for step in steps if step["step"] != "excision"]
    (folder / "proofs.ndjson").write_text("".join(json.dumps(step) + "\n" for step in steps))
    manifest = json.loads((folder / "manifest.json").read_text())
    for name in manifest["files"]:
        data = (folder / name).read_bytes()
        manifest["files"][name] = {"size": len(data), "sha256": sha256(data).hexdigest()}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert [problem.kind for problem in check_export(folder, [KEY.public])[0].problems] == ["proof-invalid"]


def test_damaged_content_is_not_exported(copy, tmp_path):
    copy.made.events.remove(1, 4)
    assert copy.run("export", "--out", tmp_path / "export").exit_code == 1


def test_the_samples():
    for state in ("present", "withheld", "excised"):
        report, row = check_proof((SAMPLES / f"{state}.json").read_text(), [KEY.public])
        assert (report.verdict, row.get("content", "present")) == ("intact", state)
    report, _, _ = check_export(SAMPLES / "export", [KEY.public])
    assert (report.verdict, report.records, len(report.excisions)) == ("intact", 3, 1)
