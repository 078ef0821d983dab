"""What an erasure removed and what remains. It is sealed, so it holds nothing that names the person.

It lists no event that was unlinked: beside a ticket's number, such a list would link them again.
"""

from collections.abc import Iterator

from msgspec import UNSET, Struct, UnsetType, field

MAX_LISTED = 1000
MAX_LISTED_ID_CHARS = 128
MAX_LISTED_KINDS = 50


class Removed(Struct):
    keys: int = 0
    approval_requests: int = 0


class Unlinked(Struct):
    """How many records hold a pseudonym whose key is destroyed."""

    sealed_events: int = 0
    unsealed_events: int = 0
    control_events: int = 0
    alerts: int = 0


class Remaining(Struct):
    in_clear: int = 0  # records, of any topic
    in_clear_ids: list[str] = []  # an event's id, or else the record's place
    with_name_parts: int = 0
    other_pseudonyms: dict[str, int] = {}  # in the person's records, by kind
    uncleared_tables: list[str] = []


class ExcisedContent(Struct):
    """A summary of the excision's own receipt."""

    receipt_id: str | None = None
    records: int = 0
    earlier_excisions: int = 0  # that were left unfinished
    sessions: int = 0  # that the person's events are in
    with_sessions: bool = False  # whether all of their content went too
    complete: bool = True


class Receipt(Struct):
    complete: bool = False
    removed: Removed = field(default_factory=Removed)
    unlinked: Unlinked = field(default_factory=Unlinked)
    remaining: Remaining = field(default_factory=Remaining)
    not_searched: list[str] = []
    content: ExcisedContent | UnsetType = UNSET  # only where content is erasable

    @property
    def removes_anything(self) -> bool:
        content = self.content or ExcisedContent()
        return bool(self.removed != Removed() or content.records or content.earlier_excisions)

    def conclude(self) -> None:
        """Sets `complete`. Other pseudonyms do not count against it, as they may be other people's."""
        left = self.remaining
        self.complete = (not self.content or self.content.complete) and not (
            left.in_clear or left.with_name_parts or left.uncleared_tables or self.not_searched
        )

    def verdict(self) -> str:
        if not self.removes_anything:
            return "Nothing was erased: no key or approval request names this person."
        if not self.complete:
            return "Erased in part."
        return "Erased the identifiers that were given." if self.remaining.other_pseudonyms else "Erased."

    def reservations(self) -> Iterator[str]:
        """What remains and what was not searched, in sentences."""
        left = self.remaining
        if left.in_clear:
            yield (
                f"Records that name the person in clear text, which cannot be erased: {left.in_clear:,}. "
                "`sealtrail find person` prints the sealed ones."
            )
        if left.with_name_parts:
            yield (
                f"Records that hold the name as one pseudonym for each word: {left.with_name_parts:,}. They "
                "remain linkable. To erase those too, give each word as an identifier, which also unlinks "
                "everybody else who has that word in their name."
            )
        if left.other_pseudonyms:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in left.other_pseudonyms.items())
            yield (
                f"Other pseudonyms in the same records, whose keys this leaves alone: {kinds}. If any is "
                "this person's, erase its value too."
            )
        for gap in self.not_searched:
            yield f"Not searched: {gap}."
