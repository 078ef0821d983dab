"""Refuses the calls that a stop order names. Every recorder does this, with or without the guard."""

import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from msgspec.msgpack import Encoder

from sealtrail.base.times import now_ms
from sealtrail.errors import FormatError, RefusedError
from sealtrail.events.schema import Event
from sealtrail.orders.book import Entry, OrderBook, Work
from sealtrail.orders.format import Stop
from sealtrail.privacy.redactor import Redactor
from sealtrail.settings.sections import Settings
from sealtrail.writer.connection import shared_redactor
from sealtrail.writer.orders_reader import OrdersReader
from sealtrail.writer.prepare import prepare
from sealtrail.writer.references import find_references
from sealtrail.writer.values import Converter

MAX_HAND_OFFS = 100_000  # that a process remembers; the oldest is forgotten first
MAX_HAND_OFF_DEPTH = 100
_REMEMBERED_NAMES = 1024
_DOLLAR = ord("$")  # one byte is quicker to look for than several
_WHY_NO_POLICY = {
    "offline": ("Kafka cannot be reached to read the policy", "Check the broker."),
    "no_topic": ("Kafka has no topic for orders", "Run `sealtrail init`, then `sealtrail policy publish`."),
    "no_access": ("this login may not read orders", "Grant what `sealtrail permissions agent` prints."),
}

_to_msgpack = Encoder().encode
_handed_from: dict[Work, Work] = {}


class StoppedError(RefusedError):
    """A stop order names the call."""

    code = "stopped"


def note_hand_off(fields: Event) -> None:
    """Remember whose work a session does, since an event names only its parent and not those above it."""
    if (parent := _parent_of(fields)) and fields.get("session_id"):
        _handed_from[fields["agent_id"], str(fields["session_id"])] = parent
        if len(_handed_from) > MAX_HAND_OFFS:
            for work in list(_handed_from)[: MAX_HAND_OFFS // 10]:
                _handed_from.pop(work, None)


class Stops:
    """One recorder's use of the reader that its process shares."""

    def __init__(self, settings: Settings) -> None:
        user = object()
        self.reader = OrdersReader.join(settings.kafka, user, settings.policy.file)
        self.close = weakref.finalize(self, self.reader.leave, user)
        self.close.atexit = False
        self._blocks = settings.recorder.mode == "block"
        self._settings = settings
        self._as_recorded: Callable[[Work], Work] | None = None

    def is_behind(self) -> bool:
        """Ask once an intent is acknowledged. It must not overtake the orders given during an outage."""
        return self.reader.state == "offline" and self._blocks and self.reader.expect_kafka()

    def published_text(self) -> str:
        """The newest published policy. While Kafka is away, the one that this process read last."""
        reader = self.reader
        if reader.state == "starting":
            reader.wait()
        if published := reader.book.policy:
            return published.text
        from sealtrail.policy.sources import no_policy  # an agent without the guard never loads it

        raise no_policy(*_WHY_NO_POLICY.get(reader.state, ()))

    def check(self, call: Event) -> None:
        """Raises StoppedError if an order stops this call, or the work that it was handed from."""
        book = self.reader.book
        if not book.entries:
            return
        session, tool = call.get("session_id", ""), call.get("tool_name", "")
        if type(session) is not str or type(tool) is not str:
            session, tool = str(session), str(tool)
        work = (call["agent_id"], session)
        handles = _handles_of(call) if book.names_credentials else ()
        if found := book.matching(work, tool, handles):
            _refuse(book, found)
        if (
            "parent_agent_id" in call
            or "parent_session_id" in call
            or (_handed_from and work in _handed_from)
        ):
            for above in _lineage(work, call):
                _refuse(book, book.matching(above, tool, handles))
        if book.names_marks:
            for named in (work, *_lineage(work, call)):
                _refuse(book, book.matching(self._recorded(named), tool, handles))

    def _recorded(self, work: Work) -> Work:
        """Analysts and detectors know an id that holds personal data only by its pseudonym."""
        if self._as_recorded is None:
            redactor = shared_redactor(self._settings)
            self._as_recorded = lru_cache(_REMEMBERED_NAMES)(partial(_redacted, redactor))
        return self._as_recorded(work)


def _redacted(redactor: Redactor, work: Work) -> Work:
    try:
        event = prepare({"kind": "session_start", "agent_id": work[0], "session_id": work[1]}, redactor)
    except FormatError:  # a parent's id may be one that no agent can have
        return work
    return event["agent_id"], event["session_id"]


def _parent_of(fields: Event) -> Work | None:
    parent = (str(fields.get("parent_agent_id") or ""), str(fields.get("parent_session_id") or ""))
    return parent if any(parent) else None


def _lineage(work: Work, call: Event) -> list[Work]:
    above: list[Work] = []
    parent = _parent_of(call) or _handed_from.get(work)
    while parent and parent not in above and len(above) < MAX_HAND_OFF_DEPTH:
        above.append(parent)
        parent = _handed_from.get(parent)
    return above


def _handles_of(call: Event) -> Sequence[str]:
    arguments, given = call.get("arguments"), call.get("credential_handles_used", ())
    try:
        # Most calls name no credential, and this tells so several times as fast as the search below.
        packed = _to_msgpack(arguments)
        if not given and (_DOLLAR not in packed or b"$CRED{" not in packed):
            return ()
    except Exception:  # a value of a type that only the converter knows
        pass
    found = find_references(Converter().convert(arguments))[0]
    return [given, *found] if isinstance(given, str) else [*map(str, given), *found]


def _refuse(book: OrderBook, found: Sequence[Entry]) -> None:
    now = now_ms()
    for entry in found:
        if book.stands(entry, now):
            order = entry.order
            who = "an operator" if isinstance(order, Stop) else "a security rule"
            raise StoppedError(
                f"Refused: {who} has stopped this work (stop order {order.id}). The tool did not run. "
                "Do not try again, use another tool or hand the task on. End your work now, and say that it "
                "was stopped."
            )
