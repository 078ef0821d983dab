"""Stops agents' work, lists the stops that stand, and ends them."""

import secrets
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from sealtrail.base.text import closest, first_few
from sealtrail.base.times import NS_PER_MS, format_ms, now_ms
from sealtrail.errors import ConfigError, InvalidInputError, NotFoundError, SealtrailError
from sealtrail.kafka import KafkaClient
from sealtrail.kafka.orders import orders_place
from sealtrail.orders.book import Entry, OrderBook, Work, names_work
from sealtrail.orders.format import (
    MAX_HANDED_TO,
    MAX_NAME_CHARS,
    MAX_REASON_CHARS,
    OperatorsOrder,
    Order,
    Resume,
    SessionStop,
    Stop,
    format_order,
    signed_by,
)
from sealtrail.privacy.redactor import Redactor
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.fleet import ActiveAgent, Fleet
from sealtrail.service.officers import ENABLE_ORDERS, open_orders
from sealtrail.writer.references import handle_name

STOP_ACTION = "stop"
RESUME_ACTION = "resume"
_NAMED = ("agent", "session", "tool", "credential")
_MAX_NAMED = 50
_WILL_NOT_OBEY = {
    "silent": "they do not read orders (an older release, the gateway or another producer)",
    "imported": "their calls are imported after they ran",
    "no_access": "their login may not read orders (grant what `sealtrail permissions agent` prints)",
    "no_topic": "they had found no topic for orders (they look again every 30 s)",
    "offline": "they could not read orders at their last call",
}


class OrderRow(msgspec.Struct):
    id: str
    agent: str | None
    session: str | None
    tool: str | None
    credential: str | None
    since: str
    until: str | None
    by: str  # an operator's name, or a rule's title
    reason: str
    alert: str | None  # the alert's id, if a rule gave the order
    signed: bool = False  # or else `by` is only claimed


class Reach(msgspec.Struct):
    """What a stop means for the agents that were active in the last hour."""

    agents: list[ActiveAgent]  # those whose work it names
    handed_to: list[Work]  # the sessions to which that work had been passed on
    handed_to_left_out: int
    is_cut: bool  # whether only the newest events of that hour were read
    unreadable: int  # records that name no agent


def stop(
    deployment: Deployment,
    actor: Actor,
    reason: str,
    *,
    agent: str | None = None,
    session: str | None = None,
    tool: str | None = None,
    credential: str | None = None,
    until_ns: int | None = None,
) -> Stop:
    """Stop the calls that match all that is given. Call `pursue` next."""
    given = {"agent": agent, "session": session, "tool": tool, "credential": credential}
    names = {option: checked_name(option, name) for option, name in given.items() if name is not None}
    if not names:
        raise InvalidInputError(
            "Nothing is named to stop.", fix="Give an agent, a session, a tool or a credential."
        )
    if (handle := names.get("credential")) and Redactor().mask(handle, personal=False) != handle:
        raise InvalidInputError(
            "The credential looks like a secret itself, and an order would show it to every agent.",
            fix="Give its handle: `name` for $CRED{name}.",
        )
    if not reason.strip():
        raise InvalidInputError("The reason is empty.", fix="Say why the work is stopped.")
    if until_ns is not None and until_ns <= time.time_ns():
        raise InvalidInputError("The stop would have ended already.", fix="Give a time in the future.")
    order = Stop(
        id=secrets.token_hex(8),
        by=checked_name("name", actor.name),
        reason=str(Redactor().mask(_storable(reason)))[:MAX_REASON_CHARS],  # agents can read the topic
        agent=names.get("agent"),
        session=names.get("session"),
        tool=names.get("tool"),
        credential=names.get("credential"),
        until_ms=None if until_ns is None else min(until_ns // NS_PER_MS, 1 << 53),
    )
    client = KafkaClient(deployment.settings.kafka)
    with client.wrap_errors("giving the order"):
        require_orders_topic(client)
        _give(deployment, client, actor, reason, order)
    return order


def pursue(deployment: Deployment, actor: Actor, order: Stop) -> Reach:
    """Extend a stop to the sessions that its work was handed to, and find out who will obey it.

    An event names only its parent, so an agent two processes away could not tell by itself.
    """
    client = KafkaClient(deployment.settings.kafka)
    with client.wrap_errors("reading the newest events"):
        fleet = Fleet(client)
        handed_to = list(_handed_on(order, fleet.handed_from)) if order.agent or order.session else []
        if listed := tuple(handed_to[:MAX_HANDED_TO]):
            _give(deployment, client, actor, order.reason, msgspec.structs.replace(order, handed_to=listed))
    reached = set(handed_to)
    agents = {
        sender.described()
        for sender in fleet.senders()
        if any(work in reached or names_work(order, work) for work in sender.works)
    }
    in_order = sorted(agents, key=lambda agent: (agent.agent_id, agent.orders))
    return Reach(in_order, list(listed), len(handed_to) - len(listed), fleet.is_cut, fleet.unreadable)


def describe_reach(reach: Reach) -> Iterator[str]:
    def names(*states: str) -> str:
        found = list(dict.fromkeys(agent.agent_id for agent in reach.agents if agent.orders in states))
        return first_few(found, _MAX_NAMED)

    if not reach.agents:
        yield "No agent that it names has called a tool in the last hour. Letter case matters."
    if obeying := names("following"):
        yield f"Active agents that follow orders: {obeying}"
    for state, cause in _WILL_NOT_OBEY.items():
        if deaf := names(state):
            yield f"These active agents will not obey, because {cause}: {deaf}"
    if unknown := names("unknown", "starting"):
        yield f"It could not tell whether these will obey: {unknown}"
    if reach.handed_to:
        yield f"Sessions that this work was handed to, and that stop too: {len(reach.handed_to):,}."
    if reach.handed_to_left_out:
        yield (
            f"{reach.handed_to_left_out:,} further sessions are too many to list. Stop their agents by name."
        )
    if reach.is_cut:
        yield "It read only the newest events of the hour, so it could not tell about quieter agents."
    if reach.unreadable:
        yield f"It could not tell who wrote {reach.unreadable:,} records that are not in sealtrail's framing."


def standing_orders(deployment: Deployment) -> list[OrderRow]:
    """The oldest first."""
    client = KafkaClient(deployment.settings.kafka)
    with client.wrap_errors("reading the orders"):
        return list(_rows(read_orders(deployment, client)).values())


def resume(deployment: Deployment, actor: Actor, order_id: str, reason: str = "") -> bool:
    """End a stop. Returns False, and does nothing, if it had ended already."""
    order_id, client = order_id.strip().lower(), KafkaClient(deployment.settings.kafka)
    with client.wrap_errors("ending the order"):
        book = read_orders(deployment, client)
        if order_id not in (standing := _rows(book)):
            if any(order.id == order_id for order in book.entries):
                return False
            meant = f"Did you mean {close}? " if (close := closest(order_id, standing)) else ""
            raise NotFoundError(
                f"There is no stop order {order_id[:64]}.", fix=f"{meant}`sealtrail orders` lists them."
            )
        order = Resume(order_id, checked_name("name", actor.name))
        record_act(deployment, actor, RESUME_ACTION, reason, msgspec.to_builtins(order), exact_details=True)
        publish_order(client, signed_order(client, actor, order))
    return True


def read_orders(deployment: Deployment, client: KafkaClient) -> OrderBook:
    require_orders_topic(client)
    book = (orders := open_orders(deployment.settings, client)).read()
    if not orders.can_read(client.topics.orders):
        raise _forbidden(client)
    if not orders.can_read(topic := client.topics.session_stops):
        deployment.warn(f"The topic {topic} is missing or forbidden, so stops by rules were not read.")
    return book


def require_orders_topic(client: KafkaClient) -> None:
    topic = client.topics.orders
    match client.presence([topic])[topic]:
        case "absent":
            raise ConfigError(
                f"This deployment has no topic {topic}, so it cannot carry orders yet.",
                fix=ENABLE_ORDERS,
            )
        case "hidden":
            raise _forbidden(client)


def publish_order(client: KafkaClient, order: Order) -> None:
    topic = client.topics.session_stops if isinstance(order, SessionStop) else client.topics.orders
    client.append(topic, *format_order(order))


def signed_order(client: KafkaClient, actor: Actor, order: OperatorsOrder) -> OperatorsOrder:
    return signed_by(actor.signer, order, orders_place(client)) if actor.signer else order


def _forbidden(client: KafkaClient) -> ConfigError:
    return ConfigError(
        f"This login may not use the topic {client.topics.orders}.",
        fix=ENABLE_ORDERS,
    )


def _give(deployment: Deployment, client: KafkaClient, actor: Actor, reason: str, order: Stop) -> None:
    details = {name: value for name, value in msgspec.to_builtins(order).items() if value}
    del details["reason"], details["by"]  # the event has its own fields for those
    # Each name is masked alone. Under its key, such as `credential`, any name would look like a secret.
    masker = Redactor(keep_addresses=deployment.settings.privacy.keep_addresses)
    details |= {what: masker.mask(details[what]) for what in details.keys() & {*_NAMED, "handed_to"}}
    record_act(deployment, actor, STOP_ACTION, reason, details, exact_details=True)
    with suppress(SealtrailError):  # a stop counts unsigned too, and `record_act` has warned
        order = signed_order(client, actor, order)
    publish_order(client, order)


def checked_name(what: str, name: str) -> str:
    name = _storable(name).strip()
    if what == "credential":
        name = handle_name(name)
    if not 0 < len(name) <= MAX_NAME_CHARS:
        raise InvalidInputError(f"The {what} takes 1 to {MAX_NAME_CHARS:,} characters.", fix="Correct it.")
    return name


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _handed_on(order: Stop, handed_from: dict[Work, Work]) -> Iterator[Work]:
    """The nearest first."""
    children: dict[Work, list[Work]] = {}
    for work, parent in handed_from.items():
        children.setdefault(parent, []).append(work)
    waiting = [work for work in children if names_work(order, work)]
    for parent in waiting:
        for work in children.pop(parent, ()):
            waiting.append(work)
            if not names_work(order, work) and max(map(len, work)) <= MAX_NAME_CHARS:
                yield work


def _rows(book: OrderBook) -> dict[str, OrderRow]:
    rows: dict[str, OrderRow] = {}
    for entry in sorted(book.standing(now_ms()), key=lambda entry: entry.since_ms):
        rows.setdefault(entry.order.id, _row(entry, book.is_signed(entry.order, entry.since_ms)))
    return rows


def _row(entry: Entry, signed: bool) -> OrderRow:
    order, since = entry.order, format_ms(entry.since_ms)
    until = None if entry.until_ms is None else format_ms(entry.until_ms)
    if isinstance(order, SessionStop):
        reason = f"alert {order.alert}"
        return OrderRow(
            order.id, order.agent, order.session, None, None, since, until, order.rule, reason, order.alert
        )
    named = (order.agent, order.session, order.tool, order.credential)
    return OrderRow(order.id, *named, since, until, order.by, order.reason, None, signed)
