from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click

from sealtrail.base.scratch import explaining_scratch_errors
from sealtrail.cli.options import FILE, config_option, current_settings, since_option, until_option
from sealtrail.cli.output import progress, say, warn
from sealtrail.cli.policy_versions import refuse_secrets
from sealtrail.cli.reading import EXIT_CODES, exit_if_tampered, key_option, open_archive, span_of
from sealtrail.detect.suggest import Draft
from sealtrail.errors import ConfigError, FormatError
from sealtrail.events.codec import decode, encode
from sealtrail.events.schema import Event
from sealtrail.ingest.forms import events_of
from sealtrail.ingest.lines import parse_line, read_documents
from sealtrail.policy.lint import lint_policy as doubts_about
from sealtrail.policy.load import PolicyFile
from sealtrail.reader.duplicates import Deduplicator
from sealtrail.reader.events import read_events
from sealtrail.writer.prepare import prepare


@click.group("policy")
def command() -> None:
    """Check a policy, or draft one from past calls."""


@command.command("check")
@config_option
@click.argument("file", type=FILE, required=False)
def check(file: Path | None) -> None:
    """Check FILE, by default the setting policy.file. Exits 2 on a mistake, and names its line."""
    if (file := file or current_settings().policy.file) is None:
        raise ConfigError(
            "There is no policy.", fix="Name its file, or set `file` under [policy] in sealtrail.toml."
        )
    policy = PolicyFile(file, refuse_secrets).load()
    for doubt in doubts_about(policy):
        warn(f"warning: {doubt}")
    say(f"The policy is valid: roles {len(policy.roles):,}, version {policy.sha256}")


@command.command("suggest")
@config_option
@click.argument("source", required=False)
@key_option
@since_option
@until_option
@click.option("--any-digits", is_flag=True, help="Let each digit in an agent's id stand for any digit.")
def suggest(
    source: str | None,
    key_files: tuple[Path, ...],
    since_ns: int | None,
    until_ns: int | None,
    any_digits: bool,
) -> None:
    """Print a policy that allows just what the calls in SOURCE did.

    SOURCE is a file of calls, as for `ingest`, or an archive's location. Default: the settings' bucket.
    """
    is_file = source is not None and not source.startswith("s3://") and not Path(source).is_dir()
    if is_file and (since_ns, until_ns) != (None, None):
        raise click.UsageError(
            "--since and --until go by the broker's time, which a file lacks. Leave them out."
        )
    archive = None if is_file else open_archive(source, key_files)
    if archive:
        sealed = read_events(
            archive, span=span_of(since_ns, until_ns), on_undecodable=lambda bad: warn(str(bad))
        )
        events = ((found.event, found.sealed.record.time_ms) for found in sealed)
    else:
        events = ((event, 0) for event in _events_in(Path(source or "")))  # an import falls into one window
    with explaining_scratch_errors(), closing(Draft(any_digits=any_digits)) as draft:
        with progress("Events read") as advance:
            for event, time_ms in events:
                draft.add(event, time_ms)
                advance(1)
        if archive:
            exit_if_tampered(archive.report)
        if not draft.calls:
            warn("There are no tool calls to draft a policy from. Check the source and the range.")
            raise SystemExit(EXIT_CODES["incomplete"])
        click.echo(draft.text(), nl=False)
    warn(f"Drafted from {draft.calls:,} events.")
    if draft.left_out:
        warn(f"Names that are empty, too long or cut were left out {draft.left_out:,} times, and will alert.")


def _events_in(path: Path) -> Iterator[Event]:
    """As `ingest` would record them."""
    place = str(path)
    try:
        with path.open("rb") as file, closing(Deduplicator()) as merger:
            for line in read_documents(file):
                place = f"{path}, line {line.number}"
                raws = [] if (row := parse_line(line)) is None else events_of(row)
                events = (decode(encode(prepare(raw))) for raw in raws)
                yield from (event for event in events if merger.see(event) != "resent")
    except FormatError as error:
        raise FormatError(f"{place}: {error}.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.", fix="Check the path.") from None
