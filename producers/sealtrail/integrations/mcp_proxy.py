"""An MCP server that passes everything on to another, and records the tool calls. `sealtrail mcp` runs it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from fastmcp import FastMCP
from fastmcp.client.transports import ClientTransport
from fastmcp.exceptions import NotFoundError
from fastmcp.server import create_proxy
from fastmcp.server.middleware import Middleware, MiddlewareContext
from fastmcp.server.providers.proxy import FastMCPProxy
from fastmcp.tools.base import InputRequiredToolResult, ToolResult

from sealtrail.errors import RefusedError, UnavailableError
from sealtrail.guard.gate import Sandboxed
from sealtrail.integrations.runs import NO_SUCH_TOOL, AgentRun
from sealtrail.recorder import Call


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

    async def on_call_tool(
        self, context: MiddlewareContext[Any], call_next: Callable[..., Awaitable[ToolResult]]
    ) -> ToolResult:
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
        except (RefusedError, UnavailableError) as refusal:
            return ToolResult(str(refusal), is_error=True)
        mask = self._run.recorder.mask_result
        result.content = [_masked_block(block, mask) for block in result.content]
        result.structured_content = mask(result.structured_content)
        return result


def _note_ending(call: Call, result: ToolResult) -> None:
    texts = [getattr(block, "text", f"[{block.type}]") for block in result.content]
    call.result = "\n".join(texts) or result.structured_content
    if isinstance(result, InputRequiredToolResult):
        call.fail("The server asked the client for input, and the call may come again.")
    elif result.is_error:
        call.fail(call.result)


def _masked_block(block: Any, mask: Callable[[Any], Any]) -> Any:
    if hasattr(block, "resource"):
        return block.model_copy(update={"resource": _masked_block(block.resource, mask)})
    return block.model_copy(update={"text": mask(block.text)}) if hasattr(block, "text") else block
