import gc
import logging
import threading
from contextlib import ExitStack, closing
from functools import partial

import click
import platformdirs

from sealtrail.archive.s3 import S3Store
from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_MS, to_ns
from sealtrail.chain.keys import SigningKey
from sealtrail.cli.monitoring import monitor_options, monitoring
from sealtrail.cli.options import config_option, current_settings
from sealtrail.cli.output import progress
from sealtrail.cli.signals import stop_on_signals
from sealtrail.errors import ConfigError, SealtrailError, UnavailableError
from sealtrail.events.schema import known_schemas
from sealtrail.holds.background import BackgroundApplier
from sealtrail.kafka.registry import registry_of
from sealtrail.monitoring.monitor import Heartbeat, Monitor
from sealtrail.monitoring.watches import SealerWatch
from sealtrail.ocsf.alert import pipeline_finding
from sealtrail.sealer.commit import Trust
from sealtrail.sealer.context import Context
from sealtrail.sealer.group import KafkaGroup
from sealtrail.sealer.interfaces import Clock, Notice
from sealtrail.sealer.kafka import KafkaSource, sealed_topics
from sealtrail.sealer.loop import Sealer, seal_once
from sealtrail.sealer.spool import Spool
from sealtrail.settings.key_files import read_keyring, read_signing_key
from sealtrail.settings.sections import Settings, required
from sealtrail.settings.topics import PIPELINE, Topics

log = logging.getLogger(__name__)


@click.command("seal")
@config_option
@monitor_options
@click.option("--once", is_flag=True, help="Seal all that is there now, then exit.")
def command(once: bool) -> None:
    """Chain the records of the events, control and alert topics into locked segments.

    Start more sealers, on any host, to share out the partitions.
    """
    settings = current_settings()
    with monitoring(settings, threading.Event() if once else stop_on_signals(), once=once) as monitor:
        run_sealer(settings, once=once, monitor=monitor)


def run_sealer(settings: Settings, *, once: bool, monitor: Monitor | None = None) -> None:
    monitor = monitor or Monitor(settings.monitor, threading.Event())
    watch = SealerWatch(monitor, settings)
    with ExitStack() as cleanup:
        # Batches are many small tuples with no cycles, and collecting among them took a fifth of the time.
        cleanup.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(100_000)
        source = cleanup.enter_context(closing(KafkaSource(settings.kafka)))
        store = S3Store(settings.archive)
        context = _context(settings, source, store, watch)
        keeper = _hold_keeper(settings, store, context)
        if once:
            partitions = _partitions(source, context)
            group = cleanup.enter_context(closing(KafkaGroup(settings.kafka, [], only=partitions)))
            with progress("Sealing") as advance:
                seal_once(Sealer(context, group, once=True), context, settings.kafka.timeout_seconds, advance)
            if keeper:
                keeper.catch_up()
            log.info("All %d partitions are sealed into %s.", len(partitions), context.store.location)
            return
        stop = monitor.stop
        if keeper:
            cleanup.enter_context(keeper.running(settings.sealer.period_seconds))
        _await_topics(source, context, stop, watch.pulse)
        group = cleanup.enter_context(closing(KafkaGroup(settings.kafka, list(context.topics))))
        sealer = Sealer(context, group)
        log.info("Sealing into %s.", context.store.location)
        while not stop.is_set():
            sealer.step()
            watch.stepped(sealer)
        sealer.close()


def _partitions(source: KafkaSource, context: Context) -> list[Partition]:
    return [partition for topic in context.topics for partition in source.partitions(topic)]


def _await_topics(source: KafkaSource, context: Context, stop: threading.Event, pulse: Heartbeat) -> None:
    """A missing topic is a wrong setting, but a sealer may well be started during an outage."""
    while not stop.is_set():
        try:
            _partitions(source, context)
            return
        except UnavailableError as error:
            log.warning("Unhealthy: %s", error)
            pulse.beat(error)
            stop.wait(1)


def _context(settings: Settings, source: KafkaSource, store: S3Store, watch: SealerWatch) -> Context:
    key = read_signing_key(required(settings.sealer.signing_key_file, "sealer.signing_key_file"))
    _trust(settings, key)
    spool_dir = settings.sealer.spool_dir or platformdirs.user_cache_path("sealtrail") / "sealer"
    return Context(
        source=source,
        store=store,
        spool=Spool(spool_dir, settings.sealer.max_spool_bytes),
        key=key,
        load_trust=partial(_trust, settings, key),
        alert=partial(_alert, source, watch, Topics(settings.kafka.topic_prefix).alerts(PIPELINE)),
        settings=settings.sealer,
        retain_days=required(settings.archive.retain_days, "archive.retain_days"),
        topics=sealed_topics(settings.kafka),
        schemas={prefix: schema.source for prefix, schema in known_schemas().items()},
        registry=registry_of(settings, settings.registry.seal_wait_seconds),
    )


def _hold_keeper(settings: Settings, store: S3Store, context: Context) -> BackgroundApplier | None:
    def alert(error: SealtrailError) -> None:
        message = f"What is newly sealed may lack its legal hold. Sealing goes on. {error}"
        context.notify(Notice("hold_not_applied", str(context.clock.now().date()), message, {}))

    if not settings.sealer.apply_holds:
        return None
    return BackgroundApplier(store, lambda: context.load_trust().keyring, alert)


def _trust(settings: Settings, key: SigningKey) -> Trust:
    path = settings.archive.public_key_file
    keyring = read_keyring(path) if path else [key.public]
    if key.public.raw not in {known.raw for known in keyring}:
        raise ConfigError(
            f"{path} does not hold the public half of sealer.signing_key_file, so nobody would accept what "
            f"this sealer signs. Hand out the public key first, by adding this line: {key.public.format()}"
        )
    return Trust(keyring, settings.sealer.junk_manifests)


def _alert(source: KafkaSource, watch: SealerWatch, topic: str, notice: Notice) -> None:
    watch.noticed(notice.kind)
    log.warning("%s", notice.message)
    uid, finding = pipeline_finding(
        kind=notice.kind,
        identity=notice.identity,
        message=notice.message,
        time_ms=to_ns(Clock().now()) // NS_PER_MS,
        details=notice.details,
    )
    source.publish(topic, uid, finding, wait=True)
