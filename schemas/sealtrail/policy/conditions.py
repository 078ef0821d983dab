"""The `when` of an approval rule. A call is spared its approval only if its arguments are plainly in bounds.

The guard tests raw arguments. `verify` and the detectors test recorded ones, in which a value may be hidden.
"""

import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any

from msgspec import Meta, Struct

from sealtrail.policy.arguments import SEQUENCES, members_of, parts_of

# What redaction, hashing and cutting leave in place of a value.
_MARK = re.compile(r"\[(?:[a-z_]{1,20}(?::[a-z2-7]{16})?\]|(?:cut|hashed|withheld): )")
_ONE_ADDRESS = re.compile(r"\[(?:email|phone)(?::[a-z2-7]{16})?\]")
_ADDRESS_SIGN = re.compile(r"@|(?<!\S)\+[0-9]")  # each mail address or international number has one
_SEPARATOR = re.compile(r"[,;\r\n]")
_DECIMAL = re.compile(r"-?[0-9]{1,400}(?:\.[0-9]{1,400})?(?:E[+-][0-9]{1,4})?")
_HIDDEN = object()
_AMBIGUOUS = object()  # some tools read `Amount` as `amount`, and others ignore it

_Path = Annotated[str, Meta(pattern=r"\A[^.\s](?:\.?[^.\n])*\Z", max_length=256)]


class Condition(Struct, frozen=True):
    argument: _Path | Annotated[list[_Path], Meta(min_length=1, max_length=16)]
    above: int | float | None = None
    below: int | float | None = None
    more_items_than: Annotated[int, Meta(ge=0)] | None = None
    other_than: Annotated[list[str | int | bool], Meta(min_length=1)] | None = None

    @property
    def paths(self) -> list[str]:
        return [self.argument] if isinstance(self.argument, str) else self.argument

    def mistake(self) -> str | None:
        bounds = [bound for bound in (self.above, self.below) if bound is not None]
        if bool(bounds) + (self.more_items_than is not None) + (self.other_than is not None) != 1:
            return "give each condition one test: `above` or `below`, `more_items_than`, or `other_than`."
        if any(isinstance(bound, float) and not math.isfinite(bound) for bound in bounds):
            return "`above` and `below` take a finite number."
        if len(self.paths) > 1 and self.more_items_than is None:
            return "only `more_items_than` adds up several arguments. Give each a condition of its own."
        return None

    def holds(self, arguments: Any, *, recorded: bool = False) -> bool | None:
        """Whether this asks for the approval. None if recorded arguments no longer show it."""
        values = [_value_at(arguments, path, recorded) for path in self.paths]
        if self.more_items_than is not None:
            return _has_more_items(values, self.more_items_than, recorded)
        [value] = values
        if value is _HIDDEN or (recorded and is_hidden(value)):
            return None
        if self.other_than is not None:
            return not any(type(value) is type(one) and value == one for one in self.other_than)
        if recorded and isinstance(value, str) and _DECIMAL.fullmatch(value):
            # A Decimal is recorded as text. The guard spares a small Decimal, but never a text.
            return self._is_out_of_bounds(Decimal(value)) or None
        return (number := _number(value)) is None or self._is_out_of_bounds(number)

    def in_words(self, arguments: Any) -> str:
        """Why it holds for these raw arguments, for a reviewer. It quotes none of them."""
        values, name = [_value_at(arguments, path, False) for path in self.paths], ", ".join(self.paths)
        if values[0] is None:
            return f"{self.paths[0]} is missing"
        for path, value in zip(self.paths, values, strict=True):
            if value is _AMBIGUOUS:
                return f"{path} is also spelt another way"
        if self.other_than is not None:
            return f"{name} is other than {' or '.join(map(str, self.other_than))}"
        if self.more_items_than is not None:
            if sum(_counts(values, False), 0.0) == math.inf:
                return f"{name} cannot be counted"
            return f"there are more than {self.more_items_than} in {name}"
        if (number := _number(values[0])) is None:
            return f"{name} is not a number"
        is_above = self.above is not None and number > Decimal(str(self.above))
        return f"{name} is above {self.above}" if is_above else f"{name} is below {self.below}"

    def _is_out_of_bounds(self, number: Decimal) -> bool:
        return (self.above is not None and number > Decimal(str(self.above))) or (
            self.below is not None and number < Decimal(str(self.below))
        )


def _value_at(value: Any, path: str, recorded: bool) -> Any:
    """None if it is missing."""
    for name in path.split("."):
        if (members := members_of(value)) is None:
            return _HIDDEN if recorded and is_hidden(value) else None
        if any(isinstance(key, str) and key != name and key.casefold() == name.casefold() for key in members):
            return _AMBIGUOUS
        if name not in members:
            return _HIDDEN if recorded and any(map(is_hidden, members)) else None
        value = members[name]
    return value.value if isinstance(value, Enum) else value


def is_hidden(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "$cut" in value
    return isinstance(value, str) and (value == "$cut" or _MARK.search(value) is not None)


def _number(value: Any) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    # A float counts as it is written, so that 0.1 is not above 0.1.
    number = Decimal(float.__repr__(value)) if isinstance(value, float) else Decimal(value)
    return number if number.is_finite() else None


def _has_more_items(values: list[Any], limit: int, recorded: bool) -> bool | None:
    if values[0] is None:
        return True
    counts = list(_counts(values, recorded))
    if sum(count for count in counts if not math.isnan(count)) > limit:
        return True
    return None if any(map(math.isnan, counts)) else False


def _counts(values: list[Any], recorded: bool) -> Iterator[float]:
    """How many each item stands for: infinity if it is not understood, and NaN if it is hidden."""
    for value in values:
        is_list = isinstance(value, SEQUENCES)
        for item in value if is_list else () if value is None else [value]:
            shown = _ONE_ADDRESS.sub("@", item) if recorded and isinstance(item, str) else item
            if item is _HIDDEN or (recorded and is_hidden(shown)):
                yield from (1, math.nan) if is_list else (math.nan,)
            elif isinstance(shown, str):  # one text can hold many addresses
                parts = sum(bool(part.strip()) for part in _SEPARATOR.split(shown))
                yield max(parts, len(_ADDRESS_SIGN.findall(shown)))
            elif is_list and (isinstance(item, int | float) or members_of(item) is not None):
                text = " ".join(part for part in parts_of(item) if isinstance(part, str))
                yield max(1, text.count("@") + (text.count("[email") if recorded else 0))  # it may be a group
            else:
                yield math.inf
