"""The acts of triage, as the `action` and `details` of an operator's action on the control topic."""

from typing import Annotated, Literal, NamedTuple, get_args

import msgspec
from msgspec import Meta, Struct

from sealtrail.base.files import format_version
from sealtrail.errors import FormatError
from sealtrail.events.schema import Event
from sealtrail.ocsf import Alert, bounded

FORMAT = 1
MAX_ALERTS_IN_ACT = 1000  # so that it fits in one event
MAX_ID_CHARS = 64

Step = Literal["acknowledged", "assigned", "commented", "closed", "reopened"]
Resolution = Literal["false-positive", "true-positive", "benign-positive", "duplicate", "other"]
RESOLUTIONS: tuple[Resolution, ...] = get_args(Resolution)
SILENCE_PLACED = "silence_placed"
SILENCE_LIFTED = "silence_lifted"
Milliseconds = Annotated[int, Meta(ge=0, lt=2**47)]


class NewerActError(FormatError):
    pass


class Seen(Struct, frozen=True):
    """An alert as the analyst saw it. This tells later whether its episode has gone on."""

    id: str
    count: int
    last_seen_time: int

    @classmethod
    def of(cls, alert: Alert) -> "Seen":
        return cls(bounded(alert.uid, MAX_ID_CHARS), alert.count, alert.last_ms)


class StepDetails(Struct, frozen=True, omit_defaults=True):
    format: int
    alerts: list[Seen]
    assignee: str | None = None
    resolution: Resolution | None = None


class SilenceDetails(Struct, frozen=True):
    """The silence's id is the act's `event_id`."""

    format: int
    until_time: Milliseconds
    rules: list[str]
    agents: list[str]
    tools: list[str]


class LiftDetails(Struct, frozen=True):
    format: int
    silence: str


Details = StepDetails | SilenceDetails | LiftDetails


class Act(NamedTuple):
    id: str
    time_ms: int  # the broker's
    by: str
    action: str
    reason: str
    details: Details
    signed: bool = False  # or else `by` is only claimed


def action_of(step: Step) -> str:
    return f"alert_{step}"


_DETAILS: dict[str, type[Details]] = {
    **{action_of(step): StepDetails for step in get_args(Step)},
    SILENCE_PLACED: SilenceDetails,
    SILENCE_LIFTED: LiftDetails,
}


def read_act(event: Event, time_ms: int) -> Act | None:
    """None for any other event, and for one that only looks like such an act."""
    if event["kind"] != "operator_action" or (form := _DETAILS.get(event.get("action", ""))) is None:
        return None
    try:
        if format_version(event["details"]) > FORMAT:
            raise NewerActError("a newer sealtrail recorded it")
        details = msgspec.json.decode(event["details"], type=form)
    except (msgspec.MsgspecError, RecursionError):
        return None
    return Act(event["event_id"], time_ms, event["agent_id"], event["action"], event["reason"], details)
