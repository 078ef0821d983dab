"""Makes recorded copies of the tools that run on this machine."""

import copy
import inspect
import json
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from agents import ApplyPatchTool, CustomTool, FunctionTool, LocalShellTool, RunContextWrapper, ShellTool
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from sealtrail.errors import RefusedError
from sealtrail.integrations.runs import AgentRun, parsed
from sealtrail.recorder import Call


def recorded_tool(tool: Any, run: AgentRun) -> Any:
    if isinstance(tool, FunctionTool):
        return _function_tool(tool, run)
    if isinstance(tool, CustomTool):
        return _with(tool, on_invoke_tool=partial(_custom, tool, run))
    if isinstance(tool, ShellTool) and tool.executor:
        return _with(tool, executor=partial(_shell, tool, run))
    if isinstance(tool, LocalShellTool):
        return _with(tool, executor=partial(_local_shell, tool, run))
    if isinstance(tool, ApplyPatchTool):
        edits = {
            name: partial(_patch, tool, run, name) for name in ("create_file", "update_file", "delete_file")
        }
        return _with(tool, editor=SimpleNamespace(**edits))
    return tool


def _with(tool: Any, **changes: Any) -> Any:
    changed = copy.copy(tool)
    vars(changed).update(changes)
    return changed


async def _invoke(
    run: AgentRun, name: str, arguments: Any, call_id: str | None, start: Callable[[Call], Any]
) -> Any:
    try:
        async with run.acall(name, arguments, call_id) as call:
            result = start(call)
            call.result = await result if inspect.isawaitable(result) else result
    except RefusedError as refusal:
        return str(refusal)
    return run.recorder.mask_result(call.result)


def _function_tool(tool: FunctionTool, run: AgentRun) -> FunctionTool:
    async def on_error(call: Call, context: RunContextWrapper[Any], error: Exception) -> Any:
        call.fail(error)  # the SDK turns it into a result that looks like any other
        return await maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        def start(call: Call) -> Any:
            watched = set_function_tool_failure_error_function(copy.copy(tool), partial(on_error, call))
            return watched.on_invoke_tool(context, text)

        return await _invoke(run, tool.qualified_name, parsed(text), context.tool_call_id, start)

    async def needs_approval(context: RunContextWrapper[Any], arguments: Any, call_id: str) -> bool:
        """The SDK also asks a person if validation would change the arguments, which only `tool` can tell."""
        from agents.util._approvals import evaluate_function_tool_approval

        verdict = await evaluate_function_tool_approval(tool, context, json.dumps(arguments), call_id)
        return bool(verdict.outcome != "invoke")

    rule = needs_approval if callable(tool.needs_approval) else tool.needs_approval
    return _with(tool, on_invoke_tool=invoke, needs_approval=rule)


async def _custom(tool: CustomTool, run: AgentRun, context: ToolContext[Any], text: str) -> Any:
    return await _invoke(
        run, tool.name, {"input": text}, context.tool_call_id, lambda _: tool.on_invoke_tool(context, text)
    )


async def _shell(tool: ShellTool, run: AgentRun, request: Any) -> Any:
    # Each under `command`: the guard would take a bare list for the words of one command.
    arguments = {"commands": [{"command": command} for command in request.data.action.commands]}
    return await _invoke(run, tool.name, arguments, request.data.call_id, lambda _: tool.executor(request))


async def _local_shell(tool: LocalShellTool, run: AgentRun, request: Any) -> Any:
    arguments = request.data.action.model_dump(exclude_none=True)
    return await _invoke(run, tool.name, arguments, request.data.call_id, lambda _: tool.executor(request))


async def _patch(tool: ApplyPatchTool, run: AgentRun, method: str, edit: Any) -> Any:
    arguments = {"type": edit.type, "paths": list(filter(None, (edit.path, edit.move_to))), "diff": edit.diff}
    return await _invoke(
        run, tool.name, arguments, edit.call_id, lambda _: getattr(tool.editor, method)(edit)
    )
