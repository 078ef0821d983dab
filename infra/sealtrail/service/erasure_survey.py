"""The search with which an erasure starts."""

from collections import Counter
from collections.abc import Iterable

from sealtrail.base.partition import Partition
from sealtrail.errors import SealtrailError
from sealtrail.holds.events import RecordFacts, facts_of
from sealtrail.people import Person, Search
from sealtrail.people.receipt import MAX_LISTED, MAX_LISTED_ID_CHARS, MAX_LISTED_KINDS, Receipt
from sealtrail.people.search import Match
from sealtrail.people.unsealed import refuse_wrong_archive
from sealtrail.privacy.spellings import ANY_MARK
from sealtrail.reader import Archive
from sealtrail.reader.findings import UNVERIFIED_PART
from sealtrail.service.deployment import Deployment
from sealtrail.settings.topics import Topics


class Survey:
    """Counts the person's records into the receipt, and keeps what the holds and the excision need."""

    def __init__(self, person: Person, receipt: Receipt, topics: Topics) -> None:
        self._person, self.receipt, self._erasable_topic = person, receipt, topics.erasable_events
        self.records: set[RecordFacts] = set()  # of the events with a pseudonym that would lose its key
        self.is_damaged = self.has_erasable_topic = False
        self.ids: set[str] = set()  # of the person's events on the erasable topic, and of their intents
        self.sessions: set[str] = set()
        self.unsealed_to: dict[Partition, int] = {}  # the last offset at which content waits to be sealed
        self.kafka_error: SealtrailError | None = None
        self._other_kinds: dict[str, str] = {}  # by pseudonym

    def search(self, search: Search, archive: Archive, deployment: Deployment) -> None:
        gaps, kafka = self.receipt.not_searched, deployment.settings.kafka
        refuse_wrong_archive(archive, kafka)
        with deployment.progress("Searching segments") as advance:
            self._count(search.sealed(archive, advance=advance), sealed=True)
        self.has_erasable_topic = any(manifest.erasable for manifest in archive.last_manifests.values())
        self.is_damaged = archive.report.verdict == "tampered" or bool(archive.report.cold)
        if archive.report.verdict != "intact":
            gaps.append(UNVERIFIED_PART)
        try:
            self._count(search.unsealed(archive, kafka), sealed=False)
        except SealtrailError as error:
            self.kafka_error = error
            gaps.append("what is not sealed yet, as Kafka did not deliver it")
        kinds = Counter(self._other_kinds.values())
        self.receipt.remaining.other_pseudonyms = dict(kinds.most_common(MAX_LISTED_KINDS))

    def _count(self, matches: Iterable[Match], *, sealed: bool) -> None:
        unlinked, left = self.receipt.unlinked, self.receipt.remaining
        own = {*self._person.marks.codes, *self._person.name_parts.codes}
        for match in matches:
            if "pseudonym" in match.forms and match.content == "events":
                self.records.add(facts_of(match.record.time_ms, match.event))
            if match.event and match.partition.topic == self._erasable_topic:
                self.ids.update(filter(None, [match.event["event_id"], match.event.get("intent_id")]))
                self.sessions.update(filter(None, [match.event["session_id"]]))
            if match.is_erasable and not sealed:
                self.unsealed_to[match.partition] = match.record.offset
            if match.resent:
                continue
            if "pseudonym" in match.forms:
                unlinked.alerts += match.content == "alerts"
                unlinked.control_events += match.content == "control"
                unlinked.sealed_events += match.content == "events" and sealed
                unlinked.unsealed_events += match.content == "events" and not sealed
            left.with_name_parts += "name_parts" in match.locked_forms
            if "clear" in match.locked_forms:
                left.in_clear += 1
                if len(left.in_clear_ids) < MAX_LISTED:
                    left.in_clear_ids.append(self._id_of(match))
            for kind, code in ANY_MARK.findall(match.text):
                if kind != "secret" and code not in own:
                    self._other_kinds[code] = kind

    def _id_of(self, match: Match) -> str:
        """Agents choose their events' ids, so an id can itself name the person."""
        id: str = match.event["event_id"] if match.event else ""
        is_plain = 0 < len(id) <= MAX_LISTED_ID_CHARS and id.isascii() and id.isprintable()
        return id if is_plain and not self._person.matches({"id": id}) else match.place
