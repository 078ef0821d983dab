"""Copies an event's values quickly, so that it can be prepared later while the agent changes them."""

import copy
from typing import Any

from sealtrail.events.schema import Event
from sealtrail.writer.prepare import field_shapes
from sealtrail.writer.values import Converter, Json

MAX_COPIED_VALUES = 2000  # a few milliseconds
_MAX_COPIED_BYTES = 64 * 1024
_SCALARS = frozenset({int, float, bool, type(None)})


class _TooLarge(BaseException):  # a Converter takes any Exception for the value's own
    pass


class _Copier(Converter):
    def __init__(self) -> None:
        super().__init__()
        self.values = 0
        self.size = 0

    def convert(self, value: object) -> Json:
        self.values += 1
        if self.values > MAX_COPIED_VALUES:
            raise _TooLarge
        if type(value) is str or type(value) is bytes or type(value) is bytearray:
            self.size += len(value)
            if len(value) > _MAX_COPIED_BYTES:  # slow to convert; the later pass does it
                return bytes(value) if isinstance(value, bytearray) else value
        return super().convert(value)


def snapshot(event: Event) -> int:
    """Replace the event's values by copies, and return roughly how many bytes it holds."""
    shapes = field_shapes(event["kind"])
    size = 0
    for name, value in event.items():
        if type(value) is str:
            size += len(value)
        elif type(value) not in _SCALARS and shapes.get(name) in ("json", "text", "list"):
            copier = _Copier()
            try:
                plain = copier.convert(value)
                # What could not be read is left to the later pass, which marks the event for it.
                event[name] = plain if copier.complete else _outermost(value)
            except _TooLarge:
                event[name] = _outermost(value)
            size += copier.size + 64 * copier.values
    return size


def _outermost(value: Any) -> Any:
    return copy.copy(value) if type(value) in (dict, list, set) else value
