import sys
from pathlib import Path

import click
import msgspec

from sealtrail.base.files import read_text
from sealtrail.cli.options import (
    by_option,
    config_option,
    current_actor,
    current_deployment,
    json_option,
    range_options,
    reason_option,
    yes_option,
)
from sealtrail.cli.output import print_json, say, warn
from sealtrail.cli.reading import EXIT_CODES, key_option, span_of
from sealtrail.service import excision
from sealtrail.service.excision import MAX_CHARS, Excising, Receipt, Selector

MAX_WAIT_SECONDS = 2 * 86_400

wait_option = click.option(
    "--wait",
    "wait_seconds",
    type=click.IntRange(0, MAX_WAIT_SECONDS),
    default=0,
    metavar="SECONDS",
    help="Give a sealer this long to seal the events that are only in Kafka.",
)
cache_option = click.option(
    "--cache",
    "cache_root",
    type=click.Path(file_okay=False, path_type=Path),
    help="The query cache to clear, if `query` is given one.",
)


@click.command("excise", context_settings={"allow_extra_args": True})
@config_option
@click.option("--event", "ids", metavar="ID", multiple=True, help="An event_id or record_hash. Repeatable.")
@click.option("--session", "sessions", metavar="ID", multiple=True, help="Every event of this session.")
@click.option(
    "--text-file",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Every event that holds the text in this file. - is standard input.",
)
@click.option("--personal-data", is_flag=True, help="Personal data older than archive.personal_data_days.")
@click.option("--finish", is_flag=True, help="Only finish the excisions that were interrupted.")
@range_options
@by_option
@reason_option
@key_option
@wait_option
@cache_option
@yes_option
@json_option
def command(
    ids: tuple[str, ...],
    sessions: tuple[str, ...],
    text_file: Path | None,
    personal_data: bool,
    finish: bool,
    since_ns: int | None,
    until_ns: int | None,
    by: str | None,
    reason: str,
    key_files: tuple[Path, ...],
    wait_seconds: int,
    cache_root: Path | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Remove the content of events: their arguments, results, prompts and other free text.

    Their envelopes stay in the archive, which still verifies. Who did it and why is sealed.

    It ends with a receipt, and exits 3 if something remains or was not searched. If it is interrupted, run
    it again.
    """
    if click.get_current_context().args:  # click's own error would print it
        raise click.UsageError("The text is never an argument, as others see those. Use --text-file.")
    if sum(map(bool, (ids or sessions, text_file, personal_data, finish))) != 1:
        raise click.UsageError(
            "Give --event or --session, or one of --text-file, --personal-data and --finish."
        )
    if str(text_file) == "-" and not (yes or sys.stdin.isatty()):
        raise click.UsageError("With the text on standard input, it cannot ask. Add --yes, or name a file.")
    deployment, span = current_deployment(), span_of(since_ns, until_ns)
    selector: Selector | None = None
    if personal_data:
        selector, span = excision.old_personal_data(deployment, span)
    elif text_file:
        selector = excision.events_holding(_read_text(text_file))
    elif not finish:
        selector = excision.events_named(deployment, ids, sessions, span, key_files)
    excising = Excising(
        deployment, current_actor(by), selector, reason, span, key_files, cache_root=cache_root
    )
    draft = excising.plan(wait_seconds)
    if draft.removes_anything:
        (warn if as_json else say)(draft.intention())
        if not yes:
            for sentence in draft.reservations():
                warn(sentence)
            click.confirm("This cannot be undone. Excise?", abort=True, err=True)
    outcome = excising.apply(must_find=not (personal_data or finish))
    _print_receipt(outcome.receipt, outcome.receipt_id, as_json)
    if outcome.error:
        raise outcome.error
    if not outcome.receipt.complete:
        raise SystemExit(EXIT_CODES["incomplete"])


def _read_text(path: Path) -> str:
    if str(path) != "-":
        return read_text(path, "text file")
    if sys.stdin.isatty():
        return str(click.prompt("Text", hide_input=True, err=True))
    return sys.stdin.buffer.read(4 * MAX_CHARS + 8).decode("utf-8-sig", errors="replace")


def _print_receipt(receipt: Receipt, receipt_id: str | None, as_json: bool) -> None:
    if as_json:
        print_json({"receipt_id": receipt_id, **msgspec.to_builtins(receipt)})
        return
    for sentence in (receipt.verdict(), *receipt.reservations(), *receipt.beyond_reach()):
        say(sentence)
    if receipt_id:
        say(f"The receipt is event {receipt_id} on the control topic.")
