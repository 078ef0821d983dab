"""The ways to say whose content goes: by event, by session, by a text in it, or by personal data."""

from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from sealtrail.chain.content import CONTENT_HEADER
from sealtrail.chain.links import Record
from sealtrail.errors import FormatError
from sealtrail.events.codec import encode, schema_for
from sealtrail.events.content import ENVELOPE_FIELDS, join, parse_header, split
from sealtrail.events.schema import Event, Schema
from sealtrail.excising.text import Text
from sealtrail.people import Person

MAX_QUICK_NAMES = 8  # past this many ids, decoding a record is quicker than looking for each


@dataclass
class Parts:
    """One record. `content` is what can be excised, and all else is locked."""

    record: Record
    content: tuple[bytes, ...]
    schemas: Mapping[bytes, Schema]

    @cached_property
    def envelope(self) -> Event | None:
        """None for an alert, and for a record that does not decode."""
        try:
            event = schema_for(self.record.value, self.schemas).read(self.record.value or b"")
        except FormatError:
            return None
        return event if {"event_id", "session_id", "timestamp"} <= event.keys() else None

    @property
    def event(self) -> Event | None:
        with suppress(FormatError):
            return self.envelope and join(self.envelope, self.content)
        return self.envelope

    def locked_bytes(self) -> list[bytes]:
        headers = [
            part
            for name, value in self.record.headers
            if not (self.content and name == CONTENT_HEADER)
            for part in (name, value)
        ]
        return [part for part in (self.record.value, self.record.key, *headers) if part]

    def locked_texts(self) -> Iterator[str]:
        return _texts(self.envelope or {}, self.locked_bytes())


class Selector:
    """`kind` is all that is ever recorded about it."""

    kind = ""
    searches_other_topics = False  # alerts and operators' actions, which are locked
    searches_orphans = False
    searches_kafka = True
    counts_what_stays = True  # in the locked part
    whole_segments = False  # a range only says where to look
    names: Collection[bytes] = ()  # if there are any, every value that matches holds one of them

    def may_match(self, record: Record, content: tuple[bytes, ...]) -> bool:
        """A quick test before decoding. If it is false, so are the others."""
        return not self.names or any(map((record.value or b"").__contains__, self.names))

    def takes(self, parts: Parts) -> bool:
        raise NotImplementedError

    def stays(self, parts: Parts) -> bool:
        """Whether some of what is meant lies in the locked part of the record."""
        return self.counts_what_stays and self.takes(parts) and _has_free_text(parts.envelope or {})

    def takes_from_orphan(self, content: tuple[bytes, ...]) -> bool:
        """An orphan has no envelopes, and its records may never have been sealed."""
        return False

    def is_betrayed_by(self, text: str) -> bool:
        """Whether to seal this text would seal what is to be removed."""
        return False

    def other_half(self, parts: Parts) -> str | None:
        """The id of an event that is not taken, but is the intent or outcome of one that is."""
        return None

    def not_found(self) -> list[str]:
        """The events and sessions that were asked for by name, and that no record has matched so far."""
        return []


class Named(Selector):
    """Events by their ids or their sessions. Every copy of a retried event has the same id.

    `aliases` gives, for an ("event" or "session", name), another name under which it may be recorded.
    """

    def __init__(
        self,
        ids: Collection[str] = (),
        sessions: Collection[str] = (),
        aliases: Mapping[tuple[str, str], str] | None = None,
    ) -> None:
        asked = [*(("event", name) for name in ids), *(("session", name) for name in sessions)]
        self._asked = {each: {each[1], (aliases or {}).get(each, each[1])} for each in asked}
        self._seen: dict[str, set[object]] = {"event": set(), "session": set()}
        self.ids, self.sessions = (
            {name for (kind, _), names in self._asked.items() if kind == wanted for name in names}
            for wanted in ("event", "session")
        )
        self.kind = "session" if sessions else "event"
        self.whole_segments = not sessions
        names = {name.encode() for name in (*self.ids, *self.sessions)}
        self.names = names if len(names) <= MAX_QUICK_NAMES else ()

    def takes(self, parts: Parts) -> bool:
        if (event := parts.envelope) is None:
            return False
        if by_id := event["event_id"] in self.ids:
            self._seen["event"].add(event["event_id"])
        if by_session := event["session_id"] in self.sessions:
            self._seen["session"].add(event["session_id"])
        return by_id or by_session

    def not_found(self) -> list[str]:
        return [
            f"{kind} {name}" for (kind, name), names in self._asked.items() if not names & self._seen[kind]
        ]

    def other_half(self, parts: Parts) -> str | None:
        event = parts.envelope
        if not event or not (intent_id := event.get("intent_id")) or event["session_id"] in self.sessions:
            return None
        halves = {str(event["event_id"]), str(intent_id)}
        return (halves - self.ids).pop() if len(halves & self.ids) == 1 and len(halves) == 2 else None


class PersonsEvents(Selector):
    """The events that `erase` found, each with the other half of its call, and perhaps whole sessions."""

    kind = "person"
    counts_what_stays = False  # `erase` has counted it

    def __init__(self, person: Person, ids: Set[str], sessions: Set[str]) -> None:
        self._person, self._ids, self._sessions = person, ids, sessions

    def takes(self, parts: Parts) -> bool:
        if (event := parts.envelope) is None:
            return False
        by_id = event["event_id"] in self._ids or event.get("intent_id") in self._ids
        return by_id or event["session_id"] in self._sessions

    def is_betrayed_by(self, text: str) -> bool:
        return self._person.matches({"text": text})


class Holding(Selector):
    kind = "text"
    searches_other_topics = searches_orphans = True

    def __init__(self, text: str) -> None:
        self._text = Text(text)

    def may_match(self, record: Record, content: tuple[bytes, ...]) -> bool:
        beside = (part for header in record.headers if header[0] != CONTENT_HEADER for part in header)
        unsplit = () if content else (value for name, value in record.headers if name == CONTENT_HEADER)
        parts = (*content, record.value, record.key, *beside, *unsplit)
        return self._text.may_be_in(b"\n".join(filter(None, parts)))

    def takes(self, parts: Parts) -> bool:
        return self.takes_from_orphan(parts.content)

    def stays(self, parts: Parts) -> bool:
        return any(map(self._text.found_in, parts.locked_texts()))

    def takes_from_orphan(self, content: tuple[bytes, ...]) -> bool:
        return any(
            self._text.found_in(text)
            for header in filter(self._text.may_be_in, content)
            for text in _texts(_fields(header), [header])
        )

    def is_betrayed_by(self, text: str) -> bool:
        return self._text.is_given_away_by(text)


class WithPersonalData(Selector):
    """Events in which the filter found personal data, and in which it may therefore have missed more."""

    kind = "personal_data"
    searches_kafka = counts_what_stays = False

    def may_match(self, record: Record, content: tuple[bytes, ...]) -> bool:
        return any(b"personal_data_fields" in header for header in content)

    def takes(self, parts: Parts) -> bool:
        return any(_fields(header).get("personal_data_fields") for header in parts.content)


def _has_free_text(envelope: Event) -> bool:
    """It has if it was never split, or if the policy locks its arguments."""
    if not any(envelope[name] for name in envelope.keys() - ENVELOPE_FIELDS):
        return False
    # An approval's decision is meant to stay. Splitting again tells it from attributes that are free text.
    try:
        return split(envelope)[0] != encode(envelope)
    except FormatError:
        return True


def _fields(header: bytes) -> Mapping[str, object]:
    try:
        return parse_header(header)
    except FormatError:
        return {}


def _texts(fields: Mapping[str, object], raw: Collection[bytes]) -> Iterator[str]:
    """Each field by itself first, since in raw Avro a length can look like the start of an escape."""
    for value in fields.values():
        yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))
    yield from (data.decode(errors="replace") for data in raw)
