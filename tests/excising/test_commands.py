"""`excise`, `erase` and `hold` as an operator runs them, on one real deployment with erasable content."""

import json
import secrets
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest

from sealtrail.archive.rewriting import RewritableContentStore
from sealtrail.archive.s3 import Locks, S3Store
from sealtrail.base.times import Span
from sealtrail.chain.content import parse_content_object
from sealtrail.events.codec import encode
from sealtrail.recorder import Recorder
from sealtrail.service import excision
from sealtrail.service.deployment import Actor
from sealtrail.service.deployment import Deployment as Service
from tests.investigating.archives import call
from tests.privacy.examples import GITHUB
from tests.support import sealing, wait_until
from tests.support.content import split_record
from tests.support.deployment import Deployment

WHY = ("--reason", "ticket 7", "--by", "dana")


class Site:
    def __init__(self, deployment):
        self.deployment = deployment
        self.archive = S3Store(deployment.settings.archive)
        self.content = RewritableContentStore(deployment.settings.archive)
        self.env = {"XDG_CACHE_HOME": deployment.folder / "cache"}

    def run(self, *words, expect=0, env=None, **options):
        done = self.deployment.run(*words, env=self.env | (env or {}), **options)
        assert done.returncode == expect, (done.stdout, done.stderr)
        return done

    def excise(self, *words, **options):
        return json.loads(self.run("excise", *words, *WHY, "--yes", "--json", **options).stdout)

    def send(self, *events, locked=()):
        for event in events:
            record = split_record(event, locked=locked)
            headers = [(name.decode(), value) for name, value in record["headers"]]
            topic, key = self.deployment.events_topic, event["agent_id"]
            self.deployment.produce(record["value"], topic=topic, key=key, headers=headers)

    def record(self, session, *calls):
        """Each call is its arguments and its result."""
        with Recorder(agent_id="a", config=self.deployment.settings) as recorder, recorder.session(session):
            for arguments, result in calls:
                with recorder.call("note", arguments) as made:
                    made.result = result

    def seal(self):
        sealing.seal_once(self.deployment)

    def rows(self, *words):
        return [json.loads(line) for line in self.run("cat", *words).stdout.splitlines()]

    def states(self, session):
        calls = (row for row in self.rows() if (row["session_id"], row["kind"]) == (session, "tool_call"))
        return [row.get("content", "present") for row in calls]

    def stored(self):
        """All that any version of any content object holds, unpacked."""
        versions = ((each.key, version) for each in self.content.histories("") for version in each.versions)
        objects = (self.content.get(key, version).data for key, version in versions if version.size)
        return b"".join(
            b"".join(one.headers) for data in objects for one in parse_content_object(data, 1 << 30)
        )

    def verify(self, *words):
        return json.loads(self.run("verify", "--json", *words).stdout)


@pytest.fixture(scope="module")
def site(stack, tmp_path_factory):
    with closing(Deployment(stack, tmp_path_factory.mktemp("excising"), 1, content="erasable")) as deployment:
        yield Site(deployment)


def word():
    return f"blue falcon/{secrets.token_hex(3)}"


def test_a_text_goes_in_every_spelling_from_every_version_and_the_cache_and_the_old_pin_verifies(
    site, tmp_path
):
    text, kept = word(), word()
    nested = json.dumps({"body": json.dumps({"pin": text}).replace("/", "\\/")})
    site.record(
        "leak", ({"a": text}, "ok"), ({"a": nested}, "ok"), ({"a": kept}, f"/x?q={quote(text, safe='')}")
    )
    site.seal()
    (tmp_path / "pin").write_text(site.run("checkpoint").stdout)
    sql = "SELECT arguments FROM calls WHERE session_id = 'leak'"
    assert text in site.run("query", sql).stdout
    site.run("export", "--out", tmp_path / "export", "--by", "eli", "--reason", "audit")
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbf" + text.encode() + b"\r\n")

    declined = site.run("excise", "--text-file", tmp_path / "text", *WHY, input="n\n", expect=1)
    assert "Records whose content goes: 3 (" in declined.stdout
    assert text.encode() in site.stored()
    receipt = site.excise("--text-file", tmp_path / "text")

    assert site.states("leak") == ["excised", "present", "excised", "present", "present", "excised"]
    assert (text[-6:].encode() in site.stored(), kept.encode() in site.stored()) == (False, True)
    assert (receipt["complete"], receipt["removed"]["records"], receipt["removed"]["cache_files"] > 0) == (
        True,
        3,
        True,
    )
    assert text not in site.run("query", sql).stdout
    assert [export["by"] for export in receipt["out_of_reach"]["exports"]] == ["eli"]
    [kafka] = receipt["out_of_reach"]["kafka"]
    assert kafka["until"] > (datetime.now(UTC) + timedelta(milliseconds=kafka["retention_ms"])).isoformat()
    assert site.verify("--pin", tmp_path / "pin")["verdict"] == "intact"
    site.seal()
    report = site.verify("--pin", tmp_path / "pin")
    [listed] = [each for each in report["excisions"] if receipt["removed"]["excisions"][0] in each["key"]]
    assert (report["verdict"], listed["by"], listed["standing"]) == ("intact", "dana", "sealed")
    control = site.run("cat", "--topic", "control").stdout
    assert receipt["receipt_id"] in control
    assert text[-6:] not in control + declined.stdout + declined.stderr
    again = site.run("excise", "--text-file", "-", *WHY, "--yes", input=text, expect=1)
    assert "No record holds this text" in again.stderr


@pytest.mark.long
def test_an_event_goes_with_its_retried_copy_and_its_outcome_is_offered(site):
    intent = call(execution_status="started", session_id="retry", arguments={"a": (text := word())})
    outcome = call(session_id="retry", intent_id=intent["event_id"], result_summary="done")
    site.send(intent, outcome)
    site.seal()
    site.send(intent)
    site.seal()

    done = site.run("excise", "--event", intent["event_id"], "--reason", f"it held {GITHUB}", "--yes")

    assert "Records whose content is removed: 2." in done.stdout
    assert f"add --event {outcome['event_id']}" in done.stdout
    assert text.encode() not in site.stored()
    assert site.states("retry") == ["excised", "present"]
    files = [site.archive.get(each.key, each.current).data for each in site.archive.histories("excisions/")]
    assert b"it held [" in b"".join(files)
    assert GITHUB.encode() not in b"".join(files)
    assert site.excise("--event", intent["event_id"])["already_gone"] == 2
    assert "There is no such event" in site.run("excise", "--event", "x" * 9, *WHY, "--yes", expect=1).stderr


@pytest.mark.long
def test_a_wrong_id_among_good_ones_is_named_and_an_id_may_be_a_records_hash_or_in_capitals(site):
    site.record("typo", ({"a": (text := word())}, "ok"), ({"a": "other"}, "ok"))
    site.record("beside", ({"a": "x"}, "ok"))
    site.seal()
    calls = [row for row in site.rows() if (row["session_id"], row["kind"]) == ("typo", "tool_call")]
    good = (
        "--event",
        calls[0]["record_hash"],
        "--event",
        calls[2]["event_id"].upper(),
        "--session",
        "beside",
    )

    refused = site.run("excise", *good, "--event", "e-0", "--session", "tpyo", *WHY, "--yes", expect=1)

    assert "nothing was excised: event e-0, session tpyo." in refused.stderr
    assert text.encode() in site.stored()
    assert site.excise(*good)["other_halves"] == [calls[1]["event_id"], calls[3]["event_id"]]
    assert site.states("typo") == ["excised", "present", "excised", "present"]


@pytest.mark.long
def test_what_is_locked_or_only_in_kafka_is_said_to_remain(site):
    text = word()
    site.deployment.produce(encode(call(event_id="old", arguments={"a": text})))
    site.send(call(event_id="payment", arguments={"a": text}, result_summary=text), locked=["arguments"])
    site.seal()
    site.send(call(event_id="new", arguments={"a": text}))

    receipt = site.excise("--text-file", "-", input=text, expect=3)

    left = receipt["remaining"]
    assert (receipt["removed"]["records"], left["unsealed"]["ids"]) == (1, ["new"])
    assert sorted(left["locked"]["ids"]) == ["old", "payment"]
    assert left["locked_until"] > datetime.now(UTC).isoformat()
    waiting = site.deployment.start("excise", "--event", "new", "--wait", "100", *WHY, "--yes", env=site.env)
    wait_until(lambda: "Waiting for a sealer" in waiting.log(), 60)
    site.seal()
    assert waiting.wait(100) == 0
    assert text.encode() not in site.stored()
    assert site.excise("--event", "old", expect=3)["remaining"]["locked"]["ids"] == ["old"]


@pytest.mark.parametrize(
    ("words", "given", "says"),
    [
        (["--text-file", "-", *WHY], "abc\n", "match nearly everything"),
        (["--text-file", "-", *WHY], "hunter22".encode("utf-16"), "not UTF-8"),
        (["--text-file", "-", "--reason", "leak of hunter22"], "hunter22", "may not hold the text"),
        (["--text-file", "-", "--reason", "leak of Hunter 22"], "hunter22", "may not hold the text"),
        (["hunter22", *WHY], "", "never an argument"),
        (["--event", " ", *WHY], "", "none of them empty"),
        (["--finish", "--event", "e", *WHY], "", "Give --event"),
        (["--personal-data", *WHY], "", "archive.personal_data_days"),
    ],
)
def test_a_wrong_request_is_refused_without_echoing_the_text(site, words, given, says):
    done = site.run(
        "excise", *words, "--yes", input=given if isinstance(given, bytes) else given.encode(), expect=2
    )
    assert says.encode() in done.stderr
    assert b"hunter22" not in done.stderr


@pytest.mark.long
def test_a_hold_on_one_session_keeps_only_that_and_the_rewritten_object_keeps_its_flag_and_lock(site):
    since, until = datetime.now(UTC), datetime.now(UTC).replace(microsecond=0) + timedelta(days=3)
    site.record("held", ({"a": (kept := word())}, "ok"))
    site.record("free", ({"a": (text := word())}, "ok"))
    site.seal()
    site.run("hold", "place", "C-1", "--session", "held", "--since", since.isoformat(), *WHY)
    site.run("hold", "extend", "C-1", "--retain-until", until.isoformat(), *WHY, "--yes")

    refused = site.run("excise", "--session", "held", *WHY, "--yes", expect=1)
    [name] = site.excise("--session", "free")["removed"]["excisions"]

    assert "legal hold of C-1" in refused.stderr
    assert (kept.encode() in site.stored(), text.encode() in site.stored()) == (True, False)
    *_, history = site.content.histories("")
    [version], locks = history.versions, site.content.locks
    assert (locks.is_held(history.key, version), locks.locked_until(history.key, version)) == (True, until)
    [file] = site.archive.histories(f"excisions/{name}.json")
    assert Locks(site.archive).locked_until(file.key, file.current) == until
    site.seal()
    assert Locks(site.archive).is_held(file.key, file.current)
    site.run("hold", "release", "C-1", *WHY)
    assert not locks.is_held(history.key, version)
    assert not Locks(site.archive).is_held(file.key, file.current)
    assert site.excise("--session", "held")["complete"]


@pytest.mark.long
def test_erase_excises_before_it_destroys_the_keys_and_can_take_the_sessions(site):
    site.record(
        "ann-1",
        ({"to": "ann@example.com", "text": "Dear Ann Lee"}, "sent to Annie"),
        ({"a": "her nickname"}, ""),
    )
    site.record("bo-1", ({"to": "bo@example.com"}, "sent"), ({"a": "Bobby the builder"}, ""))
    erase = ("erase", *WHY, "--yes", "--json")
    assert "only in Kafka" in site.run(*erase, "ann@example.com", expect=1).stderr
    site.seal()
    assert len(site.run("find", "person", "ann@example.com").stdout.splitlines()) == 1

    ann = json.loads(site.run(*erase, "ann@example.com", "Ann Lee").stdout)
    bo = json.loads(site.run(*erase, "bo@example.com", "--sessions").stdout)

    assert (ann["complete"], ann["remaining"]["in_clear"], ann["sessions_left"]) == (True, 0, ["ann-1"])
    assert site.states("ann-1") == ["excised", "excised", "present", "present"]
    assert (bo["removed"]["keys"], bo["sessions_left"]) == (1, [])
    assert [text for text in (b"Ann", b"Bobby", b"her nickname") if text in site.stored()] == [
        b"her nickname"
    ]
    site.seal()
    actions = [row["action"] for row in site.rows("--topic", "control")]
    assert [action for action in actions if action != "read"][-4:] == [
        "excised",
        "excision_receipt",
        "erased",
        "erasure_receipt",
    ]
    assert site.verify()["verdict"] == "intact"


@pytest.mark.long
def test_the_schedule_takes_old_personal_data_and_skips_a_person_who_is_held(site):
    since = datetime.now(UTC)
    site.record("aged", ({"to": "cy@example.com"}, ""), ({"to": "di@example.com"}, ""), ({"a": "nobody"}, ""))
    site.seal()
    site.run("hold", "place", "C-2", "--person", "di@example.com", "--since", since.isoformat(), *WHY)
    young = site.excise("--personal-data", env={"SEALTRAIL_ARCHIVE_PERSONAL_DATA_DAYS": 1})
    assert (young["removed"]["records"], young["receipt_id"]) == (0, None)

    service, selector = Service(site.deployment.settings), excision.WithPersonalData()
    receipt = excision.Excising(service, Actor("cron"), selector, "schedule", Span(since)).apply().receipt

    assert (receipt.complete, receipt.remaining.cases) == (True, ["C-2"])
    assert site.states("aged")[::2] == ["excised", "present", "present"]
    assert [each["scheduled"] for each in site.verify()["excisions"] if each["by"] == "cron"] == [True]
    site.run("hold", "release", "C-2", *WHY)
