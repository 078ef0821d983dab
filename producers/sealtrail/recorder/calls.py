"""One tool call: an intent that is acknowledged before the tool runs, then an outcome that names it."""

import time
from collections.abc import Callable
from typing import Any, Self

from sealtrail.errors import ConfigError, FormatError, RefusedError, UnavailableError
from sealtrail.events.schema import Event
from sealtrail.guard.gate import ROLLED_BACK_ATTRIBUTE, Approved, Gate, as_refused
from sealtrail.guard.stops import Stops
from sealtrail.writer.dispatcher import Dispatcher
from sealtrail.writer.failures import log, report_unrecorded
from sealtrail.writer.ids import new_id
from sealtrail.writer.prepare import finite
from sealtrail.writer.sink import Delivery

_INTENT_ONLY = ("timestamp", "arguments", "credential_handles_used", "destination_hosts")


class Call:
    """Made by a recorder. Use it once: in `with` or `async with`, or by `begin` and `finish`.

    Set `result` and `cost_usd` before it ends, and for an approved call the outside system's `receipt_id`.
    """

    # So that a misspelt attribute raises, where it would go unrecorded.
    __slots__ = (
        "__weakref__",
        "_begun",
        "_dispatcher",
        "_ending",
        "_fields",
        "_finished",
        "_gate",
        "_intent_id",
        "_rolled_back",
        "_started",
        "_stops",
        "cost_usd",
        "receipt_id",
        "result",
    )

    def __init__(
        self,
        dispatcher: Callable[[], Dispatcher],
        fields: Event,
        intent_id: str | None = None,
        *,
        gate: Gate | None = None,
        stops: Stops | None = None,
    ) -> None:
        """Pass an `intent_id` for a call that began elsewhere."""
        self._intent_id = intent_id or new_id()
        self.result: Any = None
        self.cost_usd: float | None = fields.pop("cost_usd", None)
        self.receipt_id: str | None = None
        self._gate = gate
        self._stops = stops
        self._dispatcher = dispatcher
        self._fields = fields
        self._ending: Event = {}
        self._begun = intent_id is not None
        self._finished = self._rolled_back = False
        self._started: float | None = None

    @property
    def intent_id(self) -> str:
        """What `Recorder.resume` needs to finish this call elsewhere."""
        return self._intent_id

    def fail(self, error: object) -> None:
        """End as a failure, for a tool that returns its errors."""
        self._ending = {"execution_status": "failure", "result_summary": error}

    def reject(self, reason: str) -> None:
        """End as rejected."""
        self._ending = {"execution_status": "rejected", "rejection_reason": reason}

    def screen(self, result: Any) -> Any:
        """What the model may see of this call's result. Raises RefusedError if the guard withholds it."""
        return self._gate.screen("results", result, self._about()) if self._gate else result

    def for_model(self, result: Any) -> Any:
        """As `screen`, but a result that is withheld gives the reason."""
        try:
            return self.screen(result)
        except RefusedError as refusal:
            return str(refusal)

    async def afor_model(self, result: Any) -> Any:
        """As `for_model`, while the event loop goes on."""
        import asyncio  # slow to import, and loaded already wherever this runs

        if self._gate and self._gate.checks_results():
            return await asyncio.to_thread(self.for_model, result)
        return result

    def overheard(self, result: Any) -> None:
        """Screen a result that reaches the model whatever the guard says."""
        if self._gate:
            self._gate.overheard("results", result, self._about())

    def begin(self) -> Self:
        """Record the intent. If this raises, the tool must not run."""
        dispatcher = self._dispatcher()
        intent, stops = self._new_intent(), self._stops
        try:
            if stops:
                if stops.reader.state == "starting":
                    stops.reader.wait()
                orders_seen = stops.reader.changes
                stops.check(self._fields)
            if self._gate:
                intent = self._gate.admit(intent)
        except RefusedError as refusal:
            self._record_refusal(intent, refusal)
            raise
        if delivery := self._write_intent(dispatcher, intent, by_this_thread=True):
            try:
                dispatcher.wait(delivery)
                if stops and stops.is_behind():
                    stops.reader.catch_up()
                if stops and stops.reader.changes != orders_seen:
                    stops.check(self._fields)
                if isinstance(intent, Approved):  # an attached file may have changed during that wait
                    intent.confirm()
            except BaseException as error:
                raise self._abort(dispatcher, delivery, error) from None
        self._started = time.perf_counter()
        return self

    async def abegin(self) -> Self:
        """As `begin`, while the event loop goes on."""
        import asyncio  # slow to import, and loaded already wherever this runs

        dispatcher = self._dispatcher()
        intent, stops = self._new_intent(), self._stops
        try:
            if stops:
                if stops.reader.state == "starting":
                    await asyncio.to_thread(stops.reader.wait)
                orders_seen = stops.reader.changes
                stops.check(self._fields)
            if self._gate:
                intent = await self._gate.aadmit(intent)
        except asyncio.CancelledError:
            self._record_refusal(intent, RefusedError("The call was cancelled before it was allowed to run."))
            raise
        except RefusedError as refusal:
            self._record_refusal(intent, refusal)
            raise
        if delivery := self._write_intent(dispatcher, intent, by_this_thread=False):
            try:
                async with asyncio.timeout(dispatcher.timeout_seconds):  # wait_for can swallow a cancellation
                    await delivery
                if stops and stops.is_behind():
                    await asyncio.to_thread(stops.reader.catch_up)
                if stops and stops.reader.changes != orders_seen:
                    stops.check(self._fields)
                if isinstance(intent, Approved):
                    await asyncio.to_thread(intent.confirm)
            except BaseException as error:
                raise self._abort(dispatcher, delivery, error) from None
        self._started = time.perf_counter()
        return self

    def finish(self, error: BaseException | None = None) -> None:
        """Record the outcome, once. That neither waits for Kafka nor raises.

        A call that never began is recorded whole, as one event, which a full queue refuses like any other.
        """
        if self._finished:
            return
        self._finished = True
        status, summary = ("success", self.result) if error is None else ("failure", error)
        outcome = {**self._fields, "execution_status": status, "result_summary": summary, **self._ending}
        if self._begun:
            for name in _INTENT_ONLY:
                outcome.pop(name, None)
        outcome["intent_id" if self._begun else "event_id"] = self._intent_id
        if self._started is not None:
            outcome["duration_ms"] = (time.perf_counter() - self._started) * 1000
        outcome["cost_usd"] = _usable_cost(self.cost_usd)
        if self._gate and self._begun:
            outcome = self._gate.ending(self._intent_id, outcome)
            attributes = outcome.get("attributes")
            self._rolled_back = isinstance(attributes, dict) and bool(attributes.get(ROLLED_BACK_ATTRIBUTE))
        ending = dict(outcome)  # the dispatcher may replace the values of what it is given
        try:
            self._dispatcher().write(outcome, ends=self._begun)
        except Exception as problem:  # the tool has run, and nothing here may change its result
            if not self._begun:  # no intent was recorded either, so the caller must know
                raise
            report_unrecorded("an outcome", problem)
        finally:
            if self._gate:
                self._gate.ended(self._intent_id, ending, self.receipt_id)
        if isinstance(error, Exception) and not isinstance(error, RefusedError):
            self.overheard(error)  # most frameworks show a tool's exception to the model

    def __enter__(self) -> Self:
        return self.begin()

    async def __aenter__(self) -> Self:
        return await self.abegin()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # GeneratorExit only says that the caller has read enough.
        self.finish(None if isinstance(error, GeneratorExit) else error)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.__exit__(_, error, __)

    def _about(self) -> Event:
        return {**self._fields, "event_id": self._intent_id}

    def _new_intent(self) -> Event:
        if self._begun or self._finished:
            raise ConfigError("A call is recorded once.", fix="Use recorder.call(...) again for the next.")
        self._begun = True
        self._finished = True  # so that no outcome is recorded unless the intent gets written
        return {**self._fields, "event_id": self._intent_id, "execution_status": "started"}

    def _record_refusal(self, intent: Event, refusal: RefusedError) -> None:
        try:
            self._dispatcher().write(as_refused(intent, refusal))
        except Exception as problem:  # the call is refused all the same
            report_unrecorded("a refusal", problem)

    def _write_intent(
        self, dispatcher: Dispatcher, intent: Event, *, by_this_thread: bool
    ) -> Delivery | None:
        if dispatcher.observes:
            self._begun = dispatcher.write(intent)  # if it was dropped, `finish` records the whole call
            self._finished = False
            return None
        try:
            delivery = dispatcher.write_awaited(intent, by_this_thread=by_this_thread)
        except UnavailableError as error:
            self._release_approval()
            raise _intent_not_recorded(error) from None
        self._finished = False
        return delivery

    def _release_approval(self) -> None:
        if self._gate:
            self._gate.ended(self._intent_id, {**self._fields, "execution_status": "rejected"}, None)

    def _abort(self, dispatcher: Dispatcher, delivery: Delivery, error: BaseException) -> BaseException:
        if delivery.done() and delivery.exception():
            self._finished = True
            self._release_approval()
        elif isinstance(error, RefusedError):
            self.reject(str(error))
            self.finish()
        else:  # the intent may yet arrive, and must not look like a tool that ran
            self.fail(f"{type(error).__name__}: the tool did not run")
            self.finish()
        if isinstance(error, TimeoutError):
            return _intent_not_recorded(dispatcher.timed_out())
        return _intent_not_recorded(error) if isinstance(error, UnavailableError) else error


def _intent_not_recorded(cause: UnavailableError) -> UnavailableError:
    return UnavailableError(f"The tool did not run, because its intent was not recorded. {cause}")


def _usable_cost(cost: object) -> float | None:
    try:
        return None if cost is None else finite("cost_usd", cost)
    except FormatError:
        log.warning("sealtrail: an outcome was recorded without its cost, which must be a finite number.")
        return None
