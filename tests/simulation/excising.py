"""The real sealer and exciser on a bench, with stores that hand over control at every call."""

from datetime import timedelta
from itertools import count

from sealtrail.archive import history_of
from sealtrail.base.times import ALL_TIME, to_ns
from sealtrail.chain.content import parse_content_object
from sealtrail.events.content import parse_header
from sealtrail.excising.exciser import Exciser
from sealtrail.excising.search import Search
from sealtrail.excising.selectors import Selector
from sealtrail.holds.register import Attribution, HoldRegister, Scope
from sealtrail.reader import Archive
from sealtrail.reader.content_terms import ContentOptions
from tests.simulation.bench import Bench
from tests.support.content import split_record

WRITES = {"put", "delete", "hold", "lift", "extend", "record"}
READS = {"histories", "get", "is_held", "locked_until"}


class Stepped:
    """Calls `step` with a call's name before it is made, and also after a write."""

    def __init__(self, target, step):
        self._target, self._step = target, step

    def __getattr__(self, name):
        attribute = getattr(self._target, name)
        if name == "locks":
            return Stepped(attribute, self._step)
        if name not in WRITES | READS:
            return attribute

        def call(*arguments, **options):
            self._step(name)
            result = attribute(*arguments, **options)
            if name in WRITES:
                self._step(f"after {name}")
            return result

        return call


class MemoryActs(set):
    def record(self, file):
        self.add(file.sha256)

    def recorded(self, files):
        return [file for file in files if file.sha256 in self]


class ExcisingBench(Bench):
    """Event `e7` is alone in session `s7`, and its content is `text-0007`. It can use real buckets."""

    def __init__(self, partitions=1, *, stores=None, **settings):
        super().__init__(partitions, erasable=True, **settings)
        if stores:
            self.store, self.content = stores
        self.acts, self._numbers = MemoryActs(), count()

    def send(self, how_many, partition=0):
        numbers = [next(self._numbers) for _ in range(how_many)]
        for number in numbers:
            ids = {"event_id": f"e{number}", "agent_id": "a", "session_id": f"s{number}"}
            record = split_record(
                {"kind": "log", **ids, "timestamp": to_ns(self.now), "message": text(number)}
            )
            self.produce(record["value"], partition=partition, headers=record["headers"])
        return numbers

    def excise(self, selector=None, step=lambda _: None):
        """Takes the service's steps, and returns the receipt."""
        store, content = Stepped(self.store, step), Stepped(self.content, step)

        def archive():
            options = ContentOptions(open_bucket=lambda _: content)
            return Archive(store, self.trust.keyring, retain_days=30, now=self.now, content=options)

        search = Search(selector or Selector(), ALL_TIME, HoldRegister(store).active())
        if selector:
            search.sealed(archive())
        exciser = Exciser(
            archive(), lambda _: content, Stepped(self.acts, step), HoldRegister(store), 30, lambda: self.now
        )
        earlier, _ = exciser.unfinished()
        mine = exciser.lock(search.found, "dana", "ticket 7", scheduled=False)
        finished, _ = exciser.remove([*earlier, *mine], search.found, selector)
        exciser.mark(finished)
        search.found.receipt.conclude(skips_held=False)
        return search.found.receipt

    def place_hold(self, number, step=lambda _: None):
        """Holds one session, and flags every content object as `hold place` does."""
        act = Attribution("officer", "a claim", self.now)
        hold = HoldRegister(self.store).place("C", ALL_TIME, act, 30, Scope(session=f"s{number}"))
        content = Stepped(self.content, step)
        for key in self.winners():
            for version in reversed(history_of(content, key).versions):
                content.locks.hold(key, version)
        return hold

    def release_holds(self):
        register, act = HoldRegister(self.store), Attribution("officer", "settled", self.now + timedelta(1))
        register.release(register.active(), "C", act, 30)
        for history in self.content.histories(""):
            for version in history.versions:
                self.content.locks.lift(history.key, version)

    def faults_in(self, report):
        """The bench has no control topic, so its releases have no acts."""
        problems = [problem for problem in report.problems if not problem.kind.startswith("release-")]
        return problems + [note for note in report.notes if "unfinished" in note.kind]

    def winners(self):
        references = (entry.manifest.content_object for entry in self.archive().manifests())
        return [reference.key for reference in references if reference]

    def stored(self, keys=None):
        """The numbers of the events whose content is in any version of these objects, or of any."""
        histories = [each for each in self.content.histories("") if keys is None or each.key in keys]
        objects = [self.content.get(each.key, one).data for each in histories for one in each.versions]
        contents = (each for data in filter(None, objects) for each in parse_content_object(data, 1 << 30))
        return {number_in(content.headers) for content in contents}

    def shown(self):
        """The numbers of the events whose content a reader gets."""
        archive = self.archive()
        records = (sealed for entry in archive.manifests() for sealed in archive.records(entry))
        return {number_in(sealed.content) for sealed in records if sealed.content}


def text(number):
    return f"text-{number:04d}"


def number_in(content):
    return int(parse_header(content[0])["message"].removeprefix("text-"))
