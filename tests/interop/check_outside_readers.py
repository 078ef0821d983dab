"""`make interop`. The file's name keeps it out of `make test`, which needs no Go."""

import json
import shutil
import subprocess
from hashlib import sha256

import pytest
from msgspec.structs import replace

from sealtrail.base.times import format_ns
from sealtrail.chain.content import Content, format_content_object, parse_content_object
from sealtrail.chain.manifest import ChainState
from sealtrail.events.schema import kinds, known_schemas
from tests.interop.programs import go_checker, java_interop
from tests.samples.archive.regenerate import SAMPLE, event
from tests.samples.archive.regenerate_v2 import SAMPLE as SAMPLE_2
from tests.support.registry import LoopbackRegistry
from tests.verify.builder import KEY, STRANGER, Chain, busy_chain, pack, write
from tests.verify.erasable import Erasable

pytestmark = pytest.mark.timeout(900)  # the first run downloads
JSON_FIELDS = {name for schema in known_schemas().values() for name in schema.json_fields}


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    command = go_checker(tmp_path_factory.mktemp("go"))
    return lambda *paths: subprocess.run([*command, *paths], capture_output=True, text=True)


def assert_java_reads(bucket, printed, junk):
    """Java must find the records and values that `cat` printed, and the rest junk."""
    output = subprocess.run(
        [*java_interop("ReadArchive.java"), bucket], stdout=subprocess.PIPE, check=True
    ).stdout
    rows = list(map(json.loads, output.splitlines()))
    decoded = [row for row in rows if row["event"]]
    assert len(rows) - len(decoded) == junk
    for row, ours in zip(decoded, map(json.loads, printed.splitlines()), strict=True):
        theirs = {"partition": row["partition"], "offset": row["offset"], "record_hash": row["link"]}
        for name, value in row["event"].items():
            is_json = name in JSON_FIELDS and value != ours[name]
            theirs[name] = (
                format_ns(value) if name == "timestamp" else json.loads(value) if is_json else value
            )
        assert theirs == {name: ours[name] for name in theirs}


def test_go_accepts_the_committed_archive(go):
    done = go(SAMPLE / "bucket", SAMPLE / "keys.pub", SAMPLE / "pin.txt")
    assert (done.stderr, json.loads(done.stdout)) == ("", {"manifests": 12, "records": 21, "pins": 5})


def test_go_accepts_the_committed_archive_with_erasable_content(go):
    done = go(SAMPLE_2 / "bucket", SAMPLE_2 / "keys.pub", SAMPLE_2 / "pin.txt")
    assert (done.stderr, json.loads(done.stdout)["pins"]) == ("", 3)


def with_content(change):
    archive = Erasable()
    data, until = archive.events.objects[key := archive.content_key()]
    contents = change(list(parse_content_object(data, 1 << 20)))
    archive.events.objects[key] = format_content_object(contents), until
    return archive


def excised(offsets, removed, **options):
    archive = Erasable()
    archive.excise(0, offsets, remove=False, **options)
    archive.events.remove(0, *removed)
    return archive


@pytest.mark.parametrize(
    ("archive", "complaint"),
    [
        (excised([0, 2], [0, 2]), ""),
        (excised([1], []), ""),
        (excised([0], [0, 1]), "no content and no excision at offset 1"),
        (excised([1], [1], act=False), "no sealed act"),
        (with_content(lambda found: [Content(0, found[1].headers), *found[1:]]), "the content at offset 0"),
        (with_content(lambda found: [*found, Content(9, (b"a",))]), "which records have content"),
    ],
    ids=["excised", "unfinished", "removed", "no act", "changed", "added"],
)
def test_go_judges_content(go, tmp_path, archive, complaint):
    (tmp_path / "key").write_text(KEY.public.format())
    done = go(archive.write(tmp_path), tmp_path / "key")
    assert (done.returncode, complaint in done.stderr) == (1 if complaint else 0, True), done.stderr


def test_java_reads_the_committed_archive():
    assert_java_reads(SAMPLE / "bucket", (SAMPLE / "events.jsonl").read_text(), junk=5)


@pytest.mark.partitions(2)
def test_both_read_what_a_sealer_has_just_written(go, deployment, tmp_path):
    events = [event(kind, number) for number, kind in enumerate(kinds() * 200)]
    with LoopbackRegistry() as registry:
        events.append(registry.serializer()(event("tool_call", len(events))))
        for batch in (events[:20], events[20:]):  # the second segment has several blocks
            deployment.produce(*batch, key=b"agent", partition=0)
            deployment.produce(None, b"junk", partition=0, headers=[("a", b"b"), ("null", None)])
            sealing = deployment.run("seal", "--once", env={"SEALTRAIL_REGISTRY_URL": registry.url})
            assert sealing.returncode == 0
    bucket, pin = tmp_path / "bucket", tmp_path / "pin.txt"
    for entry in deployment.s3.list_objects_v2(Bucket=deployment.bucket)["Contents"]:
        (bucket / entry["Key"]).parent.mkdir(parents=True, exist_ok=True)
        deployment.s3.download_file(deployment.bucket, entry["Key"], bucket / entry["Key"])
    pin.write_bytes(deployment.run("checkpoint", input=b"").stdout)
    ours = json.loads(deployment.run("verify", bucket, "--json").stdout)
    assert (ours["verdict"], ours["records"]) == ("intact", len(events) + 4)
    done = go(bucket, deployment.public_key_file, pin)
    assert done.stderr == ""
    assert json.loads(done.stdout)["records"] == ours["records"] + ours["other_records"]
    assert_java_reads(bucket, deployment.run("cat", bucket).stdout, junk=4)


def test_go_refuses_a_changed_bit_in_any_object(go, tmp_path):
    bucket = shutil.copytree(SAMPLE / "bucket", tmp_path / "bucket")
    for path in filter(lambda path: path.is_file(), bucket.rglob("*")):
        data = path.read_bytes()
        for at in (0, len(data) // 2, len(data) - 40, len(data) - 1):
            path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
            assert go(bucket, SAMPLE / "keys.pub").returncode == 1, (path, at)
        path.write_bytes(data)


def changed_record_under_its_old_link():
    honest = Chain().seal(b"a")
    ((record, link),) = honest.entries[0]
    start = bytes.fromhex(ChainState.first(honest.log).link)
    return Chain().seal(b"a", segment=pack(start, [(record._replace(value=b"b"), link)]))


def other_tree(manifest):
    return {"end": replace(manifest.end, frontier=(sha256().hexdigest(),))}


@pytest.mark.parametrize(
    ("chain", "pin", "complaint"),
    [
        (busy_chain(2).restart("loss", 3).seal(b"a"), busy_chain().live_pin(4), ""),
        (changed_record_under_its_old_link(), None, "the link at offset 0"),
        (Chain().seal(b"a", forge=other_tree), None, "its end"),
        (busy_chain(key=STRANGER), None, "no verifiable signatures"),
        (busy_chain(6), None, "no verifiable signatures"),
        (busy_chain(word="forged"), busy_chain().live_pin(4), "the pin's root"),
        (busy_chain(2), busy_chain(2).seal().pin(), "the pinned manifest"),
    ],
    ids=["honest restart", "signed link", "signed tree", "other key", "retired key", "rewritten", "cut tail"],
)
def test_go_judges_signed_archives(go, tmp_path, chain, pin, complaint):
    (tmp_path / "key").write_text(f"{KEY.public.format()} from=2026-01-01 until=2026-01-01T05:30:00Z\n")
    (tmp_path / "pin").write_bytes((pin or chain.pin()).format().encode())
    done = go(write(tmp_path, chain), tmp_path / "key", tmp_path / "pin")
    assert (done.returncode, complaint in done.stderr) == (1 if complaint else 0, True), done.stderr
