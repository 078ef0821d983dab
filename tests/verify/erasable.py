"""An archive with erasable content and a control topic, in two buckets in memory or in one folder."""

import json
from datetime import timedelta

from click.testing import CliRunner

from sealtrail.archive import Stored
from sealtrail.archive.folder import FolderStore
from sealtrail.base.times import to_ns
from sealtrail.chain.excision import ACTION, FORMAT, Excision, Offsets, Target, format_excision
from sealtrail.cli.main import main
from sealtrail.events.codec import encode
from sealtrail.reader import Archive, read_events
from sealtrail.reader.content_terms import ContentOptions
from tests.investigating import archives
from tests.simulation.memory_store import MemoryStore
from tests.support.content import CONTENT_DAYS, ERASABLE, ErasableChain
from tests.verify.builder import KEY, RETAIN_DAYS, START, Chain, hour, write

CONTROL = "sealtrail.control"
LONG_AFTER = START + timedelta(days=CONTENT_DAYS + 2)  # content has expired, and the chain has not


def call(text, **fields):
    return archives.call(**{"arguments": {"text": text}, "timestamp": to_ns(START), **fields})


class Erasable:
    """`events` has offsets 0 to 2 in its first hour and 3 to 5 in its second, unless hours are given."""

    def __init__(self, *hours, days=CONTENT_DAYS):
        self.events = ErasableChain(content_days=days)
        self.control = Chain(topic=CONTROL, content="control")
        self.others = []
        self.excisions = {}
        hours = hours or [[call(f"text-{n}", event_id=f"e{n}") for n in range(m, m + 3)] for m in (0, 3)]
        for events in hours:
            self.events.seal(*events)
            self.control.seal()

    def with_locked(self, *values):
        """Adds the first events topic, with these records in its first hour."""
        chain = Chain().seal(*values)
        while len(chain.signed) < len(self.events.signed):
            chain.seal()
        self.others.append(chain)
        return self

    def content_key(self, sequence=0):
        return self.events[sequence].content_object.key

    def excise(self, sequence, offsets, *, remove=True, act=True, **fields):
        """At the start of the open hour. Its act is sealed, unless `act` is false."""
        number = len(self.excisions)
        stated = {
            "by": "dana",
            "reason": "ticket 7",
            "at": hour(len(self.control.signed)),
            "scheduled": False,
        }
        targets = (Target(ERASABLE, 0, sequence, str(Offsets.of(offsets))),)
        file = format_excision(Excision(FORMAT, f"act-{number}", targets=targets, **stated | fields))
        self.excisions[file.key] = file.data, hour(24 * (RETAIN_DAYS + 1))
        if act:
            details = {"event_id": f"act-{number}", "action": ACTION, "details": file.act_details}
            self.seal(encode(archives.event("operator_action", **details)))
        if remove:
            self.events.remove(sequence, *offsets)
        return file

    def seal(self, *acts, hours=1):
        for _ in range(hours):
            self.control.seal(*acts)
            for chain in (self.events, *self.others):
                chain.seal()
        return self

    @property
    def objects(self):
        chains = (self.events, self.control, *self.others)
        return {key: stored for chain in chains for key, stored in chain.objects.items()} | self.excisions

    def write(self, folder):
        """Writes only what has changed, as syncing does."""
        changed = Chain()
        changed.objects = {
            key: stored
            for key, stored in self.objects.items()
            if not (folder / key).exists() or (folder / key).read_bytes() != stored[0]
        }
        return write(folder, changed)

    def buckets(self):
        return Buckets(self.objects)


class Buckets:
    def __init__(self, objects):
        self.archive, self.content = MemoryStore(), MemoryStore()
        for key, (data, until) in objects.items():
            if key.startswith("content/"):
                self.put_content(key, b"", until)  # the sealer's claim
                self.put_content(key, data, until)
            else:
                self.archive.overwrite(key, data, until)

    def put_content(self, key, data, until):
        self.content._append(key, Stored(data, governed_until=until))

    def open(self, now=None, days=CONTENT_DAYS, holds=(), personal_data_days=None, **options):
        content = ContentOptions(days, personal_data_days, lambda _: self.content, lambda: holds)
        options = {"retain_days": RETAIN_DAYS, "now": now or hour(24), **options}
        return Archive(self.archive, [KEY.public], content=content, **options)


class Copied:
    """A downloaded copy, which is synced before each command."""

    def __init__(self, made, folder):
        self.made, self.root, self.cache = made, folder / "copy", folder / "cache"
        self.key_file = folder / "sealer.pub"
        self.key_file.write_text(KEY.public.format())

    def open(self):
        return Archive(FolderStore(self.made.write(self.root)), [KEY.public], now=hour(24))

    def run(self, command, *arguments):
        cache = ["--cache", self.cache] * (command in ("query", "timeline", "report"))
        words = [command, *arguments, self.made.write(self.root), "--key", self.key_file, *cache]
        return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)

    def rows(self, *arguments, parse=True):
        result = self.run(*arguments)
        assert result.exit_code == 0, result.output
        return list(map(json.loads, result.stdout.splitlines())) if parse else result.stdout


def shown(archive):
    """For each event, its text or what became of it."""
    rows = (found.row() for found in read_events(archive, on_undecodable=print))
    return [row["arguments"]["text"] if row["arguments"] else row["content"] for row in rows]
