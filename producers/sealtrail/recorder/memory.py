"""A recorder for tests of agents."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from sealtrail.events.codec import decode
from sealtrail.events.schema import Event, schema_of
from sealtrail.guard.gate import Gate
from sealtrail.privacy.factory import open_redactor
from sealtrail.recorder.recorder import Recorder
from sealtrail.settings.sections import Settings
from sealtrail.writer.dispatcher import Dispatcher
from sealtrail.writer.event_writer import EventWriter
from sealtrail.writer.process import DispatcherPerProcess
from sealtrail.writer.sink import Delivery, Record


class MemoryRecorder(Recorder):
    """Keeps its events in memory, as they would be sealed. It reads no settings unless given `config`."""

    def __init__(
        self,
        agent_id: str = "test-agent",
        *,
        config: str | os.PathLike[str] | Settings | None = None,
        **options: Any,
    ) -> None:
        self._memory = _MemorySink()
        super().__init__(agent_id, config=config or Settings(), **options)

    @property
    def events(self) -> list[Event]:
        """Every event so far, with its JSON fields parsed."""
        events = [decode(record.value) for record in self._memory.records]
        for event in events:
            for name in schema_of(event["kind"]).json_fields:
                event[name] = msgspec.json.decode(event[name]) if event[name] else None
        return events

    @property
    def calls(self) -> list[Event]:
        """Each tool call once: its intent, with how it ended. One that has not ended is `started`."""
        calls: dict[str, Event] = {}
        for event in self.events:
            if event["kind"] != "tool_call":
                continue
            if intent := calls.get(event["intent_id"]):
                intent.update({name: event[name] for name in _ENDING})
            else:
                calls[event["event_id"]] = event
        return list(calls.values())

    def _follow_orders(self, settings: Settings) -> None:
        """It uses no server, so no order reaches it."""

    def _open_guard(self, agent_id: str, settings: Settings, write: Callable[[Event], object]) -> Gate:
        """Keep the guard's state in a temporary folder, so that each run of a test counts from zero."""
        self._state = tempfile.TemporaryDirectory(prefix="sealtrail-guard-")
        state_dir = settings.guard.state_dir or Path(self._state.name)
        guard = replace(settings.guard, state_dir=state_dir)
        return super()._open_guard(agent_id, replace(settings, guard=guard), write)

    def _connect(self, settings: Settings) -> DispatcherPerProcess:
        redactor, keep_content = open_redactor(settings), settings.recorder.full_prompts
        agent_id, memory = self.agent_id, self._memory

        def open_dispatcher() -> Dispatcher:
            writer = EventWriter(memory, redactor=redactor, keep_content=keep_content)
            return Dispatcher(agent_id, memory, writer)

        return DispatcherPerProcess(open_dispatcher, close_on_sigterm=False)


_ENDING = ("execution_status", "result_summary", "rejection_reason", "duration_ms", "cost_usd")


class _MemorySink:
    timeout_seconds = 1.0
    nearly_full = False
    problem = ""

    def __init__(self) -> None:
        self.records: list[Record] = []

    def send(self, record: Record) -> Delivery:
        self.records.append(record)
        delivery = Delivery()
        delivery.set_result(None)
        return delivery

    def wait(self, delivery: Delivery) -> None:
        """Each is settled as it is sent."""

    def flush_until(self, delivery: Delivery) -> None:
        """Each is settled as it is sent."""

    def close(self) -> None:
        """The events stay, to be looked at."""
