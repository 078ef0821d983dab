"""What only a real store has: versions, delete markers, locks, and ways of not answering."""

import json
import socket
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from secrets import token_hex

import pytest
from botocore.exceptions import ClientError
from click.testing import CliRunner
from msgspec.structs import replace

from sealtrail.archive.s3 import S3Store
from sealtrail.cli.main import main
from sealtrail.provision.bucket import create_bucket
from tests.verify.builder import KEY, RETAIN_DAYS, busy_chain, check, objects_of, outcome

NOW = datetime.now(UTC)
RECENTLY = NOW.replace(minute=0, second=0, microsecond=0) - timedelta(hours=4)
CHAIN = busy_chain(3, start=RECENTLY)
KEYS = {"manifest": CHAIN[1].key, "newest manifest": CHAIN[2].key, "segment": CHAIN[1].segment.key}
KEYS["schema"] = CHAIN[1].schemas[0].key
each_object = pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)


@pytest.fixture(scope="module")
def bucket(stack):
    settings = replace(stack.settings.archive, bucket=f"t{token_hex(6)}")
    create_bucket(settings)
    return settings


@pytest.fixture
def store(bucket):
    return S3Store(replace(bucket, prefix=token_hex(4)))


def put(store, key, data, mode=None, until=None):
    lock = {"ObjectLockMode": mode, "ObjectLockRetainUntilDate": until} if mode else {}
    return store.client.put_object(Bucket=store.bucket, Key=store.root + key, Body=data, **lock)["VersionId"]


def upload(store, chain=CHAIN, *, without=None):
    for key, (data, until) in chain.objects.items():
        if key != without:
            put(store, key, data, "COMPLIANCE", until)
    return store


def hide(store, key):
    store.client.delete_object(Bucket=store.bucket, Key=store.root + key)


def run_verify(store, tmp_path, **changes):
    settings = replace(store.settings, **changes)
    names = ("endpoint_url", "region", "access_key", "secret_key")
    env = {f"SEALTRAIL_ARCHIVE_{name.upper()}": getattr(settings, name) for name in names}
    (tmp_path / "key.pub").write_text(KEY.public.format())
    (tmp_path / "empty.toml").touch()
    options = ["--key", f"{tmp_path}/key.pub", "--config", f"{tmp_path}/empty.toml", "--json"]
    return CliRunner().invoke(main, ["verify", store.location, *options], env=env, catch_exceptions=False)


def test_a_locked_archive_is_intact(store, tmp_path):
    done = run_verify(upload(store), tmp_path)
    assert (done.exit_code, json.loads(done.stdout)["records"]) == (0, 9)


@each_object
def test_an_overwritten_object_is_reported_and_its_sealed_version_still_read(store, key):
    put(upload(store), key, CHAIN.objects[key][0][::-1])
    report = check(store, now=NOW)
    assert (report.verdict, objects_of(report, "foreign-version"), report.records) == ("tampered", [key], 9)
    accepted = {problem.id for problem in report.problems}
    assert check(store, now=NOW, accepted_ids=accepted).verdict == "intact"
    put(store, key, b"again")
    assert check(store, now=NOW, accepted_ids=accepted).verdict == "tampered"


@each_object
def test_a_delete_marker_is_reported_even_once_it_is_covered(store, key):
    hide(upload(store), key)
    for _ in range(2):
        report = check(store, now=NOW)
        assert (report.verdict, objects_of(report, "object-hidden"), report.records) == ("tampered", [key], 9)
        put(store, key, CHAIN.objects[key][0])


def test_delete_markers_past_the_retention_are_a_note(store):
    upload(store)
    for key in CHAIN.objects:
        hide(store, key)
    report = check(store, now=NOW + timedelta(days=RETAIN_DAYS + 2))
    assert (report.verdict, [note.kind for note in report.notes]) == ("intact", ["expired"])


@pytest.mark.parametrize("name", ["manifest", "segment", "schema"])
@pytest.mark.parametrize(
    ("mode", "seconds_short"),
    [(None, 0), ("GOVERNANCE", 0), ("COMPLIANCE", 1)],
    ids=["none", "governance", "short"],
)
def test_a_weak_lock(store, name, mode, seconds_short):
    data, until = CHAIN.objects[KEYS[name]]
    put(upload(store, without=KEYS[name]), KEYS[name], data, mode, until - timedelta(seconds=seconds_short))
    report = check(store, now=NOW)
    assert (report.verdict, objects_of(report, "lock-absent")) == ("tampered", [KEYS[name]])


def test_even_the_root_user_can_neither_delete_an_object_nor_shorten_its_lock(store):
    key, client = KEYS["segment"], upload(store).client
    version = next(store.histories(key)).current.id
    address = {"Bucket": store.bucket, "Key": store.root + key, "VersionId": version}
    sooner = {"Mode": "COMPLIANCE", "RetainUntilDate": NOW + timedelta(days=1)}
    with pytest.raises(ClientError, match="WORM"):
        client.delete_object(**address, BypassGovernanceRetention=True)
    with pytest.raises(ClientError, match="WORM"):
        client.put_object_retention(**address, Retention=sooner, BypassGovernanceRetention=True)
    assert check(store, now=NOW).verdict == "intact"


def test_a_lock_on_another_version_does_not_count(store):
    key = KEYS["segment"]
    data, until = CHAIN.objects[key]
    put(upload(store, without=key), key, data)
    put(store, key, data[::-1], "COMPLIANCE", until)
    assert objects_of(check(store, now=NOW), "lock-absent") == [key]


def test_a_copy_in_a_bucket_without_object_lock(bucket):
    store = S3Store(replace(bucket, bucket=f"t{token_hex(6)}"))
    store.client.create_bucket(Bucket=store.bucket)
    for key, (data, _) in CHAIN.objects.items():
        store.client.put_object(Bucket=store.bucket, Key=key, Body=data)
    assert outcome(check(store, now=NOW)) == ("tampered", "lock-absent")


def test_a_thief_of_the_key_cannot_replace_locked_history(store):
    upload(upload(store), busy_chain(3, word="forged", start=RECENTLY))
    report = check(store, now=NOW, pins=[CHAIN.pin()])
    assert (outcome(report), report.records) == (("tampered", "foreign-version"), 9)


def test_wrong_credentials_give_no_verdict(store, tmp_path):
    done = run_verify(upload(store), tmp_path, secret_key="wrong")
    assert (done.exit_code, done.stdout, "credentials" in done.stderr) == (4, "", True)


def test_an_unreachable_store_gives_no_verdict(store, tmp_path):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        done = run_verify(store, tmp_path, endpoint_url=f"http://127.0.0.1:{held.getsockname()[1]}")
    assert (done.exit_code, done.stdout, "could not be reached" in done.stderr) == (4, "", True)


@pytest.mark.parametrize("denied", [".json?", ".avro?", ".avsc?"])
def test_an_object_that_may_not_be_read_is_not_called_missing(store, tmp_path, denied):
    behind = HTTPConnection(store.settings.endpoint_url.removeprefix("http://"))

    class Denying(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = 403, [], b"<Error><Code>AccessDenied</Code></Error>"
            if denied not in self.path:
                behind.request("GET", self.path, headers=self.headers)
                reply = behind.getresponse()
                status, headers, body = reply.status, reply.getheaders(), reply.read()
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Denying) as proxy, closing(behind):
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        done = run_verify(upload(store), tmp_path, endpoint_url=f"http://127.0.0.1:{proxy.server_port}")
        proxy.shutdown()
    assert (done.exit_code, done.stdout, "AccessDenied while reading" in done.stderr) == (4, "", True)
