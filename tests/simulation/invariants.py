"""What must hold after any simulated run."""

from collections import defaultdict

from sealtrail.chain.checkpoint import parse_checkpoint
from sealtrail.chain.manifest import parse_manifest
from sealtrail.chain.note import parse_note
from sealtrail.errors import FormatError
from tests.simulation.bench import Bench

LOSS = {"declared-loss", "new-generation", "signed-then-lost"}
EXCUSES = {
    "delete marker": {"object-hidden", "foreign-version"},
    "junk": {"foreign-version"},
    # A sealer's clock that runs ahead closes periods early, so other partitions look behind.
    "step clock": {"uncovered"},
    "delete records": LOSS,
    "recreate topic": LOSS,
    # Kafka itself showed two histories, and a frozen sealer may sign the old one after the new.
    "truncate": {*LOSS, "pin-conflict", "pin-beyond"},
}


def check(world):
    bench, happened = world.bench, +world.happened
    excused = set().union(*(EXCUSES.get(fault, ()) for fault in happened))
    problems = bench.verify(pinned=True).problems
    assert [problem for problem in problems if problem.kind not in excused] == []
    if any(stored is None for entries in bench.store.entries.values() for _, stored in entries):
        assert_markers_reported(bench, problems)
    assert_nothing_builds_on_a_loser(bench)
    if "truncate" not in happened:
        assert_one_history_per_origin(bench)
    # A truncated log is sealed again, with all the content that Kafka still holds.
    if world.excisions and "truncate" not in happened:
        assert not world.excisions.named & bench.content.headers(), "excised content is stored"
    clean = None if excused & LOSS else clean_run(bench)
    for number in range(bench.kafka.partition_count):
        sealed = bench.sealed(number)
        if world.excisions:  # so any other content that is missing fails the comparisons below
            sealed = [(manifest, world.excisions.as_sent(record)) for manifest, record in sealed]
        if clean is None:
            assert_sealed_or_declared(world, number, sealed)
        else:
            assert [record for _, record in sealed] == bench.kafka.records(number)
            assert last_state(bench, number) == last_state(clean, number)
            if "step clock" not in happened:
                for manifest, record in sealed:
                    period = manifest.period
                    assert period.start.timestamp() <= record.time_ms / 1000 < period.end.timestamp()


def last_state(bench, number):
    return bench.archive().heads[bench.partitions[number]].manifest.end


def clean_run(bench):
    clean = Bench(bench.kafka.partition_count, erasable=bool(bench.content))
    clean.kafka.slots, clean.now = bench.kafka.slots, bench.now
    clean.seal_once()
    return clean


def assert_markers_reported(bench, problems):
    reported = {problem.object for problem in problems if problem.kind == "object-hidden"}
    for key, entries in bench.store.entries.items():
        if key.startswith("manifests/") and any(stored is None for _, stored in entries):
            assert key in reported


def assert_nothing_builds_on_a_loser(bench):
    winners = {sealed.signed.sha256 for sealed in bench.archive().manifests()}
    for key, entries in bench.store.entries.items():
        for _, stored in entries if key.startswith("manifests/") else ():
            try:
                previous = stored and parse_manifest(stored.data).manifest.previous
            except FormatError:
                continue
            assert not previous or previous.sha256 in winners, f"{key} forks the chain"


def assert_one_history_per_origin(bench):
    roots = defaultdict(set)
    for note in bench.kafka.checkpoints:
        checkpoint = parse_checkpoint(parse_note(note.decode()).text)
        roots[checkpoint.log, checkpoint.size].add(checkpoint.root)
    assert [place for place, found in roots.items() if len(found) > 1] == []


def assert_sealed_or_declared(world, number, sealed):
    kafka, records = world.bench.kafka, [record for _, record in sealed]
    for manifest, record in sealed:
        assert (int(manifest.log.topic_id.removeprefix("id")), number, record) in world.appended, "spliced"
    if not world.happened["truncate"]:
        assert len(set(records)) == len(records)
    assert [r for r in kafka.records(number) if r.offset >= kafka.earliest[number] and r not in records] == []
    if world.happened["truncate"]:
        return
    current = [m for m in world.bench.manifests(number) if m.log.topic_id == f"id{kafka.creations}"]
    lost = {offset for m in current if m.offsets.lost for offset in range(m.offsets.start, m.offsets.end)}
    assert [r for r in kafka.records(number) if (r in records) == (r.offset in lost)] == []
