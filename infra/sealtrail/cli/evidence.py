"""What the commands that make, check and share proofs and exports have in common."""

import secrets
import shutil
import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from sealtrail.base.times import format_time as when
from sealtrail.cli.options import current_settings
from sealtrail.cli.output import progress
from sealtrail.cli.reading import read_file, trusted_keys
from sealtrail.errors import ConfigError, FormatError
from sealtrail.evidence.export.check import check_export, is_export, parse_export_pin
from sealtrail.evidence.export.layout import FILES, ExportManifest
from sealtrail.evidence.proof import check_proof
from sealtrail.reader.findings import Report

NOT_RECORDED = "This is not recorded in the archive, because no Kafka is configured."


@dataclass
class Checked:
    report: Report
    fields: dict[str, Any] = field(default_factory=dict)  # for --json
    lines: list[str] = field(default_factory=list)


def is_evidence(path: Path) -> bool:
    try:
        return path.is_file() or is_export(path)
    except OSError:  # whoever opens it as a folder says what is wrong
        return False


def check_evidence(path: Path, key_files: Collection[Path], pins: Collection[Path]) -> Checked:
    keyring = trusted_keys(key_files, current_settings())
    if path.is_dir():
        with progress("Verifying") as advance:
            report, manifest, digest = check_export(path, keyring, list(map(_read_pin, pins)), advance)
        if manifest is None:
            return Checked(report)
        fields = {"export": msgspec.to_builtins(manifest) | {"sha256": digest}}
        return Checked(report, fields, [_describe_export(manifest, digest)])
    if path.name in FILES and is_export(path.parent):
        raise click.UsageError(f"{path.name} is one file of an export. Name its folder, {path.parent}.")
    if pins:
        raise click.UsageError("A proof needs only the public key. Leave out --pin.")
    report, row = read_file(path, "proof", partial(check_proof, keyring=keyring))
    return Checked(report, {"event": row}, [_describe_event(row)] if row else [])


def _read_pin(given: Path) -> str:
    """The hash itself, or a file that holds it."""
    try:
        return parse_export_pin(str(given))
    except FormatError:
        return read_file(given, "pin file", parse_export_pin)


def _describe_export(manifest: ExportManifest, digest: str | None) -> str:
    selection = manifest.selection
    since = when(selection.since) if selection.since else "the start"
    whose = ", ".join(selection.agents) or "all agents"
    if selection.sessions:
        whose += f" in the session{'s' * (len(selection.sessions) > 1)} {', '.join(selection.sessions)}"
    if selection.person:
        whose += " that are about one person,"
    return (
        f"The manifest ({digest}) says: {manifest.exported_by} exported the events of {whose} from {since} "
        f"{f'until {when(selection.until)}' if selection.until else 'on'}, at {when(manifest.exported_at)}."
    )


def _describe_event(row: dict[str, Any]) -> str:
    return (
        f"It proves the {row['kind']} event {row.get('event_id')} of {row.get('agent_id')}, which reached "
        f"{row['topic']} at {row['broker_time']}."
    )


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """A hidden folder to write in, which is removed with all that was not moved out, on SIGTERM too."""
    folder = parent / f".unfinished-{secrets.token_hex(6)}"
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        folder.mkdir(parents=True)
        yield folder
    except OSError as error:
        raise ConfigError(
            f"Cannot write in {parent}: {error.strerror}.", fix="Choose another --out."
        ) from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        signal.signal(signal.SIGTERM, before)
