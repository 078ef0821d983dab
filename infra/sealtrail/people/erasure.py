"""Erases one person.

1. `survey` searches the archive, Kafka and the approvals, and drafts the receipt.
2. `refuse_if_held` reads the holds after that, as the search can take hours.
3. The caller records the act, `carry_out` destroys, and the caller records the receipt.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing

from sealtrail.approvals.erasure import requests_about
from sealtrail.approvals.store import ApprovalStore
from sealtrail.errors import ConfigError, SealtrailError, UnavailableError
from sealtrail.holds.contents import Traits, traits_of
from sealtrail.holds.erasure import refuse_if_damaged, refuse_if_held
from sealtrail.holds.register import Hold, active_holds
from sealtrail.people.person import Person
from sealtrail.people.receipt import MAX_LISTED, MAX_LISTED_ID_CHARS, Receipt, Removed
from sealtrail.people.search import Match, Search
from sealtrail.people.unsealed import refuse_wrong_archive
from sealtrail.privacy.keyring import open_keys, open_subject_keys
from sealtrail.privacy.spellings import ANY_MARK
from sealtrail.reader.archive import Archive
from sealtrail.settings.sections import Settings


class Erasure:
    def __init__(
        self,
        person: Person,
        settings: Settings,
        open_archive: Callable[[], Archive],
        requests: ApprovalStore | None,
    ) -> None:
        self._person, self._settings = person, settings
        self._open_archive, self._requests = open_archive, requests
        self.receipt = Receipt()
        self._records: set[Traits] = set()  # those that lose a link
        self._others: dict[str, str] = {}  # the kind of each other pseudonym
        self._is_damaged = False
        self._kafka_error: SealtrailError | None = None

    def survey(self, advance: Callable[[int], None]) -> None:
        self.receipt = Receipt(removed=Removed(len(self._person.marks.codes), len(self._frozen())))
        self._kafka_error = None
        gaps = self.receipt.not_searched
        with closing(Search(self._person)) as search:
            try:
                self._search(search, advance)
            except ConfigError:
                if self._person.identifiers or not self.receipt.removes_anything:
                    raise
                gaps.append("the archive and Kafka, as the [archive] settings do not open an archive")
            gaps += search.not_searched
            if self._settings.privacy.key_file or search.saw_a_pseudonym:
                gaps += self._person.not_searched
        self.receipt.remaining.other_pseudonyms = dict(Counter(self._others.values()).most_common(50))
        self.receipt.conclude()

    def holds(self) -> list[Hold]:
        """Those in force, unless there is no key to destroy."""
        return active_holds(self._open_archive().store) if self._person.identifiers else []

    def refuse_if_held(self) -> None:
        holds = self.holds()
        refuse_if_held(holds, self._person.marks.codes, self._records)
        if holds and self._person.not_searched:
            raise ConfigError(
                "An old privacy key is missing, so it is not known whether a hold covers this person, and "
                "nothing was erased. `sealtrail doctor` names the file."
            )
        by_events = [hold for hold in holds if not hold.scope.pseudonyms]
        if self._is_damaged:
            refuse_if_damaged(by_events, self._open_archive)
        if by_events and self._kafka_error:
            raise UnavailableError(
                f"A hold may cover events that are not sealed yet, so nothing was erased. {self._kafka_error}"
            )

    def carry_out(self) -> None:
        uncleared, frozen = self.receipt.remaining.uncleared_tables, self._frozen()
        self.receipt.removed.approval_requests = len(frozen)
        if (
            self._requests and frozen and not self._requests.erase(frozen)
        ):  # first: the keys help to find them
            uncleared.append("sealtrail_approvals")
        if self._person.identifiers:
            keys = open_keys(self._settings.privacy)
            with closing(open_subject_keys(self._settings.privacy, keys.current, keys.old)) as store:
                if not store.destroy(self._person.identifiers):
                    uncleared.append("sealtrail_subject_keys")
        self.receipt.conclude()

    def _frozen(self) -> list[str]:
        return requests_about(self._requests, self._person.matches) if self._requests else []

    def _search(self, search: Search, advance: Callable[[int], None]) -> None:
        archive, gaps = self._open_archive(), self.receipt.not_searched
        refuse_wrong_archive(archive, self._settings.kafka)
        self._note(search.sealed(archive, advance=advance), sealed=True)
        self._is_damaged = archive.report.verdict == "tampered"
        if archive.report.verdict != "intact":
            gaps.append("the part of the archive that does not verify, which `sealtrail verify` names")
        try:
            self._note(search.unsealed(archive, self._settings.kafka), sealed=False)
        except SealtrailError as error:
            self._kafka_error = error
            gaps.append("what is not sealed yet, as Kafka did not deliver it")

    def _note(self, matches: Iterable[Match], *, sealed: bool) -> None:
        unlinked, left = self.receipt.unlinked, self.receipt.remaining
        own = {*self._person.marks.codes, *self._person.name_parts.codes}
        for match in matches:
            if "pseudonym" in match.forms and match.content == "events":
                self._records.add(traits_of(match.record.time_ms, match.event))
            if match.resent:
                continue
            if "pseudonym" in match.forms:
                unlinked.alerts += match.content == "alerts"
                unlinked.control_events += match.content == "control"
                unlinked.sealed_events += match.content == "events" and sealed
                unlinked.unsealed_events += match.content == "events" and not sealed
            left.with_name_parts += "name_parts" in match.forms
            if "clear" in match.forms:
                left.in_clear += 1
                if len(left.in_clear_ids) < MAX_LISTED:
                    left.in_clear_ids.append(self._id_of(match))
            for kind, code in ANY_MARK.findall(match.text):
                if kind != "secret" and code not in own:
                    self._others[code] = kind

    def _id_of(self, match: Match) -> str:
        """Agents choose their events' ids, so an id can itself name the person."""
        id: str = match.event["event_id"] if match.event else ""
        is_plain = 0 < len(id) <= MAX_LISTED_ID_CHARS and id.isascii() and id.isprintable()
        return id if is_plain and not self._person.matches({"id": id}) else match.place
