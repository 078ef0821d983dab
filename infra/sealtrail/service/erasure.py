"""Erases one person, by destroying the keys of their identifiers and their values in approval requests.

1. `Erasure.plan` searches the archive, Kafka and the approvals database, and drafts the receipt.
2. It reads the legal holds only after that, as the search can take hours.
3. `Erasure.apply` records the act, destroys, and records the receipt.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from sealtrail.approvals.location import database_exists, database_location
from sealtrail.approvals.store import ApprovalStore
from sealtrail.database.database import how_to_clear
from sealtrail.errors import ConfigError, NotFoundError, SealtrailError, UnavailableError
from sealtrail.holds import Hold, HoldRegister
from sealtrail.holds.events import RecordFacts, facts_of, refuse_if_damaged, refuse_if_held
from sealtrail.people import Person, Search
from sealtrail.people.receipt import MAX_LISTED, MAX_LISTED_ID_CHARS, MAX_LISTED_KINDS, Removed
from sealtrail.people.receipt import Receipt as Receipt
from sealtrail.people.search import Match
from sealtrail.people.unsealed import refuse_wrong_archive
from sealtrail.privacy.keyring import open_keys, open_subject_keys
from sealtrail.privacy.normal_forms import could_be_name
from sealtrail.privacy.spellings import ANY_MARK
from sealtrail.reader import Archive
from sealtrail.service.archive import open_archive
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.people import person_of, refuse_naming


class Outcome(msgspec.Struct):
    """If something failed after the keys were destroyed, show the receipt first and then raise `error`."""

    receipt_id: str | None  # None if Kafka did not take the receipt
    receipt: Receipt
    error: SealtrailError | None = None


class Erasure:
    """With `require_approvals`, a missing approvals database is an error and not just one place less."""

    def __init__(
        self,
        deployment: Deployment,
        actor: Actor,
        identifiers: Sequence[str],
        reason: str,
        key_files: Collection[Path] = (),
        *,
        require_approvals: bool = False,
    ) -> None:
        self._deployment, self._settings = deployment, deployment.settings
        self._actor, self._reason, self._key_files = actor, reason, key_files
        if require_approvals and not database_exists(self._settings):
            raise ConfigError(
                f"There is no approvals database at {database_location(self._settings)}, so nothing was "
                "erased.",
                fix="Check the policy file's path and approvals.database.",
            )
        self._person = person_of(deployment, identifiers)
        refuse_naming(self._person, {"The reason": reason, "The name of who acts": actor.name})
        self._receipt: Receipt | None = None

    def plan(self) -> Receipt:
        """Drafts the receipt. Raises if a hold forbids the erasure, or if nothing names the person."""
        self._receipt = None
        person, requests = self._person, self._approval_requests()
        survey = _Survey(person, Receipt(removed=Removed(len(person.marks.codes), len(requests))))
        receipt = survey.receipt
        with closing(Search(person)) as search:
            try:
                survey.search(search, self._open_archive(), self._deployment)
            except ConfigError:
                if person.identifiers or not receipt.removes_anything:
                    raise
                receipt.not_searched.append(
                    "the archive and Kafka, as the [archive] settings do not open an archive"
                )
            receipt.not_searched += search.not_searched
            if self._settings.privacy.key_file or search.saw_a_pseudonym:
                receipt.not_searched += person.not_searched
        receipt.conclude()
        self._refuse_if_held(survey)
        if receipt.complete and not receipt.removes_anything:
            raise NotFoundError(
                "No key, record or approval request names this person.",
                fix="Unless they are erased already, check the spelling and the [privacy] and [approvals] "
                "settings.",
            )
        self._receipt = receipt
        return receipt

    def cautions(self) -> Iterator[str]:
        """What to know about each identifier before confirming."""
        for number, value in enumerate(self._person.given, 1):
            if not self._person.has_key(value):
                yield (
                    f"Identifier {number} has no key: it never got a pseudonym of its own, or is erased "
                    "already."
                )
            elif could_be_name(value):
                yield (
                    f"Identifier {number} may be a name. All who have that name share its key, and lose it "
                    "too."
                )

    def apply(self, *, waited: bool = True) -> Outcome:
        """`waited` says that time has passed since `plan`. If any hold is in force, it then plans again."""
        receipt = self._receipt
        if receipt is None or (waited and self._holds()):
            receipt = self.plan()
        if receipt.removes_anything:
            counts = {"keys": receipt.removed.keys, "sealed_events": receipt.unlinked.sealed_events}
            if receipt.removed.approval_requests:
                counts["approval_requests"] = receipt.removed.approval_requests
            record_act(self._deployment, self._actor, "erased", self._reason, counts)
            self._destroy(receipt)
        details = msgspec.to_builtins(receipt)
        try:
            receipt_id = record_act(
                self._deployment, self._actor, "erasure_receipt", self._reason, details, exact_details=True
            )
        except SealtrailError as error:
            problem = f"{error}\nThe receipt is not recorded, so keep this output."
            return Outcome(None, receipt, UnavailableError(problem))
        tables = receipt.remaining.uncleared_tables
        return Outcome(receipt_id, receipt, SealtrailError(how_to_clear(tables)) if tables else None)

    def _refuse_if_held(self, survey: "_Survey") -> None:
        """It also refuses where it cannot tell whether a hold covers the person."""
        holds = self._holds()
        refuse_if_held(holds, self._person.marks.codes, survey.records)
        if holds and self._person.not_searched:
            raise ConfigError(
                "An old privacy key is missing, so it is not known whether a hold covers this person, and "
                "nothing was erased.",
                fix="`sealtrail doctor` names the file.",
            )
        on_events = [hold for hold in holds if not hold.scope.pseudonyms]
        if on_events and survey.is_damaged:
            refuse_if_damaged(on_events, self._open_archive())
        if on_events and (error := survey.kafka_error):
            raise UnavailableError(
                f"A hold may cover events that are not sealed yet, so nothing was erased. {error.problem}",
                fix=error.fix,
            )

    def _destroy(self, receipt: Receipt) -> None:
        # The approval requests go first: if that fails, the keys are still there to find them again.
        uncleared, requests = receipt.remaining.uncleared_tables, self._approval_requests()
        receipt.removed.approval_requests = len(requests)
        if requests:
            with closing(ApprovalStore(self._settings)) as approvals:
                if not approvals.erase(requests):
                    uncleared.append("sealtrail_approvals")
        if self._person.identifiers:
            keys = open_keys(self._settings.privacy)
            with closing(open_subject_keys(self._settings.privacy, keys.current, keys.old)) as store:
                if not store.destroy(self._person.identifiers):
                    uncleared.append("sealtrail_subject_keys")
        receipt.conclude()

    def _holds(self) -> list[Hold]:
        """Holds protect only keys, so they are not read for a person who has none."""
        return HoldRegister(self._open_archive().store).active() if self._person.identifiers else []

    def _approval_requests(self) -> list[str]:
        if not database_exists(self._settings):
            return []
        with closing(ApprovalStore(self._settings)) as approvals:
            return requests_about(approvals, self._person)

    def _open_archive(self) -> Archive:
        return open_archive(self._deployment, None, self._key_files)


def requests_about(approvals: ApprovalStore, person: Person) -> list[str]:
    """It searches the frozen values too, since a call made while the key store was down has no pseudonyms."""
    return [
        request.approval_id
        for request in approvals.each()
        if request.frozen is not None
        and person.matches({"call": json.loads(request.frozen), "marks": request.marks})
    ]


class _Survey:
    """Counts the person's records into the receipt, and keeps what the check of the holds needs."""

    def __init__(self, person: Person, receipt: Receipt) -> None:
        self._person, self.receipt = person, receipt
        self.records: set[RecordFacts] = set()  # of the events with a pseudonym that would lose its key
        self.is_damaged = False
        self.kafka_error: SealtrailError | None = None
        self._other_kinds: dict[str, str] = {}  # by pseudonym

    def search(self, search: Search, archive: Archive, deployment: Deployment) -> None:
        gaps, kafka = self.receipt.not_searched, deployment.settings.kafka
        refuse_wrong_archive(archive, kafka)
        with deployment.progress("Searching segments") as advance:
            self._count(search.sealed(archive, advance=advance), sealed=True)
        self.is_damaged = archive.report.verdict == "tampered"
        if archive.report.verdict != "intact":
            gaps.append("the part of the archive that does not verify, which `sealtrail verify` names")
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
                    self._other_kinds[code] = kind

    def _id_of(self, match: Match) -> str:
        """Agents choose their events' ids, so an id can itself name the person."""
        id: str = match.event["event_id"] if match.event else ""
        is_plain = 0 < len(id) <= MAX_LISTED_ID_CHARS and id.isascii() and id.isprintable()
        return id if is_plain and not self._person.matches({"id": id}) else match.place
