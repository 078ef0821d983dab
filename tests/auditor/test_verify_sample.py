"""The committed archive, which every release must verify and read."""

import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from sealtrail.auditor.pins import parse_pins
from sealtrail.cli.main import main
from sealtrail.settings.key_files import read_keyring
from tests.auditor.builder import check, outcome
from tests.samples.archive.regenerate import SAMPLE


@pytest.mark.parametrize("year", [2000, 2026, 2126])
def test_it_is_intact_whatever_the_date(year):
    keys, pins = read_keyring(SAMPLE / "keys.pub"), parse_pins((SAMPLE / "pin.txt").read_bytes().decode())
    report = check(SAMPLE / "bucket", keys=keys, pins=pins, now=datetime(year, 1, 15, tzinfo=UTC))
    assert (outcome(report), report.records, report.other_records) == (("intact",), 19, 2)


def test_its_events_read_as_they_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(main, ["cat", str(SAMPLE / "bucket"), "--key", str(SAMPLE / "keys.pub")])
    assert (done.exit_code, done.stderr.count("undecodable")) == (0, 5)
    recorded = map(json.loads, (SAMPLE / "events.jsonl").read_text().splitlines())
    for then, now in zip(recorded, map(json.loads, done.stdout.splitlines()), strict=True):
        assert then == {name: now[name] for name in then}
