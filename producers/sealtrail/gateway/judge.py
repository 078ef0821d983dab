"""Judges the calls of agents in any language, with the stop orders and the guard that a recorder uses."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import msgspec
from msgspec.structs import replace

from sealtrail.errors import ConfigError, RefusedError
from sealtrail.events.schema import Event
from sealtrail.gateway.admission import NONCE_CHARS, GatewayRequest, Reply, derived_id, nonce_of
from sealtrail.gateway.answers import Answer, Answers
from sealtrail.gateway.judged_requests import ProposedCall, Text, identity_of, read_call, read_text
from sealtrail.guard.gate import PendingError, as_refused
from sealtrail.guard.local_paths import local_paths
from sealtrail.guard.remote_guard import RemoteGuard, with_not_checked
from sealtrail.guard.stops import StoppedError, Stops, note_hand_off
from sealtrail.orders.follows import format_follows
from sealtrail.privacy.redactor import Redactor
from sealtrail.settings.sections import Settings
from sealtrail.writer.event_writer import EventWriter
from sealtrail.writer.prepare import MAX_NAME_BYTES, Prepared, prepare
from sealtrail.writer.sink import Delivery, acknowledged

_NOT_IN_AN_OUTCOME = ("arguments", "credential_handles_used", "destination_hosts", "timestamp")
_WORK = ("session_id", "parent_agent_id", "parent_session_id")

# What the guard records during one request, such as the steps of an approval.
_recorded: ContextVar[list[Event]] = ContextVar("sealtrail_recorded")

log = logging.getLogger("sealtrail.gateway")


class Judge:
    def __init__(
        self,
        settings: Settings,
        writer: EventWriter,
        redactor: Redactor | None,
        *,
        follow_orders: bool = True,
    ) -> None:
        settings = replace(  # a request always waits for Kafka, and never for a reviewer
            settings,
            recorder=replace(settings.recorder, mode="block"),
            approvals=replace(settings.approvals, wait_seconds=0),
        )
        self._writer, self._redactor = writer, redactor
        self._stops = stops = Stops(settings) if follow_orders else None
        if stops:
            stops.reader.start()
        self._follows_policy = settings.policy.follow
        self._answers = Answers(local_paths(settings).state_dir)
        self._guard = RemoteGuard(settings, _record, stops) if settings.guard.enabled else None

    async def call(self, request: GatewayRequest) -> Reply:
        """POST /v1/calls. The order of the steps is what makes a retry safe."""
        identity = identity_of(request, "calls")
        name = nonce_of(request.caller, identity)

        def begin() -> tuple[ProposedCall, Answer, list[Delivery]]:
            call = read_call(request, identity)
            if self._stops and self._stops.reader.state == "starting":
                self._stops.reader.wait()
            # 1. Judge once, and keep the answer before anything is sent. A retry sends the same events.
            if (answer := self._answers.get(name, request)) is None:
                self._answers.put(name, request, answer := self._judge(call))
            return call, answer, self._send(answer.unsent)

        async with self._answers.turn(name, self._writer.timeout_seconds):
            call, answer, deliveries = await asyncio.to_thread(begin)
            # 2. Give no answer until Kafka has the intent.
            await acknowledged(deliveries, self._writer.timeout_seconds)
            # 3. An order may have come during that wait, or since the first try.
            if answer.reply["decision"] == "run" and (stopped := await self._stop_of(call.intent)):
                answer = await asyncio.to_thread(self._withdraw, call.intent, stopped)
                self._answers.put(name, request, answer)
                await acknowledged(self._send(answer.unsent), self._writer.timeout_seconds)
            return self._give(name, request, answer)

    async def screen(self, request: GatewayRequest) -> Reply:
        """POST /v1/screen. An answer is kept only if it recorded a flag, since no other changes anything."""
        identity = identity_of(request, "screen")
        name = nonce_of(request.caller, identity)

        def begin() -> tuple[Answer, list[Delivery]]:
            text = read_text(request, identity)
            if (answer := self._answers.get(name, request)) is None:
                answer = self._screen(text)
                if answer.unsent:
                    self._answers.put(name, request, answer)
            return answer, self._send(answer.unsent)

        async with self._answers.turn(name, self._writer.timeout_seconds):
            answer, deliveries = await asyncio.to_thread(begin)
            await acknowledged(deliveries, self._writer.timeout_seconds)
            return self._give(name, request, answer)

    async def note(self, events: list[Event]) -> None:
        """Learn from events that Kafka has acknowledged: who took over work, what was spent, what ended."""
        for event in events:
            if event["kind"] == "session_start":
                _note_work(event)
        ended = [event for event in events if event.get("intent_id")]
        spent = [event for event in events if event["kind"] == "model_call"] if self._guard else []
        if ended or spent:
            deliveries = await asyncio.to_thread(self._count, ended, spent)
            await acknowledged(deliveries, self._writer.timeout_seconds)

    def close(self) -> None:
        self._answers.close()
        if self._stops:
            self._stops.close()
        if self._guard:
            self._guard.close()

    def _judge(self, call: ProposedCall) -> Answer:
        intent, arguments = call.intent, call.intent["arguments"]
        guard = self._guard and self._guard.for_agent(intent["agent_id"])
        if guard is None:
            arguments.not_checked.add("policy")
        if self._stops is None or self._stops.reader.state in ("no_topic", "no_access"):
            arguments.not_checked.add("stop_orders")
        _note_work(intent)
        reply: dict[str, Any]
        with _recording() as events:
            try:
                if self._stops:
                    self._stops.check(intent)
                event = guard.admit(intent) if guard else with_not_checked(intent, arguments)
                reply = {
                    "decision": "run",
                    "intent_id": intent["event_id"],
                    "not_checked": sorted(arguments.not_checked),
                    "screen_result": bool(guard and guard.checks_results()),
                }
            except RefusedError as refusal:
                # Its id differs from the intent's, as a gateway with other state may judge a retry otherwise.
                event = {**as_refused(intent, refusal), "event_id": derived_id(intent, "refused")}
                reply = _refusal(refusal)
        if not isinstance(event, Prepared):  # an approved call stays exactly as its reviewer signed it
            event = {**event, "arguments": call.recorded_arguments}
        return self._answer(reply, [*events, event])

    async def _stop_of(self, intent: Event) -> StoppedError | None:
        if self._stops:
            if self._stops.is_behind():
                await asyncio.to_thread(self._stops.reader.catch_up)
            try:
                self._stops.check(intent)
            except StoppedError as stopped:
                return stopped
        return None

    def _withdraw(self, intent: Event, refusal: RefusedError) -> Answer:
        outcome = {name: value for name, value in intent.items() if name not in _NOT_IN_AN_OUTCOME}
        outcome = as_refused(outcome, refusal)
        outcome |= {"intent_id": intent["event_id"], "event_id": derived_id(intent, "withdrawn")}
        with _recording() as events:
            if self._guard:
                self._guard.for_agent(intent["agent_id"]).ended(intent["event_id"], outcome, None)
        return self._answer(_refusal(refusal), [outcome, *events])

    def _screen(self, text: Text) -> Answer:
        reply: dict[str, Any] = {"decision": "pass", "not_checked": [] if self._guard else ["policy"]}
        with _recording() as events:
            guard = self._guard and self._guard.for_agent(text.about["agent_id"])
            try:
                if guard and text.stage == "errors":
                    guard.overheard("results", text.value, text.about)
                elif guard and text.stage != "errors":
                    shown = guard.screen(text.stage, text.value, text.about)
                    reply |= {} if shown is text.value else {"decision": "replace", "value": shown}
            except RefusedError as refusal:
                reply = _refusal(refusal)
        return self._answer(reply, events)

    def _count(self, ended: list[Event], spent: list[Event]) -> list[Delivery]:
        try:
            self._answers.end(outcome["intent_id"][:NONCE_CHARS] for outcome in ended)
        except ConfigError as error:  # the outcomes are recorded, and their approvals must still be closed
            log.error("%s", error)
        if self._guard is None:
            return []
        with _recording() as events:
            for event in spent:
                self._guard.for_agent(event["agent_id"]).spent(event)
            for outcome in ended:
                receipt_id = outcome["attributes"].get("receipt_id")
                self._guard.for_agent(outcome["agent_id"]).ended(outcome["intent_id"], outcome, receipt_id)
        return [self._writer.write(event) for event in events]

    def _answer(self, reply: dict[str, Any], events: Iterable[Event]) -> Answer:
        if "message" in reply:  # it may quote a lone surrogate
            reply["message"] = reply["message"].encode(errors="backslashreplace").decode()
        return Answer(reply, [prepare(event, self._redactor) for event in events])

    def _send(self, events: list[Event]) -> list[Delivery]:
        return [self._writer.write(Prepared(event), follows=self._follows) for event in events]

    def _give(self, name: str, request: GatewayRequest, answer: Answer) -> Reply:
        if answer.unsent:
            self._answers.put(name, request, Answer(answer.reply, []))
        return Reply(403 if "message" in answer.reply else 200, msgspec.json.encode(answer.reply))

    def _follows(self) -> bytes:
        state = self._stops.reader.state if self._stops else "no_topic"
        if self._guard is None:
            return format_follows(state, "off", None)
        policy = self._guard.policy_source.in_force
        return format_follows(
            state, "published" if self._follows_policy else "file", policy and policy.sha256
        )


def _refusal(refusal: RefusedError) -> dict[str, Any]:
    if isinstance(refusal, PendingError):
        return {"decision": "awaiting_approval", "message": str(refusal), "approval_id": refusal.approval_id}
    return {"decision": "refused", "message": str(refusal), "code": refusal.code}


def _note_work(event: Event) -> None:
    if all(len(str(event.get(name))) <= MAX_NAME_BYTES for name in _WORK):
        note_hand_off(event)


def _record(event: Event) -> None:
    _recorded.get().append(event)


@contextmanager
def _recording() -> Iterator[list[Event]]:
    events: list[Event] = []
    token = _recorded.set(events)
    try:
        yield events
    finally:
        _recorded.reset(token)
