"""Builds archives without Kafka or a sealer: honest ones, and whatever a holder of the key could sign."""

from datetime import UTC, datetime, timedelta
from hashlib import sha256

from msgspec.structs import replace

from sealtrail.archive.folder import FolderStore
from sealtrail.base.times import Span
from sealtrail.chain import names
from sealtrail.chain.checkpoint import Checkpoint, Log
from sealtrail.chain.keys import SigningKey
from sealtrail.chain.links import Record, format_frame, next_link
from sealtrail.chain.manifest import (
    FORMAT,
    ChainState,
    LastRecord,
    Manifest,
    Offsets,
    Period,
    Previous,
    RecordTimes,
    Restart,
    SchemaRef,
    SegmentRef,
    sign_manifest,
)
from sealtrail.chain.note import sign_note
from sealtrail.chain.segment import BLOCK_RECORDS, format_block, format_header
from sealtrail.chain.tree import Tree
from sealtrail.events.schema import Schema, known_schemas
from sealtrail.reader.archive import Archive
from sealtrail.verify.archive import verify

KEY = SigningKey("example", bytes(32))
NEXT_KEY = SigningKey("example-2", bytes([2] * 32))
STRANGER = SigningKey("example", bytes([3] * 32))
START = datetime(2026, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
RETAIN_DAYS = 30
EVENTS = "sealtrail.events"
GREETING = Schema(b'{"type":"record","name":"Greeting","fields":[{"name":"text","type":"string"}]}')


def hour(number):
    return START + number * HOUR


def greeting(text):
    return GREETING.prefix + bytes([2 * len(text)]) + text.encode()


def pack(start_link, entries):
    """A segment of these (record, link) pairs, whether or not the links are right."""
    framed = [format_frame(record) + link for record, link in entries]
    blocks = [framed[first : first + BLOCK_RECORDS] for first in range(0, len(framed), BLOCK_RECORDS)]
    packed = (format_block(len(block), b"".join(block), start_link) for block in blocks)
    return format_header(start_link) + b"".join(packed)


def linked(link, records):
    return [(record, link := next_link(link, format_frame(record))) for record in records]


class Chain:
    """One partition. Each `seal` closes the next hour."""

    def __init__(self, number=0, *, topic=EVENTS, start=START, key=KEY, **fields):
        self.log = Log("cluster", topic, "topic-id", number, 0)
        self.key = key
        self.signed = []
        self.entries = []  # of each manifest
        self.objects = {}  # key: (bytes, retain-until)
        self._start = start
        self._fields = {"content": "events", "topics": (topic,), "partition_count": 1, **fields}
        self.schemas = {GREETING.prefix: GREETING, **known_schemas()}

    def __getitem__(self, sequence):
        return self.signed[sequence].manifest

    def seal(self, *values, undelivered=0, forge=None, segment=None):
        """A value is bytes, None, or a dict of a record's fields.

        `forge` maps the honest manifest to fields that replace its own; `segment` replaces the segment.
        """
        manifest = self._empty()
        first, time_ms = manifest.offsets.start + undelivered, int(manifest.period.start.timestamp() * 1000)
        records = [
            Record(first + n, time_ms + n, b"agent", (), None)._replace(
                **(value if isinstance(value, dict) else {"value": value})
            )
            for n, value in enumerate(values)
        ]
        entries = linked(bytes.fromhex(manifest.start.link), records)
        manifest = replace(
            manifest, offsets=Offsets(manifest.offsets.start, first + len(values), undelivered)
        )
        if entries:
            manifest = self._filled(manifest, entries, segment)
        return self._commit(replace(manifest, **(forge(manifest) if forge else {})), entries)

    def restart(self, reason, lost=0):
        self.log = replace(self.log, generation=self.log.generation + 1)
        manifest, first = self._empty(), ChainState.first(self.log)
        start = 0 if reason in ("truncated", "recreated") else manifest.offsets.start
        changes = {"restart": Restart(reason, None), "offsets": Offsets(start, start + lost, lost=lost)}
        return self._commit(replace(manifest, start=first, end=first, last_record=None, **changes), [])

    def pin(self, sequence=-1):
        return self.signed[sequence].note

    def live_pin(self, size):
        """As a sealer publishes between manifests."""
        pairs = zip(self.signed, self.entries, strict=True)
        links = [link for signed, entries in pairs if signed.manifest.log == self.log for _, link in entries]
        return sign_note(Checkpoint(self.log, size, Tree().grown(links[:size]).root).format(), self.key)

    def _empty(self):
        last = self[-1] if self.signed else None
        start = last.period.end if last else self._start
        sealed_at = start + HOUR + timedelta(seconds=30)
        state = last.end if last else ChainState.first(self.log)
        offset = last.offsets.end if last else 0
        return Manifest(
            format=FORMAT,
            log=self.log,
            sequence=last.sequence + 1 if last else 0,
            previous=last and Previous(self.signed[-1].sha256, last.sealed_at, last.retain_until),
            restart=None,
            cleanup_policy="delete",
            timestamp_type="LogAppendTime",
            period=Period(start, start + HOUR),
            period_seconds=3600,
            covered_until=start + HOUR,
            sealed_at=sealed_at,
            retain_until=sealed_at + timedelta(days=RETAIN_DAYS, seconds=1),
            offsets=Offsets(offset, offset),
            record_count=0,
            record_times=None,
            start=state,
            end=state,
            last_record=last and last.last_record,
            segment=None,
            schemas=(),
            more_unknown_schemas=False,
            **self._fields,
        )

    def _filled(self, manifest, entries, data):
        records, links = zip(*entries, strict=True)
        start_link = bytes.fromhex(manifest.start.link)
        data = data or pack(start_link, entries)
        digest = sha256(data).hexdigest()
        key = names.segment_key(manifest.partition, manifest.period.start, manifest.sequence, digest)
        self.objects[key] = data, manifest.retain_until
        prefixes = {r.value[:10] for r in records if r.value and r.value.startswith(b"\xc3\x01")}
        return replace(
            manifest,
            record_count=len(records),
            record_times=RecordTimes(min(r.time_ms for r in records), max(r.time_ms for r in records)),
            end=ChainState.of(links[-1], manifest.start.tree.grown(links)),
            last_record=LastRecord(records[-1].offset, (start_link, *links)[-2].hex()),
            segment=SegmentRef(key, len(data), digest, sum(len(format_frame(r)) + 32 for r in records)),
            schemas=tuple(self._stored(prefix, manifest.retain_until) for prefix in sorted(prefixes)),
        )

    def _stored(self, prefix, retain_until):
        if (schema := self.schemas.get(prefix)) is None:
            return SchemaRef(prefix.hex(), None, None)
        key = names.schema_key(retain_until, schema.sha256)
        self.objects[key] = schema.source, names.schema_retain_until(retain_until)
        return SchemaRef(prefix.hex(), schema.sha256, key)

    def _commit(self, manifest, entries):
        self.signed.append(sign_manifest(manifest, self.key))
        self.entries.append(entries)
        self.objects[manifest.key] = self.signed[-1].data, manifest.retain_until
        return self


def busy_chain(hours=5, number=0, *, word="hello", **options):
    """Three records an hour."""
    chain = Chain(number, **options)
    for n in range(hours):
        chain.seal(*(greeting(f"{word} {n}.{m}") for m in range(3)))
    return chain


def write(folder, *chains):
    for chain in chains:
        for key, (data, _) in chain.objects.items():
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(data)
    return folder


def check(place, *, keys=(KEY.public,), pins=(), since=None, until=None, **options):
    """Verify a folder or a store, by default a day after START."""
    store = place if hasattr(place, "histories") else FolderStore(place)
    archive = Archive(store, keys, **{"now": hour(24), "retain_days": RETAIN_DAYS, **options})
    return verify(archive, Span(since, until), pins)


def outcome(report):
    """The verdict, then the kinds of problem."""
    return report.verdict, *sorted({problem.kind for problem in report.problems})


def objects_of(report, kind):
    return [problem.object for problem in report.problems if problem.kind == kind]
