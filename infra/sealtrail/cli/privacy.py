from collections import Counter
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any

import click
from msgspec.json import encode as to_json

from sealtrail.cli.operator import by_option, reason_option, record_action
from sealtrail.cli.options import FILE, config_option, current_settings, json_option, yes_option
from sealtrail.cli.output import print_json, progress, say, warn
from sealtrail.database.database import how_to_clear
from sealtrail.errors import FormatError, SealtrailError
from sealtrail.events.schema import Event
from sealtrail.ingest.conversations import ConversationFilter
from sealtrail.ingest.forms import events_of
from sealtrail.ingest.lines import parse_line, read_documents
from sealtrail.privacy import rotation
from sealtrail.privacy.factory import open_redactor
from sealtrail.privacy.key import PrivacyKey, write_privacy_key
from sealtrail.privacy.keyring import old_key_file
from sealtrail.privacy.marks import MARK
from sealtrail.reader.rows import parse_json_field
from sealtrail.settings.sections import Settings
from sealtrail.writer.prepare import field_shapes, prepare


@click.group("privacy")
@config_option
def command() -> None:
    """Make or rotate the privacy key, or preview what a file would have redacted."""


@command.command("keygen")
@config_option
@click.option("--out", type=FILE, default="privacy.key", show_default=True, help="Where to write it.")
def keygen(out: Path) -> None:
    """Make the key behind fingerprints and pseudonyms."""
    write_privacy_key(out)
    say(
        f"Wrote {out}. Keep it secret, back it up, and name it as `key_file` under [privacy] on every way in."
    )


@command.command("rotate")
@config_option
@by_option
@reason_option
def rotate(by: str, reason: str) -> None:
    """Replace the key at privacy.key_file, and keep the old one beside it for `find` and `erase`."""
    settings = current_settings()
    key = rotation.rotate(settings.privacy, partial(_record, settings, "privacy_key_rotated", by, reason))
    say(f"{settings.privacy.key_file} holds the new key, number {key.number}.")
    say(f"The old one is {old_key_file(settings.privacy, key.number - 1)}. Back up both.")
    say("Give the new key to every way in, and restart them. Then run `sealtrail privacy retire`.")


@command.command("retire")
@config_option
@by_option
@reason_option
@yes_option
def retire(by: str, reason: str, yes: bool) -> None:
    """End a rotation: the key store refuses the old keys, and they alone can look nobody up in it."""
    settings = current_settings()
    if not yes:
        warn("An agent that still has an old key will record masks, which `find` cannot look for.")
        click.confirm("Has every way in got the new key?", abort=True, err=True)
    with progress("Wrapping keys") as advance:
        announce = partial(_record, settings, "privacy_keys_retired", by, reason)
        if not rotation.retire(settings.privacy, announce, advance):
            raise SealtrailError(f"The old keys are retired. {how_to_clear(['sealtrail_subject_keys'])}")
    say("The old keys are retired. Keep their files: `find` and `erase` need them.")
    say("With an old key, earlier backups of the key store still confirm a guess at a person.")


def _record(settings: Settings, action: str, by: str, reason: str, key: PrivacyKey) -> None:
    record_action(settings, action, by, reason, {"key": key.number, "key_id": key.key_id}, exact_details=True)


@command.command("preview")
@config_option
@click.argument("file", type=click.File("rb"))
@json_option
def preview(file: BufferedReader, as_json: bool) -> None:
    """Print each field that `ingest FILE` would redact, masked. It sends nothing and makes no key.

    Exits 1 if a line cannot be read.
    """
    settings = current_settings()
    conversations = ConversationFilter(open_redactor(settings, masking=True), settings.recorder.full_prompts)
    totals: Counter[str] = Counter()
    marks: Counter[str] = Counter()
    with progress("Reading bytes") as advance:
        for line in read_documents(file):
            advance(line.size_bytes)
            try:
                row = parse_line(line)
                events = [] if row is None else events_of(row, conversations)
                changes = [_redacted_fields(event, conversations) for event in events]
            except FormatError as error:
                warn(f"line {line.number} would be refused: {error}.")
                totals["refused"] += 1
                continue
            totals.update("redacted" if fields else "unchanged" for fields in changes)
            for fields in filter(None, changes):
                marks.update(MARK.findall(to_json(fields).decode()))
                _print_fields(line.number, fields, as_json)
    warn(f"Events redacted: {totals['redacted']}. Unchanged: {totals['unchanged']}.")
    for mark, count in marks.most_common():
        warn(f"  {count:>7} {mark}")
    if totals["refused"]:
        raise SystemExit(1)


def _redacted_fields(event: Event, conversations: ConversationFilter) -> dict[str, Any]:
    shapes = field_shapes(event["kind"])
    return {
        name: parse_json_field(value) if shapes.get(name) == "json" else value
        for name, value in prepare(
            event, conversations.redactor, keep_content=conversations.full_prompts
        ).items()
        if name != "personal_data_fields" and MARK.search(str(value))
    }


def _print_fields(number: int, fields: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json({"line": number, "fields": fields})
        return
    for name, value in fields.items():
        say(f"line {number}: {name}: {to_json(value).decode()}")
