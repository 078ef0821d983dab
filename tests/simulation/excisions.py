"""Excisions in a simulated run. They race each other and the sealers, and are killed and run again."""

from contextlib import suppress
from datetime import timedelta
from hashlib import sha256

from greenlet import getcurrent, greenlet

from sealtrail.chain.content import CONTENT_HEADER
from sealtrail.chain.excision import FORMAT, Excision, Offsets, Target, format_excision
from sealtrail.errors import UnavailableError
from sealtrail.excising.receipt import Receipt
from sealtrail.excising.removal import Removal
from sealtrail.holds import HoldRegister


class Excisions:
    def __init__(self, world, interrupted):
        """`interrupted` is the content bucket, with a pause and perhaps a failure at each call."""
        self._world, self._bench, self._interrupted = world, world.bench, interrupted
        self._by_hash = {}  # every content header that was sent
        self._running = {}  # by what they remove
        self.named = set()  # the headers that an excision names

    def new_headers(self):
        headers = [self._world.dice.randbytes(40) for _ in range(self._world.dice.choice([0, 1, 1, 1, 2]))]
        self._by_hash |= {sha256(header).digest(): header for header in headers}
        return tuple((CONTENT_HEADER, header) for header in headers)

    def as_sent(self, record):
        """A record as it was read from the archive, with the content put back that an excision names."""
        headers = ((name, value, self._by_hash.get(value)) for name, value in record.headers)
        return record._replace(
            headers=tuple((n, sent if sent in self.named else v) for n, v, sent in headers)
        )

    def begin(self):
        """Lock an excision of some of the newest records, which stalled sealers may still hold."""
        bench, dice = self._bench, self._world.dice
        archive, partition = bench.archive(), dice.choice(bench.partitions)
        entries = archive.manifests_of(partition) if partition in archive.heads else ()
        having = [entry for entry in entries if entry.manifest.content_object]
        if not having:
            return
        entry = dice.choice(having[-2:])
        share = dice.choice([0.3, 1])
        records = [one.record for one in archive.records(entry) if dice.random() < share]
        if not records:
            return
        sequence, offsets = entry.manifest.sequence, Offsets.of(record.offset for record in records)
        target = Target(partition.topic, partition.number, sequence, str(offsets))
        file = format_excision(
            Excision(FORMAT, dice.randbytes(8).hex(), "dana", "leak", bench.now, False, (target,))
        )
        bench.store.overwrite(file.key, file.data, bench.now + timedelta(days=99))
        hashes = [value for record in records for name, value in record.headers if name == CONTENT_HEADER]
        self.named.update(map(self._by_hash.get, hashes))
        self._world.happened["excision"] += 1
        self._start((partition, sequence, offsets))

    def work(self):
        dice = self._world.dice
        if self._running:
            job = dice.choice(list(self._running))
            if dice.random() < 0.1:
                self._world.happened["killed excision"] += 1
                self._running[job].throw()
                self._start(job)
            for _ in range(dice.choice([1, 3, 30])):
                self._running[job].switch()
                if self._running[job].dead:
                    del self._running[job]
                    return

    def finish(self):
        """Only those that had not ended run again, so a copy that was written after an end is not mended."""
        for job, task in self._running.items():
            task.throw()
            assert self._remove(job, self._bench.content)

    def _start(self, job):
        def until_done():
            while True:
                with suppress(UnavailableError):
                    assert self._remove(job, self._interrupted)
                    return
                getcurrent().parent.switch()

        self._running[job] = greenlet(until_done)

    def _remove(self, job, store):
        bench = self._bench
        return Removal(
            bench.archive(),
            lambda _: store,
            HoldRegister(bench.archive().store),
            Receipt("event"),
            lambda: bench.now,
        ).remove(*job)
