from io import BufferedReader
from pathlib import Path

import click
from msgspec.json import encode as to_json

from sealtrail.cli.options import (
    FILE,
    by_option,
    config_option,
    current_actor,
    current_deployment,
    json_option,
    reason_option,
    yes_option,
)
from sealtrail.cli.output import print_json, say, warn
from sealtrail.service import privacy


@click.group("privacy")
@config_option
def command() -> None:
    """Make or rotate the privacy key, or preview what a file would have redacted."""


@command.command("keygen")
@config_option
@click.option("--out", type=FILE, default="privacy.key", show_default=True, help="Where to write it.")
def keygen(out: Path) -> None:
    """Make the key behind fingerprints and pseudonyms."""
    privacy.write_privacy_key(out)
    say(
        f"Wrote {out}. Keep it secret, and back it up. Name it as `key_file` under [privacy] wherever events "
        "are recorded: in agents, gateways and imports."
    )


@command.command("rotate")
@config_option
@by_option
@reason_option
def rotate(by: str | None, reason: str) -> None:
    """Replace the key at privacy.key_file, and keep the old one beside it for `find` and `erase`."""
    deployment = current_deployment()
    rotated = privacy.rotate(deployment, current_actor(by), reason)
    say(f"{deployment.settings.privacy.key_file} holds the new key, number {rotated.key_number}.")
    say(f"The old one is {rotated.old_key_file}. Back up both.")
    say("Give the new key to all agents and gateways, and restart them. Then run `sealtrail privacy retire`.")


@command.command("retire")
@config_option
@by_option
@reason_option
@yes_option
def retire(by: str | None, reason: str, yes: bool) -> None:
    """End a rotation: the key store refuses the old keys, and they alone can look nobody up in it."""
    deployment = current_deployment()
    if not yes:
        warn("An agent that still has an old key will record masks, which `find` cannot look for.")
        click.confirm("Have all agents, gateways and imports got the new key?", abort=True, err=True)
    privacy.retire(deployment, current_actor(by), reason)
    say("The old keys are retired. Keep their files: `find` and `erase` need them.")
    say("With an old key, earlier backups of the key store still confirm a guess at a person.")


@command.command("preview")
@config_option
@click.argument("file", type=click.File("rb"))
@json_option
def preview(file: BufferedReader, as_json: bool) -> None:
    """Print each field that `ingest FILE` would redact, masked. It sends nothing and makes no key.

    Exits 1 if a line cannot be read.
    """
    totals = privacy.PreviewTotals()
    for event in privacy.preview(current_deployment(), file, totals):
        if as_json:
            print_json({"line": event.line, "fields": event.fields})
            continue
        for name, value in event.fields.items():
            say(f"line {event.line}: {name}: {to_json(value).decode()}")
    warn(f"Events redacted: {totals.redacted_events}. Unchanged: {totals.unchanged_events}.")
    for mark, count in totals.marks.most_common():
        warn(f"  {count:>7} {mark}")
    if totals.refused_lines:
        raise SystemExit(1)
