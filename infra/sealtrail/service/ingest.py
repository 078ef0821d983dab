"""Sends to Kafka the events that lie in files: logs to import, and the spools that stopped agents left."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from sealtrail.errors import InvalidInputError, SealtrailError, UnavailableError
from sealtrail.ingest.conversations import ConversationFilter
from sealtrail.ingest.importer import STANDARD_INPUT, FileReport, Importer, LineRanges, every_line
from sealtrail.privacy.factory import check_name_model, check_privacy_key, content_rules, open_redactor
from sealtrail.service.deployment import Deployment
from sealtrail.settings.topics import Topics
from sealtrail.writer.connection import signing_key_of
from sealtrail.writer.event_writer import EventWriter
from sealtrail.writer.events_sink import EventsSink
from sealtrail.writer.spool.files import files_in, folders_in, spool_root
from sealtrail.writer.spool.sender import BatchSender, OrphanedSpools

__all__ = ["FileReport", "LineRanges"]  # for front ends, which import nothing below the services

SPOOL_AGENT_ID = "sealtrail-spool"  # reports the damage that `send_spool` finds
_LINGER_MS = 20


class SpoolReport(Struct):
    root: Path
    sent: int
    damaged: int
    unreadable: list[str]  # a problem for each folder
    held: int  # folders whose agents still run, and send them themselves
    failure: BaseException | None  # what ended the sending early


def ingest_files(
    deployment: Deployment,
    files: Sequence[Path],
    lines: LineRanges | None = None,
    on_start: Callable[[], threading.Event] = threading.Event,
) -> list[FileReport]:
    """Import the files in order, until one cannot be finished. Each refused line gives a warning.

    `on_start` is called before the first line is sent. Setting the event that it returns stops the import.
    """
    full_prompts = deployment.settings.recorder.full_prompts
    reports = [FileReport(path, unsent=lines or every_line()) for path in files]
    redactor = open_redactor(deployment.settings)
    # What is sealed cannot be mended, and unlike a running agent an import can wait until these are right.
    check_privacy_key(deployment.settings)
    check_name_model(deployment.settings)
    conversations = ConversationFilter(redactor, full_prompts)
    sink = EventsSink(deployment.settings, rules=redactor.content, linger_ms=_LINGER_MS)
    with EventWriter(sink, redactor=redactor, keep_content=full_prompts, report_losses=False) as writer:
        try:
            sink.check()
        except UnavailableError as error:
            raise UnavailableError(error.problem, fix=f"{error.fix} Nothing was sent.".lstrip()) from None
        stop = on_start()
        has_size = STANDARD_INPUT not in files and all(path.is_file() for path in files)
        total_bytes = sum(path.stat().st_size for path in files) if has_size else None
        with deployment.progress("Ingesting bytes", total_bytes) as advance:
            importer = Importer(writer, deployment.warn, advance, stop.is_set, conversations)
            for report in reports:
                importer.run(report)
                if report.failure or report.unsent:
                    break
    return reports


def send_spool(deployment: Deployment, folder: Path | None = None) -> SpoolReport:
    """Send what no running agent holds. `folder` stands in for recorder.spool_dir."""
    settings = deployment.settings
    topic = Topics(settings.kafka.topic_prefix).events
    if folder:
        spool_dir = folder.parent if folder.name == topic else folder  # a recorder's warning names the former
        settings = replace(settings, recorder=replace(settings.recorder, spool_dir=spool_dir))
        if not (spool_dir / topic).is_dir():
            raise InvalidInputError(
                f"{folder} holds no spool for {topic}.", fix="Check the folder and kafka.topic_prefix."
            )
    root, key, failure = spool_root(settings), signing_key_of(settings), None
    unreadable: list[str] = []
    sender = BatchSender(EventsSink(settings, [key], content_rules(settings)), SPOOL_AGENT_ID, key)
    orphans = OrphanedSpools(root, sender, unreadable.append)
    try:
        with deployment.progress("Sending") as advance:
            shown = 0
            while orphans.step():
                advance(sender.sent - shown)
                shown = sender.sent
    except (SealtrailError, OSError, KeyboardInterrupt) as error:
        failure = error
    finally:
        orphans.close()
        sender.sink.close()
    held = 0 if failure or unreadable else sum(bool(files_in(one)) for one in folders_in(root))
    return SpoolReport(root, sender.sent, sender.damaged, unreadable, held, failure)
