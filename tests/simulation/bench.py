"""The real sealer and verifier, wired to a log, store and clock in memory."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import gettempdir

from msgspec.structs import replace

from sealtrail.base.partition import Partition
from sealtrail.base.times import ALL_TIME
from sealtrail.chain.keys import SigningKey
from sealtrail.chain.note import parse_note
from sealtrail.events.schema import schema_of
from sealtrail.reader.archive import Archive
from sealtrail.reader.content_terms import ContentOptions
from sealtrail.sealer.commit import Trust
from sealtrail.sealer.context import ContentBucket, Context
from sealtrail.sealer.loop import Sealer
from sealtrail.sealer.spool import Spool
from sealtrail.settings.sections import SealerSettings
from sealtrail.verify.archive import verify
from tests.simulation.memory_kafka import MemoryKafka, MemorySource
from tests.simulation.memory_store import MemoryContentStore, MemoryStore

TOPIC = "sim.events"
KEY = SigningKey("sim", bytes(32))
SCHEMA = schema_of("log")
START = datetime(2030, 1, 1, 9, 10, tzinfo=UTC)


class SkewedClock:
    def __init__(self, bench):
        self._bench = bench
        self.skew = timedelta()

    def now(self):
        return self._bench.now + self.skew

    def monotonic(self):
        return (self._bench.now - START).total_seconds()


class FixedGroup:
    def __init__(self, partitions):
        self.partitions = list(partitions)

    def assignment(self):
        return self.partitions

    def report(self, partition, sealed_to):
        pass


class Bench:
    def __init__(self, partitions=1, *, erasable=False, **settings):
        self.now = START
        self.kafka = MemoryKafka(partitions)
        self.store = MemoryStore()
        self.content = MemoryContentStore() if erasable else None
        self.settings = SealerSettings(**settings)
        self.trust = Trust([KEY.public])
        self.notices = []

    @property
    def partitions(self):
        return [Partition(TOPIC, number) for number in range(self.kafka.partition_count)]

    def produce(self, *values, partition=0, skew=timedelta(), headers=()):
        for value in values:
            self.kafka.append(partition, int((self.now + skew).timestamp() * 1000), value, headers=headers)

    def context(self, *, key=KEY, store=None, content=None, source=None, spool=None, **settings):
        settings = replace(self.settings, **settings)
        return Context(
            source=source or MemorySource(self.kafka),
            store=store or self.store,
            spool=spool or Spool(Path(gettempdir()), settings.max_spool_bytes),
            key=key,
            load_trust=lambda: self.trust,
            alert=self.notices.append,
            settings=settings,
            retain_days=30,
            topics={TOPIC: "events"},
            schemas={SCHEMA.prefix: SCHEMA.source},
            erasable_topic=self.content and TOPIC,
            content_bucket=self.content and ContentBucket("content", content or self.content, 30),
            clock=SkewedClock(self),
        )

    def sealer(self, context=None, *, once=False):
        return Sealer(context or self.context(), FixedGroup(self.partitions), once=once)

    def run(self, *sealers, seconds=0, steps=8):
        """Let time pass, then give the sealers some steps."""
        self.now += timedelta(seconds=seconds)
        for _ in range(steps):
            self.now += timedelta(milliseconds=100)
            for sealer in sealers:
                sealer.step()

    def seal_once(self, context=None):
        sealer = self.sealer(context, once=True)
        for _ in range(2000):
            self.run(sealer, steps=1)
            if not sealer.unfinished:
                return
        raise AssertionError(f"Sealing did not finish: {sealer.errors}")

    def archive(self, **options):
        content = ContentOptions(open_bucket=lambda _: self.content)
        options = {"retain_days": 30, "now": self.now, "content": content, **options}
        return Archive(self.store, self.trust.keyring, **options)

    def verify(self, span=ALL_TIME, *, pinned=False, **options):
        pins = [parse_note(note.decode()) for note in self.kafka.checkpoints] if pinned else []
        return verify(self.archive(**options), span, pins)

    def manifests(self, partition=0):
        return [sealed.manifest for sealed in self.archive().manifests_of(self.partitions[partition])]

    def sealed(self, partition=0):
        """Pairs of manifest and record, as a reader gets them."""
        archive = self.archive()
        chain = archive.manifests_of(self.partitions[partition])
        return [(sealed.manifest, entry.delivered) for sealed in chain for entry in archive.records(sealed)]

    def values(self, partition=0):
        return [record.value for _, record in self.sealed(partition)]
