import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
from botocore.exceptions import ClientError
from msgspec.structs import replace

from sealtrail.archive.folder import FolderStore
from sealtrail.archive.s3 import Locks, S3Store
from sealtrail.base.times import Span
from sealtrail.errors import FormatError, UnavailableError
from sealtrail.events.codec import encode
from sealtrail.holds.flags import BackgroundApplier, HoldApplier
from sealtrail.holds.register import Attribution, HoldRegister
from sealtrail.officers import Officers
from tests.evidence.archives import HOUR, Sealing, call, hour, run, verdict
from tests.privacy.examples import GITHUB
from tests.simulation.bench import KEY
from tests.support.recording import dead_broker, events_in
from tests.support.s3_proxy import S3Proxy
from tests.support.sealing import seal_once
from tests.support.waiting import wait_until

pytestmark = pytest.mark.partitions(1)
SAMPLE = Path(__file__).parents[1] / "samples" / "holds"
ACT = Attribution("officer", "a claim", datetime.now(UTC))


class Bucket:
    def __init__(self, deployment):
        self.deployment, self.store = deployment, S3Store(deployment.settings.archive)
        self.locks = Locks(self.store)

    def seal(self, hours):
        self.sealing = Sealing(self.store, self.deployment.public_key_file, partitions=1)
        for _ in range(hours):
            self.sealing.add(call()).next_hour()
        return self

    def hold(self, *words, **options):
        return run("hold", *words, "--config", self.deployment.config, **options)

    def place(self, case, since=None, until=None):
        bounds = [f"--{name}={hour(n)}" for name, n in (("since", since), ("until", until)) if n is not None]
        result = self.hold("place", case, *bounds, "--by", "officer", "--reason", "a claim")
        assert result.exit_code == 0, result.output

    def release(self, case):
        result = self.hold("release", case, "--by", "counsel", "--reason", "settled")
        assert result.exit_code == 0, result.output

    def catch_up(self):
        flags = HoldApplier(self.store, [KEY.public], HoldRegister(self.store))
        flags.apply()
        return flags.flagged

    def keys(self, prefix=""):
        return {history.key for history in self.store.histories(prefix)}

    def flagged(self, prefix=""):
        histories = self.store.histories(prefix)
        return {h.key for h in histories if all(self.locks.is_held(h.key, v) for v in h.versions)}

    def hours(self):
        """The hours of the flagged manifests, and of the flagged segments. Manifest 0 only opens the log."""
        names = ([key.rpartition("/")[2] for key in self.flagged(p)] for p in ("manifests/", "segments/"))
        return tuple(sorted({int(name[:12]) - 1 for name in found} - {-1}) for found in names)

    def role(self, *statements):
        """The variables for temporary credentials that may only do these things."""
        archive = self.store.settings
        sts = boto3.client(
            "sts",
            endpoint_url=archive.endpoint_url,
            region_name="us-east-1",
            aws_access_key_id=archive.access_key,
            aws_secret_access_key=archive.secret_key,
        )
        allowed = [
            {"Effect": "Allow", "Action": actions, "Resource": f"arn:aws:s3:::{archive.bucket}{path}"}
            for actions, path in statements
        ]
        policy = json.dumps({"Version": "2012-10-17", "Statement": allowed})
        given = sts.assume_role(RoleArn="arn:aws:iam::0:role/test", RoleSessionName="test", Policy=policy)
        config = self.deployment.config
        lines = config.read_text().splitlines()
        config.write_text("\n".join(x for x in lines if not x.startswith(("access_key", "secret_key"))))
        return {
            "AWS_ACCESS_KEY_ID": given["Credentials"]["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": given["Credentials"]["SecretAccessKey"],
            "AWS_SESSION_TOKEN": given["Credentials"]["SessionToken"],
        }


@pytest.fixture
def bucket(deployment):
    return Bucket(deployment)


def test_what_is_held_suffices_to_verify_the_range_and_is_recorded(bucket, tmp_path):
    bucket.seal(7).place("C-1", 2, 4)
    assert bucket.hours() == ([1, 2, 3, 4], [2, 3])
    assert bucket.flagged("holds/") == bucket.keys("holds/") != set()
    for key in bucket.flagged():
        (tmp_path / "kept" / key).parent.mkdir(parents=True, exist_ok=True)
        bucket.store.client.download_file(bucket.store.bucket, key, tmp_path / "kept" / key)
    key = ("--key", bucket.deployment.public_key_file)
    assert verdict(tmp_path / "kept", *key, "--since", hour(2), "--until", hour(4)) == (0, set())
    assert verdict("--config", bucket.deployment.config) == (0, set())

    bucket.release("c-1")
    assert bucket.flagged() == set()
    actions = events_in(bucket.deployment, topic=bucket.deployment.topics.control)
    assert [(e["action"], e["agent_id"], e["reason"], json.loads(e["details"])["case"]) for e in actions] == [
        ("hold_placed", "officer", "a claim", "C-1"),
        ("hold_released", "counsel", "settled", "C-1"),
    ]
    assert bucket.hold("list").stdout == ""
    (listed,) = map(json.loads, bucket.hold("list", "--all", "--json").stdout.splitlines())
    assert (listed["since"], listed["released"]["by"]) == ("2030-01-01T11:00:00Z", "counsel")

    assert [hold.case for hold in HoldRegister(FolderStore(tmp_path / "kept")).holds()] == ["C-1"]
    next((tmp_path / "kept/holds").iterdir()).write_text("{}")
    with pytest.raises(FormatError, match="altered"):
        HoldRegister(FolderStore(tmp_path / "kept")).holds()


def test_a_record_that_came_late_is_held_with_the_period_that_it_joined(bucket):
    bucket.seal(2).sealing.add(call(), skew=-HOUR).next_hour().add(call()).next_hour()
    bucket.place("C-1", 1, 2)
    assert bucket.hours() == ([0, 1, 2, 3], [1, 2])


def test_releasing_one_case_leaves_anothers_objects_and_their_shared_schema(bucket):
    bucket.seal(7).place("A", 1, 4)
    bucket.place("B", 3, 5)
    bucket.release("A")
    assert bucket.hours() == ([2, 3, 4, 5], [3, 4])
    assert bucket.flagged("schemas/") == bucket.keys("schemas/") != set()
    assert [hold.case for hold in HoldRegister(bucket.store).active()] == ["B"]


def test_later_objects_are_held_only_within_the_range(bucket):
    bucket.seal(1).place("ahead", 3, 5)
    assert bucket.hours() == ([], [])
    for _ in range(6):
        bucket.sealing.add(call()).next_hour()
        bucket.catch_up()
    assert bucket.hours() == ([2, 3, 4, 5], [3, 4])
    assert bucket.catch_up() == 0


def test_a_new_hold_does_not_hide_what_an_older_one_still_has_to_flag(bucket):
    bucket.seal(1).place("open")
    for _ in range(5):
        bucket.sealing.add(call()).next_hour()
    bucket.place("recent", 5)
    bucket.catch_up()
    assert bucket.hours() == ([*range(6)], [*range(6)])


@pytest.mark.long
def test_sealers_flag_what_they_seal_under_an_open_ended_hold(bucket, deployment):
    bucket.place("open")
    deployment.produce(encode(call()))
    short_periods = {"SEALTRAIL_SEALER_PERIOD_SECONDS": "3"}
    assert deployment.run("seal", "--once", env=short_periods).returncode == 0
    assert bucket.flagged() == bucket.keys()
    before = bucket.keys("segments/")
    sealer = deployment.start("seal", env=short_periods)
    wait_until(lambda: "Sealing into" in sealer.log())
    deployment.produce(encode(call()))
    wait_until(lambda: bucket.flagged("segments/") - before)
    assert sealer.stop() == 0
    assert all(bucket.locks.locked_until(h.key, h.current) for h in bucket.store.histories("segments/"))


def test_a_sealer_that_may_not_flag_seals_on_and_alerts_and_readers_can_list(bucket, deployment):
    bucket.place("open")
    deployment.produce(encode(call()))
    reading = [
        (["s3:ListBucketVersions"], ""),
        (["s3:GetObjectVersion", "s3:GetObject", "s3:GetObjectRetention"], "/*"),
    ]
    writing = (["s3:PutObject", "s3:PutObjectRetention"], "/*")
    as_reader, as_sealer = bucket.role(*reading), bucket.role(*reading, writing)
    assert deployment.run("seal", "--once", env=as_sealer).returncode == 0
    assert bucket.keys("segments/") and not bucket.flagged("segments/")
    (alert,) = deployment.consume(deployment.topics.alerts("pipeline"))
    assert b"hold_not_applied" in alert.value()
    assert deployment.run("hold", "list", env=as_reader).stdout.startswith("open: from the start on")


@pytest.mark.parametrize(("status", "alerts"), [(500, 0), (403, 1)])
def test_a_sealer_alerts_if_it_may_not_look_for_holds_and_not_for_an_outage(deployment, status, alerts):
    deployment.produce(encode(call()))
    with S3Proxy(deployment.settings.archive.endpoint_url) as proxy:
        proxy.before = lambda _, path: status if "prefix=holds" in path else None
        seal_once(deployment, endpoint_url=proxy.url)
        assert any("prefix=holds" in path for _, path, _ in proxy.requests)
    raised = [alert.value() for alert in deployment.consume(deployment.topics.alerts("pipeline"))]
    assert [b"hold_not_applied" in alert for alert in raised] == [True] * alerts


def test_an_outage_is_a_failure_once_a_hold_is_known_or_it_has_lasted(bucket, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time", SimpleNamespace(sleep=lambda _: None))
    with S3Proxy(bucket.store.endpoint) as proxy:
        store, failures = S3Store(replace(bucket.store.settings, endpoint_url=proxy.url)), []
        applier = BackgroundApplier(store, lambda: [KEY.public], failures.append, Officers)

        def failures_after(status):
            proxy.before = lambda *_: status
            applier.catch_up()
            return len(failures)

        assert (failures_after(None), failures_after(503)) == (0, 0)
        assert "SlowDown" in applier.problem
        with monkeypatch.context() as later:
            later.setattr("sealtrail.holds.flags.MAX_QUIET_OUTAGE_SECONDS", 0)
            assert failures_after(503) == 1
        HoldRegister(bucket.store).place("open", Span(), ACT, 1)
        assert (failures_after(None), failures_after(503)) == (1, 2)


def test_officers_who_act_at_once_lose_no_hold(bucket):
    def place(number):
        HoldRegister(bucket.store).place(f"C-{number}", Span(), ACT, 1)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(place, range(8)))
    seen = HoldRegister(bucket.store).active()
    later = HoldRegister(bucket.store).place("C-0", Span(hour(1)), ACT, 1)
    HoldRegister(bucket.store).release(seen, "C-0", ACT, 1)
    assert (len(seen), HoldRegister(bucket.store).active()) == (8, [later])


@pytest.mark.parametrize("then_fails", [False, True])
@pytest.mark.long
def test_a_hold_placed_in_the_middle_of_a_release_keeps_its_flags(bucket, monkeypatch, then_fails):
    bucket.seal(3).place("A")
    lift, raced = Locks.lift, []

    def racing(self, key, version):
        if not raced:
            raced.append(HoldRegister(bucket.store).place("B", Span(), ACT, 1))
            HoldApplier(bucket.store, [KEY.public], HoldRegister(bucket.store)).apply(
                from_start=[raced[0].id]
            )
        lift(self, key, version)
        if then_fails:
            raise UnavailableError("Away.")

    monkeypatch.setattr(Locks, "lift", racing)
    result = bucket.hold("release", "A", "--reason", "settled")
    assert (result.exit_code, "Run this command again" in result.output) == (4 * then_fails, then_fails)
    assert bucket.flagged() >= bucket.keys() - bucket.keys("holds/")


def test_a_hold_survives_being_overwritten_or_hidden_and_apply_restores_flags(bucket):
    bucket.seal(3).place("A")
    entry, segment = next(bucket.store.histories("holds/")), next(bucket.store.histories("segments/"))
    client, address = bucket.store.client, {"Bucket": bucket.store.bucket, "Key": entry.key}
    client.put_object(**address, Body=b"{}")
    client.delete_object(**address)
    with pytest.raises(ClientError):
        client.delete_object(**address, VersionId=entry.current.id)
    bucket.locks.lift(segment.key, segment.current)
    assert bucket.hold("apply").exit_code == 0
    assert bucket.hours() == ([0, 1, 2], [0, 1, 2])


def test_retention_is_extended_only_after_confirmation_and_never_shortened(bucket):
    bucket.seal(4).place("A", 1, 2)

    def extended():
        ends = ((h.key, bucket.locks.locked_until(h.key, h.current)) for h in bucket.store.histories(""))
        return {key for key, end in ends if end == datetime(2031, 1, 1, tzinfo=UTC)}

    words = ("extend", "A", "--reason", "ordered", "--retain-until")
    for answer in ("n\n", ""):
        refused = bucket.hold(*words, "2031-01-01", input=answer)
        assert (refused.exit_code, extended()) == (1, set())
        assert "This locks 5 objects" in refused.stderr and "Nobody can undo it" in refused.stderr
    assert bucket.hold(*words, "2031-01-01", input="y\n").exit_code == 0
    assert extended() == bucket.flagged() - bucket.keys("holds/")
    assert "Nothing to extend" in bucket.hold(*words, "2030-12-01", "--yes").stdout
    assert bucket.hold(*words, "2999-01-01", "--yes").exit_code == 2
    assert verdict("--config", bucket.deployment.config) == (0, set())
    actions = events_in(bucket.deployment, topic=bucket.deployment.topics.control)
    assert [event["action"] for event in actions] == ["hold_placed", "retention_extended"]


def test_the_committed_sample_is_still_read_and_a_newer_entry_is_refused(tmp_path):
    listed = run("hold", "list", SAMPLE, "--all", "--json").stdout
    assert listed == (SAMPLE / "list.jsonl").read_text()
    newer = next(SAMPLE.glob("holds/*")).read_bytes().replace(b'"format":1', b'"format":2')
    (tmp_path / "holds").mkdir()
    (tmp_path / "holds" / f"{sha256(newer).hexdigest()}.json").write_bytes(newer)
    refused = run("hold", "list", tmp_path)
    assert (refused.exit_code, "Upgrade" in refused.stderr) == (2, True)


def test_mistakes_and_an_action_that_cannot_be_recorded_change_nothing(bucket, monkeypatch):
    for words in (
        ("place", " "),
        ("place", "A", "--since", "2030-01-01", "--until", "2030-01-01"),
        ("release", "unknown"),
    ):
        assert bucket.hold(*words, "--reason", "why").exit_code == 2
    with dead_broker() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        assert bucket.hold("place", "A", "--reason", "why").exit_code == 4
    assert bucket.keys() == set()


def test_a_wrong_key_is_not_taken_for_an_empty_archive_and_no_secret_is_locked_in(bucket, deployment):
    wrong_key = deployment.public_key_file.read_text()
    bucket.seal(1)
    deployment.public_key_file.write_text(wrong_key)
    result = bucket.hold("place", "A", "--reason", f"leak of {GITHUB}")
    assert (result.exit_code, "trusted key" in result.stderr) == (2, True)
    assert [hold.placed.reason for hold in HoldRegister(bucket.store).active()] == ["leak of [secret]"]
