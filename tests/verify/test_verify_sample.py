"""The committed archive, which every release must verify and read."""

import json
import shutil
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from sealtrail.cli.main import main
from sealtrail.reader.findings import parse_accepted
from sealtrail.settings.key_files import read_keyring
from sealtrail.verify.pins import parse_pins
from tests.samples.archive.regenerate import SAMPLE
from tests.samples.archive.regenerate_v2 import SAMPLE as SAMPLE_2
from tests.verify.builder import check, outcome


@pytest.mark.parametrize("year", [2000, 2026, 2126])
def test_it_is_intact_whatever_the_date(year):
    keys, pins = read_keyring(SAMPLE / "keys.pub"), parse_pins((SAMPLE / "pin.txt").read_bytes().decode())
    report = check(SAMPLE / "bucket", keys=keys, pins=pins, now=datetime(year, 1, 15, tzinfo=UTC))
    assert (outcome(report), report.records, report.other_records) == (("intact",), 19, 2)


@pytest.mark.parametrize("year", [2026, 2126])
def test_so_is_the_one_with_erasable_content(year):
    keys, pins = read_keyring(SAMPLE_2 / "keys.pub"), parse_pins((SAMPLE_2 / "pin.txt").read_bytes().decode())
    now = datetime(year, 1, 5, tzinfo=UTC)
    report = check(SAMPLE_2 / "bucket", keys=keys, pins=pins, now=now, retain_days=None)
    assert (outcome(report), report.records, len(report.excisions)) == (("intact",), 18, 1)


def test_findings_keep_the_ids_by_which_auditors_accepted_them(tmp_path):
    bucket = shutil.copytree(SAMPLE / "bucket", tmp_path / "bucket")
    min(bucket.rglob("*.avro")).unlink()
    sorted(bucket.rglob("*.json"))[2].write_bytes(b"junk")
    accepted = parse_accepted((SAMPLE.parent / "accepted-v1.txt").read_text())
    keys, now = read_keyring(SAMPLE / "keys.pub"), datetime(2026, 1, 15, tzinfo=UTC)
    report = check(bucket, keys=keys, now=now, accepted_ids=accepted)
    assert (report.verdict, {finding.id for finding in report.accepted}) == ("intact", accepted)


@pytest.mark.parametrize(("sample", "junk"), [(SAMPLE, 5), (SAMPLE_2, 0)], ids=["1", "2"])
def test_its_events_read_as_they_did(tmp_path, monkeypatch, sample, junk):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(main, ["cat", str(sample / "bucket"), "--key", str(sample / "keys.pub")])
    assert (done.exit_code, done.stderr.count("undecodable")) == (0, junk)
    recorded = map(json.loads, (sample / "events.jsonl").read_text().splitlines())
    for then, now in zip(recorded, map(json.loads, done.stdout.splitlines()), strict=True):
        assert then == {name: now[name] for name in then}
