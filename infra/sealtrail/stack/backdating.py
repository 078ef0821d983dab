"""For the demo: what the holder of the sealer's key can make up. Every signature and lock in it is real."""

from datetime import UTC, datetime, timedelta
from hashlib import sha256

from sealtrail.archive import Store
from sealtrail.base.partition import Partition
from sealtrail.base.times import NS_PER_MS, to_ns
from sealtrail.chain import names
from sealtrail.chain.checkpoint import Log
from sealtrail.chain.keys import Signer
from sealtrail.chain.links import Record, format_frame, next_link
from sealtrail.chain.manifest import (
    FORMAT,
    ChainState,
    LastRecord,
    Manifest,
    Offsets,
    RecordTimes,
    SegmentRef,
    period_at,
    sign_manifest,
)
from sealtrail.chain.segment import format_block, format_header
from sealtrail.chain.tree import Tree
from sealtrail.events.codec import encode


def write_backdated(store: Store, key: Signer, topic: str, age: timedelta) -> None:
    """Writes a whole archive of one hour, which says that a refund was approved that long ago."""
    now = datetime.now(UTC).replace(microsecond=0)
    period, until = period_at(now - age, 3600), now + timedelta(days=1)
    log, time_ns = Log("made-up", topic, "made-up", 0, 0), to_ns(period.start)
    event = {"kind": "decision", "event_id": "made-up", "agent_id": "support-05", "timestamp": time_ns}
    record = Record(0, time_ns // NS_PER_MS, b"support-05", (), encode(event | {"choice": "approve refund"}))
    start, frame = ChainState.first(log), format_frame(record)
    link = next_link(first := bytes.fromhex(start.link), frame)
    segment = format_header(first) + format_block(1, frame + link, first)
    digest = sha256(segment).hexdigest()
    segment_key = names.segment_key(Partition(topic, 0), period.start, 0, digest)
    manifest = Manifest(
        format=FORMAT,
        log=log,
        sequence=0,
        previous=None,
        restart=None,
        content="events",
        topics=(topic,),
        partition_count=1,
        cleanup_policy="delete",
        timestamp_type="LogAppendTime",
        period=period,
        period_seconds=3600,
        covered_until=period.end,
        sealed_at=period.end,
        retain_until=until,
        offsets=Offsets(0, 1),
        record_count=1,
        record_times=RecordTimes(record.time_ms, record.time_ms),
        start=start,
        end=ChainState.of(link, Tree().grown([link])),
        last_record=LastRecord(0, start.link),
        segment=SegmentRef(segment_key, len(segment), digest, len(frame + link)),
        schemas=(),
        more_unknown_schemas=False,
    )
    store.put(segment_key, segment, retain_until=until, over=None)
    store.put(manifest.key, sign_manifest(manifest, key).data, retain_until=until, over=None)
