"""What a query or a timeline can learn from Kafka about the events that are not sealed yet."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from sealtrail.base.times import format_time
from sealtrail.errors import InvalidInputError, SealtrailError
from sealtrail.kafka import registry_of
from sealtrail.query.unsealed import Unsealed, UnsealedEvent
from sealtrail.reader import Archive
from sealtrail.service.archive import open_store
from sealtrail.service.deployment import Deployment
from sealtrail.settings.sections import required
from sealtrail.settings.topics import Topics

ASKING_SECONDS = 2  # an answer from the archive waits no longer than this for a Kafka that is away


def open_unsealed(deployment: Deployment, archive: Archive) -> Unsealed:
    settings = deployment.settings
    required(settings.kafka.bootstrap_servers, "kafka.bootstrap_servers")
    topics = Topics(settings.kafka.topic_prefix)
    if archive.heads and not _is_of_these_topics(archive, topics):
        raise InvalidInputError(
            f"{archive.store.location} is not the archive of {topics.events}.",
            fix="Check kafka.topic_prefix, or leave out --live.",
        )
    unsealed = Unsealed(settings.kafka, archive, deployment.warn, registry_of(settings, wait_seconds=0))
    is_own = settings.archive.bucket and archive.store.location == open_store(None, settings.archive).location
    if not is_own and topics.erasable_events in unsealed.topics():
        raise InvalidInputError(
            "A copy of the archive may lack an excision whose content Kafka still has.",
            fix="With --live, leave out the location, and set archive.bucket.",
        )
    return unsealed


def with_progress(deployment: Deployment, events: Iterator[UnsealedEvent]) -> Iterator[UnsealedEvent]:
    with deployment.progress("Reading unsealed events") as advance:
        for number, found in enumerate(events, 1):
            if number % 1000 == 0:
                advance(1000)
            yield found


def note_unsealed(deployment: Deployment, archive: Archive, until: datetime | None) -> None:
    """Warns if an answer from the archive may lack events that Kafka received before `until`."""
    kafka, sealed_until = deployment.settings.kafka, archive.sealed_until("events")
    if until and sealed_until and until <= sealed_until:
        return
    if kafka.bootstrap_servers and (
        not sealed_until or _is_of_these_topics(archive, Topics(kafka.topic_prefix))
    ):
        with suppress(SealtrailError):
            impatient = replace(kafka, timeout_seconds=min(kafka.timeout_seconds, ASKING_SECONDS))
            if count := Unsealed(impatient, archive, deployment.warn).count():
                deployment.warn(
                    f"Newer events are not yet sealed, and were not searched: Kafka has {count:,}. "
                    "--live adds them."
                )
            return
    elif not archive.store.has_locks:  # a downloaded copy does not claim to be up to date
        return
    if sealed_until:
        deployment.warn(f"Events after {format_time(sealed_until)} may not be sealed yet, and so be missing.")


def _is_of_these_topics(archive: Archive, topics: Topics) -> bool:
    return any(partition.topic.startswith(f"{topics.prefix}.") for partition in archive.heads)
