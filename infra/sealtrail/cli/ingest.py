import shlex
from pathlib import Path

import click

from sealtrail.cli.options import config_option, current_settings
from sealtrail.cli.output import progress, say, warn
from sealtrail.cli.signals import stop_on_signals
from sealtrail.errors import FormatError, UnavailableError
from sealtrail.ingest.conversations import ConversationFilter
from sealtrail.ingest.importer import STANDARD_INPUT, FileReport, Importer
from sealtrail.ingest.ranges import LineRanges, every_line
from sealtrail.privacy.factory import open_redactor
from sealtrail.settings.topics import Topics
from sealtrail.writer.event_writer import EventWriter
from sealtrail.writer.kafka_sink import KafkaSink

LINGER_MS = 20
LOG_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


@click.command("ingest")
@config_option
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=LOG_FILE)
@click.option("--lines", metavar="RANGES", help="Send only these lines of one file, such as 3,10-20,500-.")
def command(files: tuple[Path, ...], lines: str | None) -> None:
    """Record the events in JSON Lines or OTLP JSON files. Exits 1 if it refused a line.

    A FILE may be gzipped, and - is standard input.

    Each run is a new import: to finish a file or mend some lines, use --lines.
    """
    wanted = _wanted_lines(lines, len(files))
    reports = [FileReport(path, unsent=wanted) for path in files]
    settings = current_settings()
    kafka, redactor = settings.kafka, open_redactor(settings)
    sink = KafkaSink(kafka, Topics(kafka.topic_prefix).events, linger_ms=LINGER_MS)
    full_prompts = settings.recorder.full_prompts
    with EventWriter(sink, redactor=redactor, keep_content=full_prompts, report_losses=False) as writer:
        try:
            sink.check()
        except UnavailableError as error:
            raise UnavailableError(f"{error} Nothing was sent.") from None
        stop = stop_on_signals()
        with progress("Ingesting bytes", _total_bytes(files)) as advance:
            importer = Importer(
                writer, _print_refusal, advance, stop.is_set, ConversationFilter(redactor, full_prompts)
            )
            for report in reports:
                importer.run(report)
                if report.failure or report.unsent:
                    break
    for report in reports:
        _print_report(report)
    if failure := next((report.failure for report in reports if report.failure), None):
        raise failure
    if any(report.unsent for report in reports):
        raise KeyboardInterrupt
    if any(report.refused and report.acknowledged for report in reports):
        warn("The other lines are recorded. Correct the refused ones, then send only those, with --lines.")
    if any(report.refused for report in reports):
        raise SystemExit(1)


def _total_bytes(files: tuple[Path, ...]) -> int | None:
    known = STANDARD_INPUT not in files and all(path.is_file() for path in files)
    return sum(path.stat().st_size for path in files) if known else None


def _wanted_lines(text: str | None, file_count: int) -> LineRanges:
    if text is None:
        return every_line()
    if file_count > 1:
        raise click.BadParameter("it applies to one file at a time", param_hint="--lines")
    try:
        return LineRanges.parse(text)
    except FormatError as error:
        raise click.BadParameter(str(error), param_hint="--lines") from None


def _print_refusal(path: Path, number: int, cause: str) -> None:
    warn(f"{path}: line {number} refused: {cause}.")


def _print_report(report: FileReport) -> None:
    say(f"{report.path}: {report.acknowledged} recorded, {report.refused} refused")
    if report.in_doubt:
        warn(f"  Sent but not acknowledged, so perhaps stored: lines {report.in_doubt}")
    if report.unsent:
        warn(f"  Not sent: lines {report.unsent}")
    if rest := report.in_doubt | report.unsent:
        warn(f"  To finish: sealtrail ingest {shlex.quote(str(report.path))} --lines {rest}")
