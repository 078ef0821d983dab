"""Runs a sealer on the deployment's Kafka and bucket."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TypeVar

import platformdirs
from msgspec.structs import replace

from sealtrail.archive.s3 import ContentStore, S3Store
from sealtrail.base.garbage import collecting_rarely
from sealtrail.base.partition import Partition
from sealtrail.base.times import to_ms
from sealtrail.chain.keys import PARALLEL_SIGNATURES, Signer
from sealtrail.errors import ConfigError, SealtrailError, UnavailableError
from sealtrail.events.schema import known_schemas
from sealtrail.holds.flags import BackgroundApplier
from sealtrail.kafka import registry_of
from sealtrail.monitoring import Heartbeat, Monitor
from sealtrail.monitoring.watches import SealerWatch
from sealtrail.ocsf import pipeline_notice
from sealtrail.officers import OfficersFile
from sealtrail.sealer import Sealer, seal_once
from sealtrail.sealer.commit import Trust
from sealtrail.sealer.context import ContentBucket, Context
from sealtrail.sealer.interfaces import Clock, Notice
from sealtrail.sealer.kafka import KafkaGroup, KafkaSource, sealed_topics
from sealtrail.sealer.optional import OptionalTopics
from sealtrail.sealer.spool import Spool
from sealtrail.service.deployment import Deployment
from sealtrail.settings.key_files import read_keyring
from sealtrail.settings.sections import ArchiveSettings, Settings, required
from sealtrail.settings.topics import PIPELINE, Topics
from sealtrail.signers import open_sealer_key

T = TypeVar("T")

log = logging.getLogger(__name__)


def run_sealer(deployment: Deployment, monitor: Monitor | None = None, *, once: bool = False) -> None:
    """Seal until the monitor's `stop` is set or, with `once`, until all that is there now is sealed."""
    settings = deployment.settings
    monitor = monitor or Monitor(settings.monitor, threading.Event())
    watch = SealerWatch(monitor, settings)
    with ExitStack() as cleanup:
        cleanup.enter_context(collecting_rarely())
        open_key = partial(open_sealer_key, settings)
        key = open_key() if once else _awaited(open_key, monitor.stop, watch.heartbeat)
        if key is None:
            return
        source = cleanup.enter_context(closing(KafkaSource(settings.kafka)))
        store = S3Store(settings.archive)
        context = _context(settings, key, source, store, watch)
        context.map_signing = cleanup.enter_context(ThreadPoolExecutor(PARALLEL_SIGNATURES)).map
        holds = _hold_applier(settings, store, context)
        if once:
            topics, partitions = _find_topics(source, context)
            group = cleanup.enter_context(closing(KafkaGroup(settings.kafka, [], only=partitions)))
            with deployment.progress("Sealing") as advance:
                seal_once(Sealer(context, group, once=True), context, settings.kafka.timeout_seconds, advance)
            if holds:
                holds.catch_up()
            topics.check()
            for problem in topics.problems.values():
                raise problem
            log.info("All %d partitions are sealed into %s.", len(partitions), context.store.location)
            return
        stop = monitor.stop
        if holds:
            cleanup.enter_context(holds.running(settings.sealer.period_seconds))
        if not (found := _awaited(partial(_find_topics, source, context), stop, watch.heartbeat)):
            return
        topics, _ = found
        group = cleanup.enter_context(closing(KafkaGroup(settings.kafka, topics.in_use)))
        sealer = Sealer(context, group)
        log.info("Sealing into %s.", context.store.location)
        while not stop.is_set():
            sealer.step()
            watch.stepped(sealer, topics.problems.values())
            if topics.follow() and context.erasable_topic in topics.in_use and not context.content_bucket:
                context.content_bucket = _content_bucket_named_since(deployment)
            group.subscribe(topics.in_use)
        sealer.close()


def _find_topics(source: KafkaSource, context: Context) -> tuple[OptionalTopics, list[Partition]]:
    topics = OptionalTopics(source.admin, context)
    topics.follow()
    return topics, [partition for topic in topics.in_use for partition in source.partitions(topic)]


def _awaited(attempt: Callable[[], T], stop: threading.Event, heartbeat: Heartbeat) -> T | None:
    """Wait out an outage at the start. A wrong setting, such as a missing topic, raises. None if stopped."""
    while not stop.is_set():
        try:
            return attempt()
        except UnavailableError as error:
            log.warning("Unhealthy: %s", error)
            heartbeat.beat(error)
            stop.wait(1)
    return None


def _context(
    settings: Settings, key: Signer, source: KafkaSource, store: S3Store, watch: SealerWatch
) -> Context:
    load_trust(settings, key)
    spool_dir = settings.sealer.spool_dir or platformdirs.user_cache_path("sealtrail") / "sealer"
    return Context(
        source=source,
        store=store,
        spool=Spool(spool_dir, settings.sealer.max_spool_bytes),
        key=key,
        load_trust=partial(load_trust, settings, key),
        alert=partial(_alert, source, watch, Topics(settings.kafka.topic_prefix).alerts(PIPELINE)),
        settings=settings.sealer,
        retain_days=required(settings.archive.retain_days, "archive.retain_days"),
        topics=sealed_topics(settings.kafka),
        schemas={prefix: schema.source for prefix, schema in known_schemas().items()},
        registry=registry_of(settings, settings.registry.seal_wait_seconds),
        erasable_topic=Topics(settings.kafka.topic_prefix).erasable_events,
        content_bucket=_content_bucket(settings.archive),
    )


def _content_bucket(archive: ArchiveSettings) -> ContentBucket | None:
    if not archive.content_bucket:
        return None
    days = required(archive.content_days, "archive.retain_days")
    return ContentBucket(archive.content_bucket, ContentStore(archive), days)


def _content_bucket_named_since(deployment: Deployment) -> ContentBucket | None:
    """The switch needs no restart. Of the file as it is now, only the content's two settings count."""
    if deployment.reload_settings:
        with suppress(ConfigError):  # the partitions that wait for the bucket say so
            now = deployment.reload_settings().archive
            named = {"content_bucket": now.content_bucket, "content_retain_days": now.content_retain_days}
            return _content_bucket(replace(deployment.settings.archive, **named))
    return None


def _hold_applier(settings: Settings, store: S3Store, context: Context) -> BackgroundApplier | None:
    def alert(error: SealtrailError) -> None:
        message = f"What is newly sealed may lack its legal hold. Sealing goes on. {error}"
        context.notify(Notice("hold_not_applied", str(context.clock.now().date()), message, {}))

    if not settings.sealer.apply_holds:
        return None
    return BackgroundApplier(
        store, lambda: context.load_trust().keyring, alert, OfficersFile(settings.policy.file)
    )


def load_trust(settings: Settings, key: Signer) -> Trust:
    path = settings.archive.public_key_file
    keyring = read_keyring(path) if path else [key.public]
    if key.public.raw not in {known.raw for known in keyring}:
        raise ConfigError(
            f"{path} does not hold the public half of the sealer's key, so nobody would accept what "
            f"this sealer signs. Hand out the public key first, by adding this line: {key.public.format()}"
        )
    return Trust(keyring, settings.sealer.junk_manifests)


def _alert(source: KafkaSource, watch: SealerWatch, topic: str, notice: Notice) -> None:
    watch.noticed(notice.kind)
    log.warning("%s", notice.message)
    uid, finding = pipeline_notice(
        kind=notice.kind,
        identity=notice.identity,
        message=notice.message,
        time_ms=to_ms(Clock().now()),
        details=notice.details,
    )
    source.publish(topic, uid, finding, wait=True)
