"""Pydantic AI: `Agent(model, capabilities=[Recording(recorder)])`."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed
from pydantic_ai.messages import (
    ModelResponse,
    NativeToolCallPart,
    NativeToolReturnPart,
    ToolCallPart,
    ToolReturn,
)
from pydantic_ai.models import ModelRequestContext

from sealtrail.errors import RefusedError
from sealtrail.integrations.runs import INVALID_ARGUMENTS, NO_SUCH_TOOL, AgentRun
from sealtrail.recorder import Recorder

__all__ = ["Recording"]

Handler = Callable[..., Awaitable[Any]]


@dataclass
class Recording(AbstractCapability[Any]):
    recorder: Recorder

    @classmethod
    def get_serialization_name(cls) -> None:
        """A recorder cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # after the wrappers that change arguments

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self._run(ctx).start()

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Handler
    ) -> ModelResponse:
        run, started = self._run(ctx), time.perf_counter()
        response = await handler(request_context)
        run.model_call(
            response.model_name or request_context.model.model_name,
            started,
            provider=response.provider_name,
            tokens_in=response.usage.input_tokens,
            tokens_out=response.usage.output_tokens,
            cost_usd=response.usage.cost,
            prompt=[message.parts for message in request_context.messages],
            reply=response.parts,
        )
        offered = request_context.model_request_parameters
        known = {tool.name for tool in (*offered.function_tools, *offered.output_tools)}
        known.update(ctx.tool_manager.tools or () if ctx.tool_manager else ())
        _record_unhooked_calls(run, response, known)
        return response

    async def on_model_request_error(self, ctx: RunContext[Any], *, error: Exception, **_: Any) -> Any:
        self._run(ctx).error(error)
        raise error

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, error: Exception, **_: Any
    ) -> Any:
        self._run(ctx).rejected(call.tool_name, args, call.tool_call_id, INVALID_ARGUMENTS)
        raise error

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Handler,
    ) -> Any:
        try:
            async with self._run(ctx).acall(call.tool_name, args, call.tool_call_id) as recorded:
                try:
                    result = await handler(args)
                except (ApprovalRequired, CallDeferred) as deferral:
                    recorded.fail(f"{type(deferral).__name__}: the call was put off, and may come again.")
                    raise
                recorded.result = result.return_value if isinstance(result, ToolReturn) else result
        except RefusedError as refusal:
            raise ToolFailed(str(refusal)) from None  # unlike ModelRetry, it never ends the run
        if isinstance(result, ToolReturn):
            value, content = [await recorded.afor_model(one) for one in (result.return_value, result.content)]
            return replace(result, return_value=value, content=content)
        return await recorded.afor_model(result)

    def _run(self, ctx: RunContext[Any]) -> AgentRun:
        return AgentRun(
            self.recorder, ctx.conversation_id or ctx.run_id, ctx.agent.name if ctx.agent else None
        )


def _record_unhooked_calls(run: AgentRun, response: ModelResponse, known: set[str]) -> None:
    returns = {part.tool_call_id: part for part in response.parts if isinstance(part, NativeToolReturnPart)}
    for part in response.parts:
        if isinstance(part, NativeToolCallPart):
            returned = returns.get(part.tool_call_id)
            result, failed = (returned.content, returned.outcome != "success") if returned else (None, False)
            run.provider_call(part.tool_name, part.args, part.tool_call_id, result, failed=failed)
        elif isinstance(part, ToolCallPart) and part.tool_name not in known:
            run.rejected(part.tool_name, part.args, part.tool_call_id, NO_SUCH_TOOL)
