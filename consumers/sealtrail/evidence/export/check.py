"""Checks an export. Its own manifest is only the exporter's word: each line is rebuilt from its record."""

import re
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from hashlib import sha256
from pathlib import Path

import msgspec

from sealtrail.base.files import format_version
from sealtrail.chain.keys import Keyring
from sealtrail.chain.names import MANIFESTS
from sealtrail.errors import ConfigError, FormatError, UnavailableError
from sealtrail.evidence.export import layout
from sealtrail.evidence.export.files import HashedFile
from sealtrail.evidence.export.layout import EVENTS, MANIFEST, PROOFS, SOURCES, ExportManifest
from sealtrail.evidence.export.lines import LineCheck
from sealtrail.reader.duplicates import Deduplicator
from sealtrail.reader.findings import Finding, Report

_PIN = re.compile(r"\s*(?:sha256:)?([0-9a-f]{64})(?:\s+\S*manifest\.json)?\s*", re.IGNORECASE)


def is_export(folder: Path) -> bool:
    """Also one that has lost files. A copy of a bucket may well have `cat`'s output lying in it."""
    if any((folder / name).exists() for name in (MANIFEST, PROOFS, SOURCES)):
        return True
    return (folder / EVENTS).exists() and not (folder / MANIFESTS).exists()


def parse_export_pin(text: str) -> str:
    if not (match := _PIN.fullmatch(text)):
        raise FormatError("an export's pin is the SHA-256 that `sealtrail export` printed, not a checkpoint")
    return match[1].lower()


def check_export(
    folder: Path,
    keyring: Keyring,
    pins: Collection[str] = (),
    advance: Callable[[int], None] = lambda _: None,
) -> tuple[Report, ExportManifest | None, str | None]:
    """Also returns the manifest and its SHA-256, where it can be read."""
    report, manifest, digest = Report(), None, None
    try:
        _check_names(folder, report)
        if (folder / MANIFEST).is_file():
            with (folder / MANIFEST).open("rb") as file:
                data = file.read(min((folder / MANIFEST).stat().st_size, layout.MAX_LINE_BYTES))
                if file.read(1):
                    data = b""  # too large to be one
            digest = sha256(data).hexdigest()
            if any(pin != digest for pin in pins):
                report.add([Finding("pin-conflict", "Its SHA-256 is not the pin.", MANIFEST)])
            manifest = _parse(data, report)
        if manifest and all((folder / name).is_file() for name in layout.FILES):
            _check_files(folder, manifest, keyring, report, advance)
    except OSError as error:
        raise UnavailableError(
            f"Cannot read {folder}: {error.strerror}.", fix="Check its permissions."
        ) from None
    if pins:
        which = "selected event" if manifest and manifest.selection.format > 1 else "event in the range"
        report.unchecked.append(f"That no {which} was left out is the word of the pin's sender.")
    else:
        report.unchecked.append(
            "Completeness and authorship: with no pin, events could have been removed and the manifest "
            "rewritten. Get its hash from the exporter by another route, and pass it with --pin."
        )
    if manifest and manifest.selection.person:
        report.unchecked.append(
            "Who the person is, that each event is about them, and that no other is. The export proves that "
            "its events were sealed; the choice of them is the exporter's word."
        )
    return report, manifest, digest


def _check_names(folder: Path, report: Report) -> None:
    missing = (name for name in layout.FILES if not (folder / name).is_file())
    report.add(Finding("object-missing", "It is missing.", name) for name in missing)
    for path in sorted(folder.iterdir()):
        if path.name not in layout.FILES:
            # Scripts take whatever .jsonl they find here for the events.
            passes_for_events = path.suffix.lower() == ".jsonl" and not path.name.startswith("._")
            kind = "export-altered" if passes_for_events else "stray"
            report.add([Finding(kind, "It is no part of the export.", path.name)])


def _parse(data: bytes, report: Report) -> ExportManifest | None:
    try:
        if format_version(data) > layout.FORMAT and not report.problems:
            raise ConfigError("This export says that a newer sealtrail wrote it.", fix="Upgrade this one.")
        manifest = msgspec.json.decode(data, type=ExportManifest)
        if (manifest.kind, manifest.format) == (layout.KIND, manifest.selection.format):
            return manifest
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    report.add([Finding("export-altered", "It is not an export's manifest as it was written.", MANIFEST)])
    return None


def _check_files(
    folder: Path, manifest: ExportManifest, keyring: Keyring, report: Report, advance: Callable[[int], None]
) -> None:
    with ExitStack() as cleanup:
        names = (EVENTS, PROOFS, SOURCES)
        files = {name: cleanup.enter_context(closing(HashedFile(folder / name, "rb"))) for name in names}
        merger = cleanup.enter_context(closing(Deduplicator()))
        LineCheck(files[EVENTS], manifest.selection, keyring, merger, report).run(files[PROOFS], advance)
        for name, file in files.items():
            if file.finish() != manifest.files.get(name):
                report.add([Finding("object-altered", "Its SHA-256 is not the one in the manifest.", name)])
    if not report.problems and report.records != manifest.events:
        message = f"It counts {manifest.events:,} events, but there are {report.records:,}."
        report.add([Finding("export-altered", message, MANIFEST)])
    if not report.problems and not report.records:
        report.add([Finding("nothing", "Nothing was checked: the export holds no event.")])
    report.add(Finding("source-problem", text, evidence=text) for text in manifest.archive.problems)
