"""One tool call: an intent that is acknowledged before the tool runs, then an outcome that names it."""

import time
import uuid
from collections.abc import Callable
from typing import Any, Self

from sealtrail.errors import ConfigError, FormatError, SealtrailError, UnavailableError
from sealtrail.events.schema import Event
from sealtrail.recorder.sink import Delivery
from sealtrail.recorder.writer import EventWriter, log

_INTENT_ONLY = ("event_id", "timestamp", "arguments", "credential_handles_used", "destination_hosts")


class Call:
    """Use it once, in `with` or `async with`. Set `result` and `cost_usd` inside the block."""

    def __init__(self, writer: Callable[[], EventWriter], fields: Event) -> None:
        self.intent_id = str(uuid.uuid4())
        self.result: Any = None
        self.cost_usd: float | None = fields.pop("cost_usd", None)
        self._writer = writer
        self._fields = fields
        self._ending: Event = {}
        self._entered = False
        self._started = time.perf_counter()

    def fail(self, error: object) -> None:
        """End as a failure, for a tool that returns its errors."""
        self._ending = {"execution_status": "failure", "result_summary": error}

    def reject(self, reason: str) -> None:
        """End as rejected, for a call that was refused after it began."""
        self._ending = {"execution_status": "rejected", "rejection_reason": reason}

    def __enter__(self) -> Self:
        writer = self._writer()
        delivery = self._write_intent(writer)
        try:
            writer.confirm(delivery)
        except BaseException as error:
            raise self._not_run(error) from None
        self._started = time.perf_counter()
        return self

    async def __aenter__(self) -> Self:
        import asyncio  # slow to import, and loaded already wherever this runs

        writer = self._writer()
        acknowledged = asyncio.wrap_future(self._write_intent(writer))
        try:
            async with asyncio.timeout(writer.timeout_seconds):  # wait_for can swallow a cancellation
                await acknowledged
        except TimeoutError:
            raise self._not_run(writer.timed_out()) from None
        except BaseException as error:
            raise self._not_run(error) from None
        self._started = time.perf_counter()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # GeneratorExit only says that the caller has read enough.
        failed = error is not None and not isinstance(error, GeneratorExit)
        status, summary = ("failure", error) if failed else ("success", self.result)
        self._write_outcome({"execution_status": status, "result_summary": summary, **self._ending})

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.__exit__(_, error, __)

    def _write_intent(self, writer: EventWriter) -> Delivery:
        if self._entered:
            raise ConfigError("A call is recorded once. Use recorder.call(...) again for the next.")
        self._entered = True
        try:
            return writer.write({**self._fields, "event_id": self.intent_id, "execution_status": "started"})
        except UnavailableError as error:
            raise self._not_run(error) from None

    def _not_run(self, error: BaseException) -> BaseException:
        if isinstance(error, UnavailableError):
            return UnavailableError(f"The tool did not run, because its intent was not recorded. {error}")
        # Cancelled or interrupted while the intent was on its way.
        summary = f"{type(error).__name__}: the tool did not run"
        self._write_outcome({"execution_status": "failure", "result_summary": summary})
        return error

    def _write_outcome(self, ending: Event) -> None:
        outcome = {name: value for name, value in self._fields.items() if name not in _INTENT_ONLY}
        duration_ms = (time.perf_counter() - self._started) * 1000
        outcome.update(ending, intent_id=self.intent_id, duration_ms=duration_ms)
        try:
            try:
                self._writer().write({**outcome, "cost_usd": self.cost_usd})
            except FormatError as error:
                self._writer().write(outcome)
                log.warning("sealtrail: an outcome was recorded without its cost: %s.", error)
        except Exception as error:  # the tool has run, and nothing here may change its result
            report_unrecorded("an outcome", error)


def report_unrecorded(what: str, error: Exception) -> None:
    if not isinstance(error, UnavailableError):  # the writer counts and reports those
        cause = error if isinstance(error, SealtrailError) else type(error).__name__
        log.error("sealtrail: %s was not recorded: %s", what, cause)
