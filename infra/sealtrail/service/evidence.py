"""Makes proofs and exports, and shares an export through a bucket. `service.audit` verifies them."""

import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from sealtrail.base.text import is_utf8
from sealtrail.base.times import ALL_TIME, Span, format_time
from sealtrail.chain.manifest import Content as Content
from sealtrail.errors import ConfigError, InvalidInputError, UnavailableError
from sealtrail.evidence import is_export, prove
from sealtrail.evidence.export.layout import ExportManifest, Selection, files_in
from sealtrail.evidence.export.write import write_export
from sealtrail.reader import Archive, Verdict
from sealtrail.service.archive import read_pins
from sealtrail.service.audit import verify_evidence
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.readings import record_reading

if TYPE_CHECKING:
    from sealtrail.people import Person

MAX_IDS = 1000  # of agents, and of sessions
MAX_EXPIRY_SECONDS = 7 * 86_400  # the most that an S3 signature allows
_NOT_RECORDED = "This is not recorded in the archive, because no Kafka is configured."


class Exported(msgspec.Struct, frozen=True):
    pin: str
    events: int
    recorded: bool


class Shared(msgspec.Struct, frozen=True):
    location: str
    expires_at: str
    urls: dict[str, str]


def prove_event(
    deployment: Deployment,
    archive: Archive,
    name: str,
    content: Content,
    span: Span,
    out: Path | None = None,
    *,
    without_content: bool = False,
    pin_files: Collection[Path] = (),
) -> str | None:
    """The proof of the event with this `event_id` or `record_hash`, or None. It is also saved to `out`."""
    if out and out.exists():
        raise InvalidInputError(f"{out} exists, and evidence is never replaced.", fix="Choose another file.")
    record_reading(deployment, "prove", span)
    with deployment.progress("Searching") as advance:
        text = prove(
            archive, name, content, span, advance, without_content=without_content, pins=read_pins(pin_files)
        )
    if text and out:
        with _staging(out.parent) as folder:
            (folder / out.name).write_text(text, "ascii")
            (folder / out.name).rename(out)
    return text


def export_events(
    deployment: Deployment,
    actor: Actor,
    archive: Archive,
    out: Path,
    *,
    reason: str = "",
    span: Span = ALL_TIME,
    agents: Collection[str] = (),
    sessions: Collection[str] = (),
    person: "Person | None" = None,
    without_content: bool = False,
    pin_files: Collection[Path] = (),
) -> Exported | None:
    """Writes nothing and returns None if no event is selected, or if `archive.report` shows tampering."""
    _check_request(out, actor, reason, agents, sessions)
    reason, is_persons = (_without(person, reason), person.matches) if person else (reason, None)
    selection = Selection(span.since, span.until, tuple(sorted(set(agents))), tuple(sorted(set(sessions))))
    in_place = out.exists()  # it may be a mount point or the working folder, which cannot be replaced
    with _staging(out if in_place else out.parent) as folder:
        with deployment.progress("Exporting") as advance:
            written = write_export(
                archive,
                folder,
                selection,
                actor.name,
                reason,
                advance,
                is_persons=is_persons,
                without_content=without_content,
                pins=read_pins(pin_files),
            )
        for problem in archive.report.problems:
            deployment.warn(str(problem))
        if person and archive.report.without_content:
            deployment.warn("Not searched: content that was excised, has expired or is damaged.")
        if written is None or archive.report.verdict == "tampered":
            return None
        manifest, pin = written
        recorded = _record_export(deployment, actor, manifest, pin)
        if in_place:
            for name in files_in(folder):
                (folder / name).rename(out / name)
        else:
            folder.rename(out)
    return Exported(pin, manifest.events, recorded)


def _check_request(
    out: Path, actor: Actor, reason: str, agents: Collection[str], sessions: Collection[str]
) -> None:
    if out.exists() and (names := sorted(os.listdir(out))):
        raise InvalidInputError(f"{out} already holds {names[0]!r}.", fix="Choose a new or empty folder.")
    if max(len(agents), len(sessions)) > MAX_IDS:
        raise InvalidInputError(
            f"An export takes {MAX_IDS:,} agents or sessions at most.", fix="Make several."
        )
    if not all(text.strip() for text in (actor.name, *agents, *sessions)):
        raise InvalidInputError("Your name, an agent or a session is empty.", fix="Give it, or leave it out.")
    if not all(map(is_utf8, (actor.name, reason, *agents, *sessions))):
        raise InvalidInputError("The ids, your name and the reason must be UTF-8.", fix="Check your locale.")


def _without(person: "Person", reason: str) -> str:
    """Takes the person out of the reason, which is sealed and so would outlive their erasure."""
    typed = "|".join(map(re.escape, sorted(person.typed, key=len, reverse=True)))
    reason = re.sub(rf"(?i)(?<!\w)(?:{typed})(?!\w)", "[person]", reason)
    if person.clear.found_in(reason):
        raise InvalidInputError(
            "The reason names the person, and it is sealed.", fix="Give a case number instead."
        )
    return reason


def _record_export(deployment: Deployment, actor: Actor, manifest: ExportManifest, pin: str) -> bool:
    """An export changes nothing and is most needed when things are broken, so it goes ahead without Kafka."""
    if not deployment.settings.kafka.bootstrap_servers:
        deployment.warn(_NOT_RECORDED)
        return False
    details = {"pin": pin, "events": manifest.events, **msgspec.to_builtins(manifest.selection)}
    try:
        record_act(deployment, actor, "exported", manifest.reason, details)
    except UnavailableError as error:
        deployment.warn(f"This is not recorded in the archive. {error}")
        return False
    return True


def share_export(
    deployment: Deployment,
    actor: Actor,
    folder: Path,
    destination: str,
    *,
    reason: str,
    expiry_seconds: int,
    key_files: Collection[Path] = (),
) -> tuple[Verdict, Shared | None]:
    """Verifies the export, and uploads it only if it is intact."""
    from sealtrail.evidence.share import Share  # boto3 is slow to import

    if not is_export(folder):
        raise InvalidInputError(f"{folder} is not an export.", fix="`sealtrail export` writes one.")
    share = Share(deployment.settings.archive, destination)
    verified = verify_evidence(deployment, folder, key_files)
    for problem in verified.report.problems:
        deployment.warn(str(problem))
    if verified.report.problems:
        return verified.report.verdict, None
    if deployment.settings.kafka.bootstrap_servers:
        details = {"pin": verified.export_pin, "to": share.location, "expiry_seconds": expiry_seconds}
        record_act(deployment, actor, "export_shared", reason, details)
    else:
        deployment.warn(_NOT_RECORDED)
    paths = [folder / name for name in files_in(folder)]
    with deployment.progress("Uploading", sum(path.stat().st_size for path in paths)) as advance:
        share.upload(paths, advance)
    expires_at = format_time(datetime.now(UTC) + timedelta(seconds=expiry_seconds))
    return "intact", Shared(
        share.location, expires_at, {path.name: share.url(path.name, expiry_seconds) for path in paths}
    )


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    """A hidden folder to write in. Whatever the caller has not moved out of it is removed at the end."""
    folder = parent / f".unfinished-{secrets.token_hex(6)}"
    try:
        folder.mkdir(parents=True)
        yield folder
    except OSError as error:
        raise ConfigError(
            f"Cannot write in {parent}: {error.strerror}.", fix="Choose another place."
        ) from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)
