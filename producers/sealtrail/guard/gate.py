"""The interface through which a recorder asks the guard about each call."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from sealtrail.errors import RefusedError
from sealtrail.events import held_calls
from sealtrail.events.schema import Event
from sealtrail.settings.sections import Settings
from sealtrail.writer.prepare import Prepared
from sealtrail.writer.values import Converter

if TYPE_CHECKING:
    from sealtrail.policy.screen import Stage
    from sealtrail.sandbox import Confinement

ROLLED_BACK_ATTRIBUTE = "sealtrail.rolled_back"  # on an outcome: whether the guard undid the failed command


class Unnamed(dict[str, Any]):
    """Arguments that do not fit their function's signature, so that nobody can say which is which."""


class Sandboxed(dict[str, Any]):
    """The arguments of a call that runs in the sandbox. The guard fills in how, and in which folder."""

    confinement: "Confinement | None" = None
    cwd: str = ""  # set it beforehand to ask for a folder of the workspace


class Remote(dict[str, Any]):
    """The arguments of a call on another machine. The guard adds the checks that it could not make."""

    cwd: str  # as the agent says; empty if it does not
    not_checked: set[str]


class PendingError(RefusedError):
    """The call waits for a reviewer."""

    def __init__(self, reason: str, approval_id: str = "") -> None:  # the default lets pickle rebuild it
        super().__init__(reason)
        self.approval_id = approval_id


class Approved(Prepared):
    """An intent that holds its approval. `confirm` raises RefusedError if the call has changed since."""

    def __init__(self, intent: Event, confirm: Callable[[], None]) -> None:
        super().__init__(intent)
        self.confirm = confirm


def with_attributes(event: Event, added: dict[str, Any]) -> Event:
    """A copy of the event, with these beside the caller's own attributes."""
    own = Converter().convert(event.get("attributes"))
    kept = own if isinstance(own, dict) else {} if own is None else {"value": own}
    return {**event, "attributes": kept | added}


def as_refused(intent: Event, refusal: RefusedError) -> Event:
    """The one event that stands in place of an intent and an outcome."""
    if isinstance(refusal, PendingError):
        intent = with_attributes(intent, {held_calls.ATTRIBUTE: refusal.approval_id})
    return {"severity": "warning", **intent, "execution_status": "rejected", "rejection_reason": str(refusal)}


class Gate(Protocol):
    def admit(self, intent: Event) -> Event:
        """Return the intent to record. Raises RefusedError, whatever went wrong."""

    async def aadmit(self, intent: Event) -> Event: ...

    def ending(self, intent_id: str, outcome: Event) -> Event:
        """Return the outcome to record for an admitted call. Never raises."""

    def ended(self, intent_id: str, outcome: Event, receipt_id: str | None) -> None:
        """Told how an admitted call ended, to count its cost and close its approval. Never raises."""

    def spent(self, event: Event) -> None:
        """Count the event's tokens and cost against its session. Never raises."""

    def checks_results(self) -> bool:
        """False if `screen` would pass every result as it is. Never raises."""

    def screen(self, stage: "Stage", value: Any, about: Event) -> Any:
        """Return what may be passed on of `value`. Raises RefusedError if nothing may."""

    def overheard(self, stage: "Stage", value: Any, about: Event) -> None:
        """Screen a value that can no longer be stopped or changed. Never raises."""

    def close(self) -> None:
        """Let go of the approvals database. A call that ends later opens it again."""


# Takes the agent's id, the recorder's settings, and a function that records an event.
GateOpener = Callable[[str, Settings, Callable[[Event], object]], Gate]
