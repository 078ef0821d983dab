"""Removes events' content from the content bucket, and leaves the chain as it is.

`Excising.plan` searches the archive and Kafka, and drafts the receipt. `Excising.apply` then follows the
order that `excising/exciser.py` describes.
"""

import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

import msgspec

from sealtrail.archive.rewriting import RewritableContentStore
from sealtrail.archive.s3 import ContentStore
from sealtrail.base.text import first_few, is_utf8
from sealtrail.base.times import ALL_TIME, Span
from sealtrail.chain.excision import ACTION, MAX_TEXT_CHARS
from sealtrail.chain.manifest import ContentRef
from sealtrail.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    SealtrailError,
    UnavailableError,
)
from sealtrail.excising.by_name import ids_of_records
from sealtrail.excising.exciser import Exciser
from sealtrail.excising.reach import out_of_reach
from sealtrail.excising.receipt import MAX_LISTED
from sealtrail.excising.receipt import Receipt as Receipt
from sealtrail.excising.search import Found, Search
from sealtrail.excising.selectors import Holding, Named, WithPersonalData
from sealtrail.excising.selectors import Selector as Selector
from sealtrail.excising.text import MAX_CHARS as MAX_CHARS
from sealtrail.people.unsealed import refuse_wrong_archive, unsealed_records, wait_until_sealed
from sealtrail.reader import Archive
from sealtrail.sealer.kafka import sealed_topics
from sealtrail.service.archive import open_archive
from sealtrail.service.cache import purge_cache, purge_table
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.excision_acts import ControlActs
from sealtrail.service.hold_register import open_register
from sealtrail.service.holds import attribution, session_as_recorded
from sealtrail.service.officers import require_officer
from sealtrail.settings.sections import required
from sealtrail.settings.topics import Topics

MAX_NAMES = 10_000
_HASH = re.compile("[0-9a-fA-F]{64}")
_UUID = re.compile("[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
WAITING = "Waiting for a sealer to seal the events that are only in Kafka."


class Outcome(msgspec.Struct):
    """If the receipt could not be recorded, show it first and then raise `error`."""

    receipt_id: str | None
    receipt: Receipt
    error: SealtrailError | None = None


def events_named(
    deployment: Deployment,
    ids: Sequence[str] = (),
    sessions: Sequence[str] = (),
    span: Span = ALL_TIME,
    key_files: Collection[Path] = (),
) -> Selector:
    """An id may also be a `record_hash`, which is looked for in `span`."""
    ids, sessions = [name.strip() for name in ids], [name.strip() for name in sessions]
    names = [*ids, *sessions]
    if not 0 < len(names) <= MAX_NAMES or not all(names) or not all(map(is_utf8, names)):
        raise InvalidInputError(f"Give 1 to {MAX_NAMES:,} events or sessions, none of them empty.")
    aliases = {("session", name): session_as_recorded(deployment, name) for name in sessions}
    aliases |= {("event", name): name.lower() for name in ids if _UUID.fullmatch(name)}
    if hashes := [*filter(_HASH.fullmatch, ids)]:
        found = ids_of_records(open_archive(deployment, None, key_files), hashes, span)
        aliases |= {("event", name): event_id for name, event_id in found.items()}
    return Named(ids, sessions, aliases)


def events_holding(text: str) -> Selector:
    return Holding(text)


def old_personal_data(deployment: Deployment, span: Span = ALL_TIME) -> tuple[Selector, Span]:
    """The schedule's selector, and the part of `span` that is old enough."""
    days = required(deployment.settings.archive.personal_data_days, "archive.personal_data_days")
    until = datetime.now(UTC).replace(microsecond=0) - timedelta(days=days)
    return WithPersonalData(), Span(span.since, min(until, span.until or until))


class Excising:
    """Without a selector, it only finishes what earlier runs left unfinished.

    A legal hold on any record refuses the whole, unless `skips_held`. The schedule always skips.
    """

    def __init__(
        self,
        deployment: Deployment,
        actor: Actor,
        selector: Selector | None,
        reason: str,
        span: Span = ALL_TIME,
        key_files: Collection[Path] = (),
        *,
        skips_held: bool = False,
        cache_root: Path | None = None,
    ) -> None:
        self._deployment, self._settings, self._key_files = deployment, deployment.settings, key_files
        self._selector, self._span, self._cache_root = selector, span, cache_root
        self._scheduled = isinstance(selector, WithPersonalData)
        self._skips_held = skips_held or self._scheduled
        for what, text in {"The reason": reason, "The name of who acts": actor.name}.items():
            if selector and selector.is_betrayed_by(text):
                raise InvalidInputError(
                    f"{what} is locked, so it may not hold the text.", fix="Cite a ticket."
                )
        act = attribution(deployment, actor, reason)
        self._actor, self._reason = actor.named(act.by), act.reason[:MAX_TEXT_CHARS]
        self._retain_days = required(self._settings.archive.retain_days, "archive.retain_days")
        self._archive = open_archive(deployment, None, key_files)
        self._acts = ControlActs(deployment, self._actor, self._reason, self._archive)
        self._register = open_register(deployment, self._archive)
        self._found: Found | None = None
        self._searches = 0
        self._holds: set[str] = set()  # those in force when it planned
        self._stores: dict[str | None, RewritableContentStore] = {}

    def plan(self, wait_seconds: float = 0) -> Receipt:
        """Drafts the receipt. It gives a sealer `wait_seconds` to seal the matches that are only in Kafka."""
        self._found = None
        if self._selector:
            require_officer(self._deployment, self._actor, ACTION)
        self._found = self._plan(wait_seconds)
        return self._found.receipt

    def apply(self, *, must_find: bool = False) -> Outcome:
        """It plans again if the holds have changed. With `must_find`, no match at all is an error."""
        found = self._found
        if found is None or self._holds != {hold.id for hold in self._register.active()}:
            found = self._plan(0)
        self._found = None
        receipt, exciser = found.receipt, self._exciser()
        earlier, _ = exciser.unfinished() if receipt.removed.earlier_excisions else ([], [])
        mine = exciser.lock(found, self._actor.name, self._reason, scheduled=self._scheduled)
        receipt.removed.excisions = [file.sha256 for file in mine[:MAX_LISTED]]
        try:
            with self._deployment.progress("Rewriting content") as advance:
                finished, times_ms = exciser.remove([*earlier, *mine], found, self._selector, advance)
            done = [file.sha256 for file in earlier if file in finished]
            receipt.removed.earlier_excisions = done[:MAX_LISTED]
            if earlier or mine or receipt.already_gone:
                receipt.removed.cache_files = purge_cache(self._archive, self._cache_root)
                receipt.removed.table_files = purge_table(self._archive, self._settings.archive)
            if times_ms := [*found.times_ms, *(times_ms if earlier else ())]:
                receipt.out_of_reach = out_of_reach(self._archive, self._settings.kafka, times_ms)
        except UnavailableError as error:
            raise UnavailableError(
                f"{error}\nThe excision is not finished.", fix="Run this command again.", code=error.code
            ) from None
        receipt.conclude(skips_held=self._scheduled)
        if not receipt.removes_anything:
            if must_find and receipt.complete and not (receipt.already_gone or receipt.without_content):
                raise _nothing_found(receipt)
            return Outcome(None, receipt)
        try:
            receipt_id = self._acts.record_exactly("excision_receipt", msgspec.to_builtins(receipt))
            exciser.mark(finished)
        except UnavailableError as error:
            problem = f"{error}\nThe content is removed, but the receipt may not be recorded."
            return Outcome(None, receipt, UnavailableError(problem, fix="Run this command again."))
        return Outcome(receipt_id, receipt)

    def _plan(self, wait_seconds: float) -> Found:
        found = self._search()
        if found.unsealed_to and wait_seconds:
            self._deployment.warn(WAITING)
            wait_until_sealed(self._archive, found.unsealed_to, wait_seconds)
            found = self._search()
        receipt, left = found.receipt, found.receipt.remaining
        if self._selector and not receipt.not_searched and (names := self._selector.not_found()):
            raise _names_not_found(receipt, names)
        if left.held.records and not self._skips_held:
            raise ConflictError(
                f"Records under the legal hold of {', '.join(left.cases)}: {left.held.records:,}. "
                "So nothing was excised.",
                fix="Excise once `sealtrail hold release` has ended it, or choose a range that is not held.",
            )
        earlier, unrecorded = self._exciser().unfinished()
        receipt.removed.earlier_excisions = [file.sha256 for file in earlier[:MAX_LISTED]]
        left.faults += [
            f"what {file.key} names, as no act that counts records it" for file in unrecorded[:MAX_LISTED]
        ]
        receipt.conclude(skips_held=self._scheduled)
        return found

    def _search(self) -> Found:
        """A search can take hours, so it starts again if a hold was placed or released meanwhile."""
        kafka, selector = self._settings.kafka, self._selector
        if selector is None:
            self._holds = {hold.id for hold in self._register.active()}
            return Found(Receipt("unfinished"))
        while True:
            archive, holds = self._fresh_archive(), self._register.active()
            refuse_wrong_archive(archive, kafka)
            search, self._holds = Search(selector, self._span, holds), {hold.id for hold in holds}
            with self._deployment.progress("Searching segments") as advance:
                search.sealed(archive, advance)
            if selector.searches_kafka:
                topics = sealed_topics(kafka).items()
                names = [name for name, kind in topics if kind == "events" or selector.searches_other_topics]
                search.unsealed(
                    unsealed_records(archive, kafka, names), Topics(kafka.topic_prefix).erasable_events
                )
            if self._holds == {hold.id for hold in self._register.active()}:
                return search.found

    def _exciser(self) -> Exciser:
        archive = self._archive

        def open_content(reference: ContentRef | None) -> RewritableContentStore:
            """The bucket that readers take the content from, and so the one that it was found in."""
            settings = self._settings.archive
            if reference:
                settings = cast(ContentStore, archive.content.store_of(reference)).settings
            if settings.content_bucket not in self._stores:
                self._stores[settings.content_bucket] = RewritableContentStore(settings)
            return self._stores[settings.content_bucket]

        return Exciser(archive, open_content, self._acts, self._register, self._retain_days)

    def _fresh_archive(self) -> Archive:
        """An archive ends at the manifests that it first found, so a second search needs a new one."""
        self._searches += 1
        return self._archive if self._searches == 1 else open_archive(self._deployment, None, self._key_files)


def _names_not_found(receipt: Receipt, names: Sequence[str]) -> NotFoundError:
    """A mistyped id among good ones must not end in "Excised", with its content still there."""
    where = " in that range" if receipt.since or receipt.until else ""
    return NotFoundError(
        f"There is no such event or session{where}, so nothing was excised: {first_few(names, 10)}.",
        fix="Give each id whole, as `sealtrail cat` prints it. Alerts and operators' actions cannot be "
        "excised.",
    )


def _nothing_found(receipt: Receipt) -> NotFoundError:
    where = " in that range" if receipt.since or receipt.until else ""
    return NotFoundError(
        f"No record{where} holds this text.",
        fix="It may be excised already, or have been replaced when it was recorded: `sealtrail find secret` "
        "and `find person` show that. The whole file counts as one text, and letter case matters. For "
        "personal data, use `sealtrail erase`.",
    )
