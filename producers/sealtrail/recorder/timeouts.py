"""Gives a tool a time limit."""

import contextvars
import functools
import inspect
import threading
from concurrent.futures import Future, wait
from typing import Any

from sealtrail.errors import ConfigError
from sealtrail.recorder.tools import Tool

MAX_TIMEOUT_SECONDS = 7 * 86_400


def with_timeout(tool: Tool, seconds: float) -> Tool:
    """Past the limit the call raises TimeoutError. Python can cancel a coroutine, but cannot end a thread."""
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, int | float)
        or not 0 < seconds <= MAX_TIMEOUT_SECONDS
    ):
        raise ConfigError("`timeout_seconds` must be a number above 0, and at most a week.")
    forms = (tool, type(tool).__call__)
    if any(inspect.isgeneratorfunction(form) or inspect.isasyncgenfunction(form) for form in forms):
        raise ConfigError("A generator cannot have `timeout_seconds`.", fix="Limit the loop that reads it.")
    late = f"The tool did not finish within {seconds:g} seconds"

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        import asyncio  # slow to import, and loaded already wherever this runs

        try:
            async with asyncio.timeout(seconds) as limit:
                return await tool(*args, **kwargs)
        except TimeoutError:
            if not limit.expired():
                raise
            raise TimeoutError(f"{late}, and was cancelled.") from None

    def plain(*args: Any, **kwargs: Any) -> Any:
        result: Future[Any] = Future()

        def work() -> None:
            try:
                result.set_result(tool(*args, **kwargs))
            except BaseException as error:
                result.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
        if not wait([result], seconds).done:
            raise TimeoutError(f"{late}, and may still be running.")
        return result.result()

    is_async = any(map(inspect.iscoroutinefunction, (*forms, inspect.unwrap(tool))))
    return functools.wraps(tool)(coroutine if is_async else plain)
