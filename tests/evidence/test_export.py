import base64
import json
import os
import shutil
import signal
import tracemalloc
from hashlib import sha256
from pathlib import Path

import pytest

from sealtrail.chain.keys import SigningKey
from sealtrail.chain.links import next_link
from sealtrail.events.codec import encode
from sealtrail.events.schema import Schema, known_schemas, schema_of
from sealtrail.evidence.export.check import check_export
from sealtrail.evidence.export.layout import HashedFile, Selection
from sealtrail.evidence.export.write import write_export
from sealtrail.reader.archive import Archive
from sealtrail.reader.events import SealedEvent
from tests.evidence.archives import Sealing, call, hour, run, verdict
from tests.simulation.bench import KEY

SAMPLES = Path(__file__).parents[1] / "samples" / "evidence"


class Export:
    def __init__(self, source, folder, *options):
        self.folder, self.key = folder, ("--key", source.key_file)
        self.result = source.run("export", "--out", folder, *options)
        assert self.result.exit_code == 0, self.result.output
        self.pin = self.result.stdout.strip()

    def lines(self, name="events.jsonl"):
        return (self.folder / name).read_text().splitlines(keepends=True)

    def rows(self, name="events.jsonl"):
        return list(map(json.loads, self.lines(name)))

    @property
    def manifest(self):
        return json.loads((self.folder / "manifest.json").read_text())

    def forge(self, name, lines, **fields):
        """Replace a file, and rewrite the manifest to fit."""
        data = "".join(line if isinstance(line, str) else compact(line) for line in lines).encode()
        (self.folder / name).write_bytes(data)
        manifest = self.manifest | {"events": len(self.lines()), **fields}
        manifest["files"][name] = {"size": len(data), "sha256": sha256(data).hexdigest()}
        (self.folder / "manifest.json").write_text(json.dumps(manifest))

    def verdict(self, *options):
        return verdict(self.folder, *self.key, *options)


def compact(row):
    return json.dumps(row, separators=(",", ":")) + "\n"


@pytest.fixture
def export(fleet, tmp_path):
    return Export(
        fleet.sealing, tmp_path / "export", "--agent", "alpha", "--by", "clerk", "--reason", "claim"
    )


def test_an_export_is_what_cat_prints_and_is_intact(fleet, tmp_path):
    export = Export(fleet.sealing, tmp_path)
    assert [path.name for path in tmp_path.glob("*.jsonl")] == ["events.jsonl"]
    printed = map(json.loads, fleet.run("cat").stdout.splitlines())
    assert all(ours.items() <= row.items() for ours, row in zip(export.rows(), printed, strict=True))
    report = json.loads(run("verify", tmp_path, *export.key, "--json").stdout)
    assert (report["verdict"], report["records"]) == ("intact", len(fleet.events))
    assert "Completeness and authorship" in report["unchecked"][0]
    assert "no Kafka is configured" in export.result.stderr


def test_it_holds_only_the_chosen_agents_and_times(fleet, export, tmp_path):
    wanted = {event["event_id"] for event in fleet.events if event["agent_id"] == "alpha"}
    assert {row["event_id"] for row in export.rows()} == wanted
    frames = [base64.b64decode(step.get("frame", "")) for step in export.rows("proofs.ndjson")]
    assert b"bystander" not in b"".join([*frames, *(path.read_bytes() for path in export.folder.iterdir())])
    assert (export.manifest["exported_by"], export.manifest["reason"]) == ("clerk", "claim")
    ranged = Export(fleet.sealing, tmp_path / "ranged", "--since", hour(1), "--until", hour(2))
    assert {row["event_id"] for row in ranged.rows()} == {event["event_id"] for event in fleet.events[23:46]}
    assert export.verdict() == ranged.verdict() == (0, set())


def test_junk_copies_and_mere_mentions_are_left_out(tmp_path):
    event, sealing = call(), Sealing.in_folder(tmp_path)
    others = (call("alpha-2"), call("other", parent_agent_id="alpha"), b"junk from alpha", None)
    sealing.add(event, *others, event, event | {"tool_name": "conflict"}).next_hour()
    export = Export(sealing, tmp_path / "export", "--agent", "alpha", "--agent", "absent")
    assert [(row["offset"], row["id_conflict"]) for row in export.rows()] == [(0, False), (6, True)]
    assert (export.manifest["resent_left_out"], export.manifest["undecodable_left_out"]) == (1, 1)
    assert "absent has no event" in export.result.stderr
    assert export.verdict() == (0, set())


EDITS = {
    "changed": lambda lines: [*lines[:3], lines[3].replace("search", "delete"), *lines[4:]],
    "added": lambda lines: [*lines, lines[0].replace("search", "delete")],
    "blank added": lambda lines: [*lines, "\n"],
    "first removed": lambda lines: lines[1:],
    "last removed": lambda lines: lines[:-1],
    "all removed": lambda lines: [],
    "repeated": lambda lines: [lines[0], *lines],
    "reordered": lambda lines: [lines[1], lines[0], *lines[2:]],
    "name given twice": lambda lines: ['{"tool_name":"delete",' + lines[0][1:], *lines[1:]],
    "saved with CRLF": lambda lines: [line.replace("\n", "\r\n") for line in lines],
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_lines_fail_even_under_a_rewritten_manifest(export, edit):
    export.forge("events.jsonl", EDITS[edit](export.lines()))
    assert export.verdict() == (1, {"export-altered"})


def test_every_field_is_tied_to_the_record_and_the_line_is_named(tmp_path):
    export = Export(Sealing.in_folder(tmp_path).add(call(), call()).next_hour(), tmp_path / "export")
    first, row = export.rows()
    without = ({n: v for n, v in row.items() if n != name} for name in row)
    for changed in (*(row | {name: "changed"} for name in row), *without, row | {"approved": True}):
        export.forge("events.jsonl", [first, changed])
        result = run("verify", export.folder, *export.key)
        assert (result.exit_code, "Line 2 is not the sealed event" in result.stdout) == (1, True)


def test_a_line_forged_along_with_its_record_fails(export):
    steps, rows = export.rows("proofs.ndjson"), export.rows()
    step = next(step for step in steps if step["step"] == "record")
    frame = base64.b64decode(step["frame"]).replace(b"search", b"delete")
    step["frame"] = base64.b64encode(frame).decode()
    rows[0] |= {
        "tool_name": "delete",
        "record_hash": next_link(bytes.fromhex(step["previous_link"]), frame).hex(),
    }
    export.forge("events.jsonl", rows)
    export.forge("proofs.ndjson", steps)
    assert export.verdict() == (1, {"proof-invalid"})


def test_a_line_forged_along_with_its_schema_fails(export):
    steps = export.rows("proofs.ndjson")
    steps[1]["text"] = steps[1]["text"].replace(', "content": "json"', "")
    assert Schema(steps[1]["text"].encode()).prefix == schema_of("tool_call").prefix
    export.forge("proofs.ndjson", steps)
    assert export.verdict() == (1, {"proof-invalid"})


def test_lines_repeated_moved_or_removed_along_with_their_proofs_fail(export):
    steps, lines = export.rows("proofs.ndjson"), export.lines()
    end = next(number for number, step in enumerate(steps) if step["step"] == "end") + 1
    count = end - 3
    for new_steps, new_lines in (
        ([*steps[:3], *steps[2:]], [lines[0], *lines]),
        ([*steps[:2], steps[3], steps[2], *steps[4:]], [lines[1], lines[0], *lines[2:]]),
        ([*steps[:2], *steps[3:]], lines[1:]),
        ([*steps[end:], *steps[:end]], [*lines[count:], *lines[:count]]),
        (steps[:-1], lines),
    ):
        export.forge("events.jsonl", new_lines)
        export.forge("proofs.ndjson", new_steps)
        assert export.verdict() == (1, {"proof-invalid"})


def test_only_the_pin_shows_that_a_whole_segment_was_taken_out(export, tmp_path):
    pin_file = tmp_path / "pin.txt"
    pin_file.write_bytes(f"\ufeff {export.pin.upper()}\r\n".encode())
    assert export.pin == sha256((export.folder / "manifest.json").read_bytes()).hexdigest()
    assert export.verdict("--pin", pin_file) == export.verdict("--pin", export.pin) == (0, set())
    steps = export.rows("proofs.ndjson")
    kept = steps[: next(number for number, step in enumerate(steps) if step["step"] == "end") + 1]
    export.forge("events.jsonl", export.lines()[: len(kept) - 3])
    export.forge("proofs.ndjson", kept)
    assert export.verdict() == (0, set())
    assert export.verdict("--pin", pin_file) == (1, {"pin-conflict"})
    export.forge("events.jsonl", [])
    export.forge("proofs.ndjson", [])
    assert export.verdict() == (3, {"nothing"})


def test_the_manifest_cannot_misstate_the_selection(export):
    for selection in ({"agents": ["bystander"]}, {"since": hour(2).isoformat()}):
        export.forge("events.jsonl", export.lines(), selection=selection)
        assert export.verdict() == (1, {"export-altered"})


@pytest.mark.parametrize("name", ["manifest.json", "events.jsonl", "proofs.ndjson", "sources.ndjson"])
def test_a_damaged_or_missing_file_fails(export, name):
    (export.folder / name).write_bytes((export.folder / name).read_bytes()[:-9] + b"\xff")
    assert export.verdict()[0] == 1
    (export.folder / name).unlink()
    assert export.verdict() == (1, {"object-missing"})


def test_other_files_other_keys_and_other_pins(fleet, export, tmp_path):
    (export.folder / ".DS_Store").touch()
    assert export.verdict() == (0, set())
    (tmp_path / "other.pub").write_text(SigningKey.generate("sim").public.format())
    assert verdict(export.folder, "--key", tmp_path / "other.pub") == (1, {"proof-invalid"})
    (tmp_path / "checkpoints").write_bytes(fleet.run("checkpoint").stdout_bytes)
    assert export.verdict("--pin", tmp_path / "checkpoints") == (0, set())
    assert (
        "not a valid pin" in run("verify", export.folder, *fleet.key, "--pin", tmp_path / "other.pub").stderr
    )
    assert "Name its folder" in run("verify", export.folder / "events.jsonl", *fleet.key).stderr
    (export.folder / "more.jsonl").touch()
    assert export.verdict() == (1, {"export-altered"})


def test_a_release_that_prints_more_and_has_newer_schemas_still_verifies_it(export, monkeypatch):
    row = SealedEvent.row
    monkeypatch.setattr(SealedEvent, "row", lambda found: {"new": 1, **row(found)})
    monkeypatch.delitem(known_schemas(), schema_of("tool_call").prefix)
    definition = json.loads(schema_of("tool_call").source)
    definition["fields"].append({"name": "added", "type": "string", "default": ""})
    monkeypatch.setattr(
        "sealtrail.events.schema.schema_of", lambda _: Schema(json.dumps(definition).encode())
    )
    assert export.verdict() == (0, set())


def test_an_event_whose_schema_the_sealer_did_not_know_is_read_with_our_own(tmp_path):
    sealing = Sealing.in_folder(tmp_path, schemas={schema_of("log").prefix: schema_of("log")})
    export = Export(sealing.add(call()).next_hour(), tmp_path / "export")
    assert (len(export.rows()), export.verdict()) == (1, (0, set()))


def test_the_committed_sample_still_verifies():
    options = ("--key", SAMPLES / "sealer.pub", "--pin", SAMPLES / "export.pin")
    assert verdict(SAMPLES / "export", *options) == (0, set())


@pytest.mark.parametrize("pattern", ["*.avro", "*.avsc", "*2.json"])
def test_a_tampered_archive_is_refused_and_nothing_is_left(fleet, tmp_path, pattern):
    copy = shutil.copytree(fleet.sealing.store.root, tmp_path / "archive")
    victim = sorted(copy.rglob(pattern))[-1]
    victim.write_bytes(victim.read_bytes().replace(b"a", b"b", 1))
    result = run("export", copy, *fleet.key, "--out", tmp_path / "export")
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [copy])


def test_an_incomplete_archive_is_exported_and_the_recipient_is_told(fleet, tmp_path):
    export = Export(fleet.sealing, tmp_path, "--until", hour(30))
    assert export.manifest["archive"]["verdict"] == "incomplete"
    result = run("verify", tmp_path, *fleet.key)
    assert (result.exit_code, "source-problem: uncovered" in result.stdout) == (0, True)


def full_disk(*_):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(
    ("fault", "code"), [(full_disk, 2), (lambda *_: os.kill(os.getpid(), signal.SIGTERM), 130)]
)
def test_a_failure_leaves_nothing_half_written(fleet, tmp_path, monkeypatch, fault, code):
    monkeypatch.setattr(HashedFile, "finish", fault)
    for out in (tmp_path, tmp_path / "new"):
        assert (fleet.run("export", "--out", out).exit_code, list(tmp_path.iterdir())) == (code, [])


def test_nothing_is_replaced_and_nothing_is_not_exported(fleet, export, tmp_path):
    assert fleet.run("export", "--out", export.folder).exit_code == 2
    assert fleet.run("export", "--out", tmp_path / "none", "--agent", "nobody").exit_code == 3
    assert fleet.run("export", "--out", tmp_path / "none", "--agent", "").exit_code == 2
    assert list(tmp_path.iterdir()) == [export.folder] and export.verdict("--pin", export.pin) == (0, set())


def test_memory_does_not_grow_with_the_export(tmp_path):
    sealing = Sealing.in_folder(tmp_path, partitions=1)
    for _ in range(16):
        sealing.add(*(encode(call(result_summary="x" * 50_000)) for _ in range(10))).next_hour()
    (out := tmp_path / "export").mkdir()
    Export(sealing, tmp_path / "first", "--until", hour(1))  # so that imports are not counted
    tracemalloc.start()
    write_export(Archive(sealing.store, [KEY.public]), out, Selection(), "clerk", "")
    report, _, _ = check_export(out, [KEY.public])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (report.verdict, report.records) == ("intact", 160)
    assert peak < (out / "events.jsonl").stat().st_size * 0.75
