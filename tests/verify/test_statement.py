"""What a verdict says of its own basis, and its two answers, in JSON, text and the report."""

import html
import json
import re
import ssl
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from sealtrail.archive.s3 import S3Store
from sealtrail.chain.keys import SigningKey
from sealtrail.cli.main import main
from sealtrail.policy.load import load_policy
from sealtrail.settings.sections import ArchiveSettings
from tests.investigating.archives import FolderArchive, call, event, flip_a_bit
from tests.samples.anchors.make import SAMPLE
from tests.support.notaries import StandInWitness

RANGE = ("--since", "2026-03-02T11:00+01:00", "--until", "2026-03-02T11:00Z")


@pytest.fixture
def archive(tmp_path):
    return FolderArchive(tmp_path).add(call()).seal().add(call(event_id="wanted")).seal(2)


@pytest.fixture
def deep(tmp_path):
    """The options that require the agent `signer` to sign."""
    key = SigningKey.generate("agent").public.format()
    (policy := tmp_path / "policy.toml").write_text(
        f'[roles.r]\nagents = ["*"]\n[signers.s]\nagents = ["signer"]\nkeys = ["{key}"]'
    )
    return "--deep", "--policy", policy


def verify(*words):
    return CliRunner().invoke(main, ["verify", *map(str, words)], catch_exceptions=False)


def answers(archive, *options):
    done = archive.run("verify", "--json", *options)
    found = json.loads(done.stdout)
    return done.exit_code, found["verdict"], found["integrity"]["answer"], found["conduct"]["answer"]


def page_of(archive, *options):
    archive.run("report", "--out", page := archive.root.parent / "report.html", *options)
    verdict = re.search(r'<section id="verdict".*?</section>', page.read_text(), re.DOTALL)[0]
    return html.unescape(re.sub(r"<.*?>", "", verdict))


def test_json_text_and_the_report_name_all_that_the_verdict_rests_on(archive, deep, tmp_path):
    printed = archive.run("checkpoint").stdout
    (pin := tmp_path / "march.pin").write_text(f"\n{printed}\n", encoding="utf-8-sig", newline="\r\n")
    key = archive.key.public.format()
    archive.key_file.write_text(f"{key} until=2027-01-01")
    options = (*RANGE, "--pin", pin, "--retain-days", 400, *deep)
    [found] = archive.rows("verify", *options)
    statement, digest = found["statement"], sha256(printed.encode()).hexdigest()
    checked_at, [given] = datetime.fromisoformat(statement.pop("checked_at")), statement.pop("pins")
    assert abs(datetime.now(UTC) - checked_at) < timedelta(minutes=5)
    assert (given["given_as"], given["sha256"], len(given["checkpoints"])) == (str(pin), digest, 3)
    assert all(
        "{origin}\n{size}\n{root}\nmanifest 2 ".format(**one) in printed for one in given["checkpoints"]
    )
    assert statement == {
        "subject": "archive",
        "location": str(archive.root),
        "endpoint": None,
        "version": version("sealtrail"),
        "since": "2026-03-02T10:00:00Z",
        "until": "2026-03-02T11:00:00Z",
        "sealed_from": "2026-03-02T10:00:00Z",
        "sealed_until": "2026-03-02T12:00:00Z",
        "checkpoint_sha256": digest,
        "keys": [{"key": key, "valid_from": None, "valid_until": "2027-01-01T00:00:00Z"}],
        "anchors": None,
        "retain_days": 400,
        "content_retain_days": 400,
        "personal_data_days": None,
        "deep": True,
        "policy_sha256": load_policy(deep[-1]).sha256,
        "policy_requires": ["signatures"],
        "officers": None,
    }
    for text in (archive.run("verify", *options).stdout, page_of(archive, *options)):
        for fact in (
            str(archive.root),
            "from 2026-03-02T10:00:00Z to 2026-03-02T11:00:00Z",
            f"{key} until=2027-01-01T00:00:00Z",
            f"{pin}: 3 checkpoints, SHA-256 {digest}",
            "objects 400 days",
            statement["policy_sha256"],
            f"Z by sealtrail {version('sealtrail')}",
        ):
            assert fact in text


def test_a_check_that_finds_nothing_still_says_where_it_looked(archive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    found = json.loads(verify("empty", "--key", archive.key_file, "--json").stdout)
    assert (found["integrity"]["answer"], found["statement"]["location"]) == (
        "unproven",
        str(tmp_path / "empty"),
    )
    assert (found["statement"]["checkpoint_sha256"], found["statement"]["sealed_until"]) == (None, None)


def test_the_roots_and_witnesses_are_named_and_no_login_is(tmp_path):
    ours, other = StandInWitness(), StandInWitness("other")
    (policy := tmp_path / "witnesses.txt").write_text(
        f"witness a {ours.vkey}\nwitness b {other.vkey}\ngroup g any a b\nquorum g"
    )
    root = SAMPLE / "tsa-root.pem"
    words = (
        SAMPLE / "bucket",
        "--key",
        SAMPLE / "sealer.pub",
        "--tsa-root",
        root,
        "--witness-policy",
        policy,
    )
    anchors = json.loads(verify(*words, "--anchor-within", "90m", "--json").stdout)["statement"]["anchors"]
    [named] = anchors.pop("tsa_roots")
    assert named["sha256"] == sha256(ssl.PEM_cert_to_DER_cert(root.read_text())).hexdigest()
    quorum = f"1 of ({ours.name}, other)"
    assert anchors == {
        "witnesses": [ours.vkey, other.vkey],
        "quorum": quorum,
        "origin": None,
        "within_seconds": 5400,
    }
    text = verify(*words).stdout
    assert all(fact in text for fact in (*named.values(), ours.vkey, quorum, "within 86,400 s"))
    settings = ArchiveSettings(
        bucket="b", endpoint_url="http://ann:private@127.0.0.1:9", access_key="a", secret_key="s"
    )
    assert S3Store(settings).endpoint == "http://127.0.0.1:9"


def test_a_proof_and_an_export_have_a_statement_too(archive, tmp_path):
    for command, option in (("prove", ("--event", "wanted")), ("export", RANGE)):
        words = [command, archive.root, "--key", archive.key_file, "--out", tmp_path / command, *option]
        assert CliRunner().invoke(main, list(map(str, words))).exit_code == 0
    pin = sha256((tmp_path / "export" / "manifest.json").read_bytes()).hexdigest()
    proof = verify(tmp_path / "prove", "--key", archive.key_file).stdout
    export = verify(tmp_path / "export", "--key", archive.key_file, "--pin", pin).stdout
    assert "Is the proof unchanged? Yes, by the sealer's key alone" in proof
    assert re.search(rf"Proof +{tmp_path / 'prove'}\n", proof)
    assert re.search(r"Is the export unchanged\? Yes.*\nDid the agents keep the rules\? Not checked", export)
    assert all(fact in export for fact in (f"export's SHA-256 {pin}", "10:00:00Z to 2026-03-02T11:00:00Z"))


def test_a_backdated_folder_passes_on_the_key_alone_and_says_so(archive):
    words = (archive.root, "--key", archive.key_file)  # written just now, and dated March 2026
    assert "Is the archive unchanged? Yes, by the sealer's key alone" in verify(*words).stdout
    assert verify(*words, "--tsa-root", SAMPLE / "tsa-root.pem").exit_code == 3


def test_conduct_is_unchecked_without_the_auditors_policy(archive, deep):
    assert answers(archive) == answers(archive, "--deep") == (0, "intact", "yes", "unchecked")
    assert answers(archive, *deep) == (0, "intact", "yes", "yes")
    assert "Did the agents keep the rules?Not checked." in page_of(archive, *deep[1:])


def test_a_policy_with_nothing_for_verify_to_judge_clears_no_agent(archive, deep):
    deep[-1].write_text('[roles.r]\nagents = ["nobody"]')
    assert answers(archive, *deep) == (0, "intact", "yes", "unchecked")
    officer = SigningKey.generate("dana").public.format()
    deep[-1].write_text(
        f'[officers]\nsince = "2026-01-01T00:00:00Z"\nkeys = ["{officer}"]\n[roles.r]\nagents = ["*"]'
    )
    assert answers(archive, *deep) == (0, "intact", "yes", "yes")


def test_a_broken_rule_is_tampered_but_does_not_say_that_the_archive_was_changed(archive, deep, tmp_path):
    archive.add(call(agent_id="signer")).seal()
    assert answers(archive, *deep) == (1, "tampered", "yes", "no")
    page = page_of(archive, *deep)
    assert ("No: 1 problem (signature-missing)." in page, "Something was altered" in page) == (True, False)

    [problem] = json.loads(archive.run("verify", "--json", *deep).stdout)["problems"]
    assert problem["question"] == "conduct"
    (accepted := tmp_path / "accepted").write_text(problem["id"])
    [found] = archive.rows("verify", *deep, "--accept", accepted)
    assert (found["integrity"]["accepted"], found["conduct"]["accepted"]) == (0, 1)
    assert found["conduct"]["text"].endswith("This leaves out 1 accepted finding.")


def test_a_changed_archive_neither_blames_nor_clears_the_agents(archive, deep):
    flip_a_bit(archive.files("*.avro")[0])
    assert answers(archive, *deep) == (1, "tampered", "no", "unproven")


def test_events_that_never_arrived_leave_the_archive_unchanged_and_conduct_unproven(archive, deep):
    archive.add(event("log", stream_id="s1", stream_seq=3)).seal()
    assert answers(archive, *deep) == (3, "incomplete", "yes", "unproven")
