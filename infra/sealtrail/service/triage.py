"""Acknowledges, assigns, comments on, closes and reopens alerts, and places and lifts silences.

Each of these is only a record on the control topic. Readers work out the state from those records.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from sealtrail.alerts import acts
from sealtrail.alerts.acts import RESOLUTIONS, LiftDetails, Resolution, Seen, SilenceDetails, StepDetails
from sealtrail.alerts.history import ActHistory
from sealtrail.alerts.queue import NOBODY, AlertQueue, Selection, TriagedAlert
from sealtrail.alerts.silences import MAX_SILENCE_DAYS, MAX_SILENCE_MS, Silence
from sealtrail.alerts.triage import STATUSES, Triage
from sealtrail.base.times import format_ms, now_ms
from sealtrail.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from sealtrail.kafka import KafkaClient
from sealtrail.privacy.redactor import Redactor
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.officers import known_officers

__all__ = [
    "RESOLUTIONS",
    "STATUSES",
    "Changed",
    "Resolution",
    "Silence",
    "Target",
    "acknowledge",
    "assign",
    "close",
    "comment",
    "lift_silence",
    "list_silences",
    "place_silence",
    "reopen",
]

MAX_TEXT_CHARS = 4000
MAX_NAME_CHARS = 256
MAX_PATTERNS = 100


class Target(NamedTuple):
    """The alerts to act on: those with these ids, or starts of ids, or else all that the selection holds."""

    queue: AlertQueue
    alerts: Sequence[str] | Selection
    in_bulk: bool = False  # treats the ids as it treats a selection: what is closed is left as it is

    @property
    def names_each(self) -> bool:
        return not (self.in_bulk or isinstance(self.alerts, Selection))


class Changed(NamedTuple):
    alerts: list[TriagedAlert]  # as they stand after the act
    unchanged: int  # how many of the target's alerts needed no such act


def acknowledge(deployment: Deployment, actor: Actor, target: Target, text: str = "") -> Changed:
    def applies(triage: Triage) -> bool:
        if triage.status == "closed" and target.names_each:
            raise ConflictError(
                "One of these alerts is closed, so none was acknowledged.",
                fix="`sealtrail alerts reopen ID` puts it back in the queue.",
            )
        return triage.status == "new"

    return _take_step(deployment, actor, target, "acknowledged", text, applies)


def assign(
    deployment: Deployment, actor: Actor, target: Target, assignee: str | None, text: str = ""
) -> Changed:
    """The assignee None, or `nobody`, takes the alerts from whoever has them."""
    name = None if assignee is None or assignee.strip().casefold() == NOBODY else _sealable(assignee)
    return _take_step(
        deployment, actor, target, "assigned", text, lambda triage: triage.assignee != name, assignee=name
    )


def comment(deployment: Deployment, actor: Actor, target: Target, text: str) -> Changed:
    return _take_step(deployment, actor, target, "commented", _not_blank(text, "comment"), lambda _: True)


def close(
    deployment: Deployment, actor: Actor, target: Target, resolution: Resolution, reason: str
) -> Changed:
    """An alert that is closed already gets the new resolution only if the target names it."""
    if resolution not in RESOLUTIONS:
        raise InvalidInputError(f"Close an alert as one of {', '.join(RESOLUTIONS)}.")

    def applies(triage: Triage) -> bool:
        corrects = target.names_each and triage.resolution != resolution
        return triage.status != "closed" or corrects

    reason = _not_blank(reason, "reason")
    return _take_step(deployment, actor, target, "closed", reason, applies, resolution=resolution)


def reopen(deployment: Deployment, actor: Actor, target: Target, text: str = "") -> Changed:
    return _take_step(deployment, actor, target, "reopened", text, lambda triage: triage.status != "new")


def _take_step(
    deployment: Deployment,
    actor: Actor,
    target: Target,
    step: acts.Step,
    text: str,
    applies: Callable[[Triage], bool],
    assignee: str | None = None,
    resolution: Resolution | None = None,
) -> Changed:
    """Records nothing unless every id is found."""
    queue, wanted = target.queue, target.alerts
    queue.require_acts()
    found = queue.select(wanted)[0] if isinstance(wanted, Selection) else queue.find(wanted)
    chosen = [one.published for one in found if one.triage and applies(one.triage)]
    for start in range(0, len(chosen), acts.MAX_ALERTS_IN_ACT):
        seen = [Seen.of(one.alert) for one in chosen[start : start + acts.MAX_ALERTS_IN_ACT]]
        _record(
            deployment,
            actor,
            acts.action_of(step),
            text,
            StepDetails(acts.FORMAT, seen, assignee, resolution),
        )
    if chosen:
        queue.refresh_acts()
    return Changed(queue.with_triage(chosen), len(found) - len(chosen))


def place_silence(
    deployment: Deployment,
    actor: Actor,
    reason: str,
    until_ms: int,
    *,
    rules: Collection[str] = (),
    agents: Collection[str] = (),
    tools: Collection[str] = (),
) -> Silence:
    """It covers the alerts that match every criterion given. Each takes names or shell-style patterns."""
    if not 0 < len(rules) + len(agents) + len(tools) <= MAX_PATTERNS:
        raise InvalidInputError(
            f"A silence needs from 1 to {MAX_PATTERNS} rules, agents or tools.",
            fix="To silence every alert, give the rule '*'.",
        )
    reason, now = _not_blank(reason, "reason"), now_ms()
    if until_ms <= now:
        raise InvalidInputError(f"That time has passed: it is now {format_ms(now)}.")
    if until_ms - now > MAX_SILENCE_MS:
        raise InvalidInputError(
            f"A silence lasts at most {MAX_SILENCE_DAYS} days.",
            fix="For longer, change the rule, or the rules that `forward` sends.",
        )
    _check_retention(deployment, until_ms - now)
    rules, agents, tools = (list(map(_sealable, names)) for names in (rules, agents, tools))
    details = SilenceDetails(acts.FORMAT, until_ms, list(rules), list(agents), list(tools))
    silence_id = _record(deployment, actor, acts.SILENCE_PLACED, reason, details)
    masked = Redactor().mask(reason)
    return Silence(
        silence_id, actor.name, masked, now, until_ms, details.rules, details.agents, details.tools
    )


def list_silences(deployment: Deployment) -> list[Silence]:
    """Those that stand, as forwarders see them."""
    client = KafkaClient(deployment.settings.kafka)
    history = ActHistory(client, client.topics.group("alerts"), lambda: known_officers(deployment))
    history.refresh()
    return history.ledger.silences.standing(now_ms())


def lift_silence(deployment: Deployment, actor: Actor, id_prefix: str, reason: str = "") -> Silence:
    prefix, how = id_prefix.strip().lower(), "`sealtrail alerts silences` lists them."
    found = [one for one in list_silences(deployment) if prefix and one.id.startswith(prefix)]
    if not found:
        raise NotFoundError(f"No standing silence's id starts with {prefix}.", fix=how)
    if len(found) > 1:
        raise InvalidInputError(f"Several silences' ids start with {prefix}.", fix=how)
    _record(deployment, actor, acts.SILENCE_LIFTED, reason, LiftDetails(acts.FORMAT, found[0].id))
    return found[0]


def _record(deployment: Deployment, actor: Actor, action: str, text: str, details: acts.Details) -> str:
    """The text is redacted. The details are not, since an id or a name has to match later."""
    if len(text := text.strip()) > MAX_TEXT_CHARS:
        raise InvalidInputError(f"The text has over {MAX_TEXT_CHARS:,} characters.", fix="Shorten it.")
    actor = actor.named(_sealable(actor.name))
    return record_act(deployment, actor, action, text, msgspec.to_builtins(details), exact_details=True)


def _check_retention(deployment: Deployment, length_ms: int) -> None:
    """A forwarder that starts after Kafka has dropped the silence would not know of it."""
    client = KafkaClient(deployment.settings.kafka)
    control, kept_ms = client.topics.control, -1
    with suppress(UnavailableError), client.wrap_errors("reading the control topic's settings"):
        kept_ms = int(client.configs([control]).get(control, {}).get("retention.ms", -1))
    if 0 <= kept_ms < length_ms:
        raise InvalidInputError(
            f"Kafka keeps {control} for only {kept_ms / 3_600_000:g} hours. No silence can last longer.",
            fix="Give an earlier time, or raise that topic's retention.ms.",
        )


def _sealable(name: str) -> str:
    if not 0 < len(name := name.strip()) <= MAX_NAME_CHARS:
        raise InvalidInputError(f"A name or pattern needs from 1 to {MAX_NAME_CHARS} characters.")
    if Redactor().mask(name, personal=False) != name:
        raise InvalidInputError("A name or pattern looks like a secret, and would be sealed as it is.")
    return name


def _not_blank(text: str, what: str) -> str:
    if not text.strip():
        raise InvalidInputError(f"The {what} cannot be blank.")
    return text
