"""LangGraph: `tool_node(tools, recorder)` for tools, and the callback `ModelCalls(recorder)` for models."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.config import get_config
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from sealtrail.errors import RefusedError
from sealtrail.integrations.runs import INVALID_ARGUMENTS, NO_SUCH_TOOL, AgentRun
from sealtrail.recorder import Call, Recorder

__all__ = ["ModelCalls", "tool_node"]


def tool_node(tools: Sequence[Any], recorder: Recorder, **options: Any) -> ToolNode:
    """A ToolNode, with its usual options, whose calls are recorded."""
    sync, in_loop = partial(run_tool, recorder), partial(arun_tool, recorder)
    return ToolNode(tools, wrap_tool_call=sync, awrap_tool_call=in_loop, **options)


class ModelCalls(BaseCallbackHandler):
    """Records the chat models that run under it."""

    run_inline = True  # in the caller's context, which holds the session
    raise_error = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._begun: dict[UUID, tuple[AgentRun, float, list[BaseMessage], dict[str, Any]]] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **more: Any
    ) -> None:
        labels = more.get("metadata") or {}
        self._begun[run_id] = (current_run(self._recorder), time.perf_counter(), messages[0], labels)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if begun := self._begun.pop(run_id, None):
            run, started, prompt, labels = begun
            reply = response.generations[0][0].message
            record_reply(run, started, prompt, reply, labels.get("ls_model_name"), labels.get("ls_provider"))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if begun := self._begun.pop(run_id, None):
            begun[0].error(error)


def current_run(recorder: Recorder) -> AgentRun:
    try:
        config = get_config()
    except RuntimeError:  # a model that is called outside any graph
        config = {}
    thread_id = config.get("configurable", {}).get("thread_id")
    return AgentRun(recorder, thread_id, config.get("metadata", {}).get("lc_agent_name"))


def run_tool(recorder: Recorder, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
    run, asked = current_run(recorder), request.tool_call
    try:
        with run.call(asked["name"], asked["args"], asked["id"]) as call:
            result = handler(request)
            _note_ending(call, request, result)
    except RefusedError as refusal:
        return _refusal(request, refusal)
    for message in _answers_in(request, result):
        message.content = call.for_model(message.content)
    _note_hand_offs(run, result)
    return result


async def arun_tool(
    recorder: Recorder, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
) -> Any:
    run, asked = current_run(recorder), request.tool_call
    try:
        async with run.acall(asked["name"], asked["args"], asked["id"]) as call:
            result = await handler(request)
            _note_ending(call, request, result)
    except RefusedError as refusal:
        return _refusal(request, refusal)
    for message in _answers_in(request, result):
        message.content = await call.afor_model(message.content)
    _note_hand_offs(run, result)
    return result


def record_reply(
    run: AgentRun,
    started: float,
    prompt: list[BaseMessage],
    reply: AIMessage,
    model: str | None,
    provider: str | None,
) -> None:
    usage, labels = reply.usage_metadata or {}, reply.response_metadata
    run.model_call(
        labels.get("model_name") or model or "unknown",
        started,
        provider=labels.get("model_provider") or provider,
        tokens_in=usage.get("input_tokens"),
        tokens_out=usage.get("output_tokens"),
        prompt=[{"role": message.type, "content": message.content} for message in prompt],
        reply={"content": reply.content, "tool_calls": reply.tool_calls},
    )
    for invalid in reply.invalid_tool_calls:
        run.rejected(
            invalid.get("name") or "unknown", invalid.get("args"), invalid.get("id"), INVALID_ARGUMENTS
        )
    blocks = reply.content_blocks
    results = {block.get("tool_call_id"): block for block in blocks if block["type"] == "server_tool_result"}
    for block in blocks:
        if block["type"] == "server_tool_call":
            result = results.get(block.get("id"), {})
            failed = result.get("status") == "error"
            run.provider_call(
                block["name"], block.get("args"), block.get("id"), result.get("output"), failed=failed
            )


def _refusal(request: ToolCallRequest, refusal: RefusedError) -> ToolMessage:
    asked = request.tool_call
    return ToolMessage(str(refusal), name=asked["name"], tool_call_id=asked["id"], status="error")


def _answers_in(request: ToolCallRequest, result: Any) -> list[ToolMessage]:
    messages = (message for message in _messages_in(result) if isinstance(message, ToolMessage))
    return [message for message in messages if message.tool_call_id == request.tool_call["id"]]


def _messages_in(result: Any) -> list[Any]:
    if isinstance(result, Command):
        result = list(result.update.values()) if isinstance(result.update, dict) else result.update
    if isinstance(result, list):
        return [message for part in result for message in _messages_in(part)]
    return [result]


def _note_ending(call: Call, request: ToolCallRequest, result: Any) -> None:
    answer = next(iter(_answers_in(request, result)), None)
    if answer is None or answer.status != "error":
        call.result = answer.content if answer else None
    elif request.tool is None:  # known only now: a middleware further in may supply the tool
        call.reject(NO_SUCH_TOOL)
    else:
        call.fail(answer.content)


def _note_hand_offs(run: AgentRun, result: Any) -> None:
    for command in result if isinstance(result, list) else [result]:
        if isinstance(command, Command) and command.graph == Command.PARENT:
            for target in command.goto if isinstance(command.goto, list | tuple) else [command.goto]:
                run.hand_off(str(getattr(target, "node", target)))
