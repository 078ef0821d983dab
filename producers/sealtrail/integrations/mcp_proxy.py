"""An MCP server that passes everything on to another, and records the tool calls. `sealtrail mcp` runs it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from fastmcp import FastMCP
from fastmcp.client.transports import ClientTransport
from fastmcp.exceptions import NotFoundError, PromptError, ResourceError
from fastmcp.server import create_proxy
from fastmcp.server.middleware import Middleware, MiddlewareContext
from fastmcp.server.providers.proxy import FastMCPProxy
from fastmcp.tools.base import InputRequiredToolResult, ToolResult

from sealtrail.errors import RefusedError, UnavailableError
from sealtrail.guard.gate import Sandboxed
from sealtrail.integrations.runs import NO_SUCH_TOOL, AgentRun
from sealtrail.recorder import Call

_Next = Callable[..., Awaitable[Any]]


def recording_proxy(
    server: ClientTransport, run: AgentRun, *, sandboxed: bool = False, timeout_seconds: float | None = None
) -> FastMCP:
    mirroring, negotiating = (create_proxy(server, mode=mode).client_factory for mode in (None, "auto"))

    def new_client() -> Any:
        """Use the client's protocol only if it is the old one, since a server may not know the new."""
        client = mirroring()
        return client if client.mode == "legacy" else negotiating()

    # By default a server that is down would look like one without tools.
    proxy = FastMCPProxy(client_factory=new_client, identity="upstream", provider_error_strategy="raise")
    proxy.add_middleware(_Recording(run, sandboxed, timeout_seconds))
    return proxy


class _Recording(Middleware):
    def __init__(self, run: AgentRun, sandboxed: bool, timeout_seconds: float | None) -> None:
        self._run, self._timeout_seconds = run, timeout_seconds
        self._as_arguments = Sandboxed if sandboxed else dict

    async def on_call_tool(self, context: MiddlewareContext[Any], call_next: _Next) -> ToolResult:
        asked = context.message
        try:
            async with self._run.acall(asked.name, self._as_arguments(asked.arguments or {}), None) as call:
                try:
                    async with asyncio.timeout(self._timeout_seconds):
                        result = await call_next(context)
                except TimeoutError:
                    result = ToolResult("The tool did not answer in time, and may still run.", is_error=True)
                except NotFoundError:
                    call.reject(NO_SUCH_TOOL)
                    raise
                _note_ending(call, result)
            texts = [_text_of(block) for block in result.content]
            *texts, structured = await asyncio.to_thread(call.screen, [*texts, result.structured_content])
        except (RefusedError, UnavailableError) as refusal:
            return ToolResult(str(refusal), is_error=True)
        result.content = list(map(_with_text, result.content, texts))
        result.structured_content = structured
        return result

    async def on_read_resource(self, context: MiddlewareContext[Any], call_next: _Next) -> Any:
        result = await call_next(context)
        parts = [part for part in result.contents if isinstance(part.content, str)]
        texts = await self._as_input([part.content for part in parts], ResourceError)
        for part, text in zip(parts, texts, strict=True):
            part.content = text
        return result

    async def on_get_prompt(self, context: MiddlewareContext[Any], call_next: _Next) -> Any:
        result = await call_next(context)
        texts = await self._as_input([_text_of(message.content) for message in result.messages], PromptError)
        for message, text in zip(result.messages, texts, strict=True):
            message.content = _with_text(message.content, text)
        return result

    async def _as_input(self, texts: list[Any], failure: type[Exception]) -> list[Any]:
        run = self._run
        try:
            return await asyncio.to_thread(run.recorder.screen_input, texts, session_id=run.session_id)
        except RefusedError as refusal:
            raise failure(str(refusal)) from None


def _note_ending(call: Call, result: ToolResult) -> None:
    texts = [getattr(block, "text", f"[{block.type}]") for block in result.content]
    call.result = "\n".join(texts) or result.structured_content
    if isinstance(result, InputRequiredToolResult):
        call.fail("The server asked the client for input, and the call may come again.")
    elif result.is_error:
        call.fail(call.result)


def _text_of(block: Any) -> Any:
    """None for an image or a sound. A link has a name and a description."""
    if getattr(block, "type", None) == "resource_link":
        return {name: getattr(block, name) for name in ("name", "title", "description")}
    return getattr(getattr(block, "resource", block), "text", None)


def _with_text(block: Any, text: Any) -> Any:
    if hasattr(block, "resource"):
        return block.model_copy(update={"resource": _with_text(block.resource, text)})
    return (
        block if text is None else block.model_copy(update=text if isinstance(text, dict) else {"text": text})
    )
