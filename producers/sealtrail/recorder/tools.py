"""Wraps a function so that each call of it is recorded. The wrapper keeps its name, signature and kind."""

import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AsyncExitStack, ExitStack, aclosing, closing
from typing import Any

from sealtrail.errors import RefusedError
from sealtrail.guard.gate import Unnamed
from sealtrail.recorder.calls import Call

Tool = Callable[..., Any]


def name_of(tool: Tool) -> str:
    named = tool.func if isinstance(tool, functools.partial) else tool
    return getattr(named, "__name__", type(named).__name__)


def wrap(tool: Tool, new_call: Callable[[dict[str, Any]], Call]) -> Tool:
    try:
        signature = inspect.signature(tool)
    except ValueError:  # some built-in functions have none
        signature = inspect.Signature()

    def plain(*args: Any, **kwargs: Any) -> Any:
        try:
            call = new_call(_by_name(signature, args, kwargs)).begin()
        except RefusedError as refusal:
            hides_a_coroutine = inspect.iscoroutinefunction(inspect.unwrap(tool))
            return _awaitable(str(refusal)) if hides_a_coroutine else str(refusal)
        try:
            result = tool(*args, **kwargs)
        except BaseException as error:
            call.finish(error)
            raise
        if inspect.iscoroutine(result):  # an async tool behind a plain wrapper has yet to run
            return _to_its_end(call, lambda: result)
        call.result = result
        call.finish()
        return call.for_model(result)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        try:
            call = await new_call(_by_name(signature, args, kwargs)).abegin()
        except RefusedError as refusal:
            return str(refusal)
        return await _to_its_end(call, lambda: tool(*args, **kwargs))

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with ExitStack() as stack:
            try:
                call = stack.enter_context(new_call(_by_name(signature, args, kwargs)))
            except RefusedError as refusal:
                yield str(refusal)
                return None
            call.result = yield from _masked(tool(*args, **kwargs), call.for_model)
        return call.for_model(call.result)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        async with AsyncExitStack() as stack:
            try:
                call = await stack.enter_async_context(new_call(_by_name(signature, args, kwargs)))
            except RefusedError as refusal:
                yield str(refusal)
                return
            items = await stack.enter_async_context(aclosing(tool(*args, **kwargs)))
            step = items.asend(None)
            while True:  # what `yield from` does for a plain generator
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                shown = await call.afor_model(item)
                try:
                    step = items.asend((yield shown))
                except GeneratorExit:
                    raise
                except BaseException as thrown:
                    step = items.athrow(thrown)

    wrappers: list[tuple[Callable[[Any], bool], Tool]] = [
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isasyncgenfunction, async_generator),
        (inspect.isgeneratorfunction, generator),
    ]
    matching = (wrapper for is_kind, wrapper in wrappers if is_kind(tool) or is_kind(type(tool).__call__))
    return functools.wraps(tool)(next(matching, plain))


async def _to_its_end(call: Call, start: Callable[[], Awaitable[Any]]) -> Any:
    try:
        call.result = await start()
    except BaseException as error:
        call.finish(error)
        raise
    call.finish()
    return await call.afor_model(call.result)


async def _awaitable(result: str) -> str:
    return result


def _masked(items: Generator[Any, Any, Any], mask: Callable[[Any], Any]) -> Generator[Any, Any, Any]:
    """As `yield from items`, with each item masked."""
    step: Callable[[], Any] = items.__next__
    with closing(items):
        while True:
            try:
                item = step()
            except StopIteration as end:
                return end.value
            try:
                step = functools.partial(items.send, (yield mask(item)))
            except GeneratorExit:
                raise
            except BaseException as thrown:
                step = functools.partial(items.throw, thrown)


def _by_name(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError:  # the attempt is evidence too; the tool raises its own error
        return Unnamed(args=args, kwargs=kwargs)
    bound.apply_defaults()
    named: dict[str, Any] = {}
    for position, (name, value) in enumerate(bound.arguments.items()):
        if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD and named.keys().isdisjoint(
            value
        ):
            named.update(value)
        elif position or name not in ("self", "cls"):
            named[name] = value
    return named
