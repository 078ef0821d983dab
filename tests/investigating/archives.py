"""Writes an archive to a folder with the sealer's own segment writer, at times that a test chooses."""

import json
import uuid
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from click.testing import CliRunner

from sealtrail.archive.folder import FolderStore
from sealtrail.base.partition import Partition
from sealtrail.base.times import to_ns
from sealtrail.chain import names
from sealtrail.chain.checkpoint import Log
from sealtrail.chain.keys import SigningKey
from sealtrail.chain.links import Record, Records
from sealtrail.chain.manifest import FORMAT, ChainState, Manifest, Period, Previous, SegmentRef, sign_manifest
from sealtrail.cli.main import main
from sealtrail.events.codec import encode
from sealtrail.reader.archive import Archive
from sealtrail.sealer.open_segment import OpenSegment, Spool

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
HOUR = timedelta(hours=1)
TOPICS = {
    "events": "sealtrail.events",
    "control": "sealtrail.control",
    "alerts": "sealtrail.alerts.allowlist",
}


def event(kind, **fields):
    """An event. Values of JSON fields are given as they are, unless they are text."""
    for name in {"arguments", "attributes", "details"} & fields.keys():
        fields[name] = fields[name] if isinstance(fields[name], str) else json.dumps(fields[name])
    return {"kind": kind, "event_id": str(uuid.uuid4()), "agent_id": "a", "timestamp": to_ns(START), **fields}


def call(tool_name="search", execution_status="success", **fields):
    fields = {"session_id": "s", **fields}
    return event("tool_call", tool_name=tool_name, execution_status=execution_status, **fields)


def outcome(intent, execution_status="success", **fields):
    same = {name: intent[name] for name in ("agent_id", "session_id", "timestamp")}
    return call(intent["tool_name"], execution_status, **{**same, "intent_id": intent["event_id"], **fields})


class FolderArchive:
    def __init__(self, folder, partitions=1, key=None, retain_days=36_500):
        self.root, self.key_file, self.cache = folder / "archive", folder / "sealer.pub", folder / "cache"
        self.root.mkdir(parents=True)
        self.key = key or SigningKey.generate("test")
        self.key_file.write_text(self.key.public.format())
        self.hour = START
        self._retain_days = retain_days
        self._counts = {"events": partitions, "control": 1, "alerts": 1}
        self._spool = Spool(folder / "spool", 1 << 40)
        self._waiting = defaultdict(list)
        self._heads = {}

    def add(self, *values, partition=0, content="events", minute=0):
        """Events, or raw values, that reach the broker in the open hour."""
        time_ms = to_ns(self.hour + timedelta(minutes=minute)) // 10**6
        for value in values:
            self._waiting[content, partition].append(
                (time_ms, encode(value) if isinstance(value, dict) else value)
            )
        return self

    def seal(self, hours=1, only=None, part=1):
        """`part` of each hour. With `only`, just the partitions of that number: others write the rest."""
        for _ in range(hours):
            for content, count in self._counts.items():
                for number in range(count):
                    if only in (None, number):
                        self._seal(content, number, part)
            self.hour += HOUR
        return self

    def open(self):
        return Archive(FolderStore(self.root), [self.key.public])

    def files(self, pattern):
        return sorted(path for path in self.root.rglob(pattern) if TOPICS["events"] in path.parts)

    def run(self, command, *args):
        """Run a reading command in this process, as an auditor with no settings."""
        cache = [] if command in ("cat", "verify", "checkpoint") else ["--cache", self.cache]
        words = [command, *args, self.root, "--key", self.key_file, *cache]
        return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)

    def rows(self, command, *args):
        result = self.run(command, *args, *["--json"] * (command != "cat"))
        assert result.exit_code == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def _seal(self, content, number, part):
        log, head = Log("cluster", TOPICS[content], "id", number, 0), self._heads.get((content, number))
        last, end = head and head.manifest, self.hour + HOUR
        start, offset = (last.end, last.offsets.end) if last else (ChainState.first(log), 0)
        sequence = last.sequence + 1 if last else 0
        segment = OpenSegment(start, offset, self._spool, 128 << 20, ())
        waiting = enumerate(self._waiting.pop((content, number), []), offset)
        records = [Record(offset, time_ms, None, (), value) for offset, (time_ms, value) in waiting]
        while (done := segment.record_count) < len(records):
            segment.add(Records.of(records[done : done + 1000]))
        reference = None
        if records:
            data = segment.data()
            digest = sha256(data).hexdigest()
            key = names.segment_key(Partition(log.topic, number), self.hour, sequence, digest)
            reference = SegmentRef(key, len(data), digest, segment.unpacked_size)
            self.write(key, data)
        segment.close()
        manifest = Manifest(
            format=FORMAT,
            log=log,
            sequence=sequence,
            previous=last and Previous(head.sha256, last.sealed_at, last.retain_until),
            restart=None,
            content=content,
            topics=tuple(TOPICS.values()),
            partition_count=self._counts[content],
            cleanup_policy="delete",
            timestamp_type="LogAppendTime",
            period=Period(self.hour, end),
            period_seconds=3600,
            covered_until=self.hour + part * HOUR,
            sealed_at=end,
            retain_until=end + timedelta(days=self._retain_days),
            offsets=segment.offsets,
            record_count=segment.record_count,
            record_times=segment.times,
            start=start,
            end=ChainState.of(segment.link, segment.tree),
            last_record=segment.last_record or (last and last.last_record),
            segment=reference,
            schemas=(),
            more_unknown_schemas=False,
        )
        self._heads[content, number] = signed = sign_manifest(manifest, self.key)
        self.write(manifest.key, signed.data)

    def write(self, key, data):
        (self.root / key).parent.mkdir(parents=True, exist_ok=True)
        (self.root / key).write_bytes(data)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-len(data) // 8] ^= 1
    path.write_bytes(data)
