"""An archive in memory that is sealed and anchored hour by hour, on a clock that the test sets."""

from datetime import timedelta

import msgspec

from sealtrail.archive.anchors import AnchorLog
from sealtrail.base.times import Span
from sealtrail.chain.anchor import TreeState, origin_of, sign_anchor
from sealtrail.chain.manifest import Previous
from sealtrail.chain.witness import parse_witness_policy
from sealtrail.events.codec import encode
from sealtrail.notaries.attesting import AuthorityClient, WitnessClient, attest
from sealtrail.notaries.time_stamps import parse_roots
from sealtrail.notaries.trust import AnchorTrust
from sealtrail.reader import Archive
from sealtrail.sealer.anchorer import Anchorer
from sealtrail.sealer.commit import Trust
from sealtrail.verify import verify
from tests.evidence.archives import call
from tests.simulation.memory_store import MemoryStore
from tests.support.notaries import StandInWitness, policy_text
from tests.verify.builder import KEY, RETAIN_DAYS, START, Chain

ORIGIN = origin_of(KEY.public)


class Site:
    """Only the stand-in witness follows its clock. For other notaries, give a `start` near the real time."""

    def __init__(self, *witnesses, authority=None, partitions=2, start=START, word="hello", threshold="all"):
        self.store, self.now, self.word = MemoryStore(), start, word
        self.key, self.keyring = KEY, [KEY.public]
        self.witnesses, self.authority = witnesses, authority
        self.policy = (
            parse_witness_policy(policy_text(*witnesses, threshold=threshold)) if witnesses else None
        )
        self.chains = [Chain(number, start=start, partition_count=partitions) for number in range(partitions)]
        for witness in witnesses:
            witness.register(ORIGIN, KEY.public.format())

    def wait(self, **length):
        self.now += timedelta(**length)
        return self

    def seal(self, chains=None):
        for chain in chains or self.chains:
            chain.key = self.key
            chain.seal(
                encode(call(event_id=f"e-{chain.log.partition}-{len(chain.signed)}", tool_name=self.word))
            )
            self.now = max(self.now, chain[-1].sealed_at + timedelta(minutes=1))
            self.upload(chain)
        return self

    def upload(self, chain):
        for key, (data, until) in chain.objects.items():
            self.store.put(key, data, retain_until=until, over=None)
        chain.objects.clear()

    def anchorer(self, **options):
        defaults = {"store": self.store, "key": self.key, "trust": Trust(self.keyring)}
        return Anchorer(**{**defaults, **options}, retain_days=RETAIN_DAYS, now=lambda: self.now)

    @property
    def log(self):
        return AnchorLog(self.store, self.keyring)

    def attest(self, head):
        """Returns each notary's error as text, or None."""
        self._set_clocks()
        clients = [WitnessClient(one, 10) for one in self.policy.witnesses.values()] if self.policy else []
        clients += [AuthorityClient(self.authority.url, 10)] if self.authority else []
        outcomes = attest(self.log, head, clients, head.retain_until)
        return [outcome.error and str(outcome.error) for outcome in outcomes]

    def anchor(self, **options):
        return self.attest(self.anchorer(**options).extend().head)

    def run(self, hours):
        for _ in range(hours):
            self.seal().anchor()
        return self

    def trust(self, **changes):
        roots = parse_roots(self.authority.root_file.read_text()) if self.authority else []
        return AnchorTrust(**{"roots": roots, "policy": self.policy, **changes})

    def open(self, accepted=(), store=None):
        self._set_clocks()
        return Archive(
            store or self.store, self.keyring, retain_days=RETAIN_DAYS, now=self.now, accepted_ids=accepted
        )

    def verify(self, *, since=None, until=None, accepted=(), store=None, **trust):
        return verify(self.open(accepted, store), Span(since, until), trust=self.trust(**trust))

    def keys(self, *parts):
        return [key for key in self.store.keys if all(part in key for part in parts)]

    def remove(self, *parts):
        keys = self.keys(*parts)
        assert keys
        for key in keys:
            self.store.expire(key)

    def copy_from(self, other, *parts):
        for key in other.keys(*parts):
            stored = other.store.entries[key][0][1]
            self.store.overwrite(key, stored.data, stored.locked_until)

    def download(self, folder):
        for key, versions in self.store.entries.items():
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(versions[-1][1].data)
        return folder

    def _set_clocks(self):
        for witness in self.witnesses:
            if isinstance(witness, StandInWitness):
                witness.now = self.now


def following(head, *leaves, key=KEY, **changes):
    """An anchor after `head`, with whatever leaves the key's holder likes."""
    anchor = head.anchor
    fields = {
        "sequence": head.sequence + 1,
        "previous": Previous(head.sha256, anchor.sealed_at, anchor.retain_until),
        "start": TreeState.of(head.end),
        "leaves": tuple(leaf.format() for leaf in leaves),
    }
    return sign_anchor(msgspec.structs.replace(anchor, **fields | changes), key)


def store_anchor(site, signed):
    site.store.overwrite(site.log.key(signed.sequence), signed.data, signed.retain_until)
    return signed


def notes(report):
    return sorted({note.kind for note in report.notes})


def ids(report):
    return {problem.id for problem in report.problems}
