"""`verify`, `cat` and `checkpoint` on a folder, with no settings."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from sealtrail.cli.main import main
from sealtrail.reader.findings import LEVELS, NEVER_ACCEPTED
from tests.samples.archive.regenerate import event
from tests.verify.builder import EVENTS, KEY, Chain, write


def three_hours():
    chain = Chain()
    for first in (0, 3, 6):
        chain.seal(*(event("tool_call", first + number) for number in range(3)))
    return chain


CHAIN = three_hours()


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "copy", CHAIN)
    Path("key.pub").write_text(KEY.public.format())


def run(command, *options, key="key.pub"):
    return CliRunner().invoke(main, [command, "copy", "--key", key, *options], catch_exceptions=False)


def damage():
    Path("copy", CHAIN[1].segment.key).write_bytes(b"")


def test_checkpoint_prints_a_pin_that_exposes_a_cut_tail():
    Path("pin").write_bytes(run("checkpoint").stdout_bytes)
    assert run("verify", "--pin", "pin").exit_code == 0
    Path("copy", CHAIN[2].key).unlink()
    done = run("verify", "--pin", "pin")
    assert (done.exit_code, done.stdout.split(":")[0], "pin-beyond" in done.stdout) == (3, "incomplete", True)


def test_json_locates_each_problem():
    damage()
    done = run("verify", "--json")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["verdict"], report["records"]) == (1, "tampered", 6)
    places = {(p["object"], p["topic"], p["partition"], p["offset"]) for p in report["problems"]}
    assert places == {(CHAIN[1].segment.key, EVENTS, 0, offset) for offset in (None, 3)}


def test_files_as_windows_saves_them_and_a_pasted_finding():
    write(Path("copy"), three_hours().restart("loss", 1))
    pasted = run("verify").stdout.split("Problems:\n")[1].splitlines()[0]
    texts = {
        "key.pub": KEY.public.format(),
        "pin": CHAIN.pin().format(),
        "accept": f"# why\n{pasted.upper()}",
    }
    for name, text in texts.items():
        Path(name).write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    done = run("verify", "--pin", "pin", "--accept", "accept")
    assert (done.exit_code, f"Accepted:\n{pasted}" in done.stdout) == (0, True)


@pytest.mark.parametrize("option", ["--key", "--pin", "--accept"])
def test_a_wrong_file_is_wrong_usage_and_no_verdict(option):
    Path("wrong").write_text("something else\n")
    for name in ("wrong", "absent"):
        done = run("verify", option, name)
        assert (done.exit_code, done.stdout, name in done.stderr) == (2, "", True)


def test_an_empty_pin_file_is_not_taken_for_no_pin():
    Path("pin").touch()
    assert run("verify", "--pin", "pin").exit_code == 2


@pytest.mark.parametrize(
    ("since", "until", "code"),
    [
        ("2026-01-01 01:00", "2026-01-01T03:00+01:00", 0),
        ("2026-01-01", "2026-01-01", 3),
        ("2026-01-02", "2026-01-01", 2),
    ],
    ids=["an hour", "empty", "backwards"],
)
def test_ranges(since, until, code):
    assert run("verify", "--since", since, "--until", until).exit_code == code


def test_cat_leaves_out_a_damaged_segment_and_fails():
    damage()
    done = run("cat")
    assert [json.loads(line)["offset"] for line in done.stdout.splitlines()] == [0, 1, 2, 6, 7, 8]
    assert (done.exit_code, CHAIN[1].segment.key in done.stderr) == (1, True)


def test_a_name_in_the_archive_cannot_drive_the_terminal():
    Path("copy", CHAIN[0].key).with_name("\x1b[2J\nintact").touch()
    assert "\\x1b[2J\\nintact" in run("verify").stdout


def test_the_manual_gives_each_kind_its_real_level():
    page = (Path(__file__).parents[2] / "docs" / "verifying.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([a-z-]+)`( †)? \| (note|incomplete|tampered) \|", page, re.MULTILINE)
    listed = {kind: (level, bool(never)) for kind, never, level in rows}
    assert len(listed) > 30
    assert listed == {kind: (LEVELS[kind], kind in NEVER_ACCEPTED) for kind in listed}
