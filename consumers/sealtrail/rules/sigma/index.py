"""Finds the rules that an event matches, at a cost that hardly grows with their number.

Each test, or list of alternatives, is one bit. All patterns on a field run as one RE2 set, and all its exact
values are one dictionary, so an event's bits take one step for each field that it has. Few combinations of
bits occur, so the rules that each satisfies are remembered.
"""

import ipaddress
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

import re2

from sealtrail.rules.sigma.fields import is_content, items, leaves, number_of, text_of
from sealtrail.rules.sigma.model import Condition, Test

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "eq": operator.eq,
    "neq": operator.ne,
}
MAX_PATTERN_BYTES = 8 << 20  # what RE2 may use for one set, or one pattern
_PATTERNS_IN_A_SET = 500
_MAX_REMEMBERED = 4096
_MAX_REMEMBERED_CHARS = 64
_MAX_ADDRESS_CHARS = 64

_ANCHOR = re.compile(r"(?<!\[)\^|\\\[\^|\$|\\[Az]")

_Node = int | tuple[str, list["_Node"]]  # a bit, or an operator and its parts


def pattern_options() -> Any:
    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = MAX_PATTERN_BYTES, False, True
    return options


class Index:
    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._bits: dict[frozenset[Test], int] = {}
        self._rules = [
            (number, node, _required(node)) for number, node in enumerate(map(self._node, conditions))
        ]
        bits_of: dict[Test, int] = defaultdict(int)
        for alternatives, bit in self._bits.items():
            for test in alternatives:
                bits_of[test] |= bit
        by_field: dict[str, dict[Test, int]] = defaultdict(dict)
        self._content_bits = 0
        for test, bits in bits_of.items():
            by_field[test.field][test] = bits
            if _needs_content(test):
                self._content_bits |= bits
        self._fields = {field: _FieldTests(tests) for field, tests in by_field.items()}
        self._comparisons = [(test, bits) for test, bits in bits_of.items() if test.kind == "field"]
        self._matches: dict[int, tuple[int, ...]] = {}

    def matches(self, found: Mapping[str, Any]) -> tuple[int, ...]:
        """The numbers of the conditions that hold for an event with these fields."""
        bits = self._bits_of(found)
        if (matches := self._matches.get(bits)) is None:
            if len(self._matches) >= _MAX_REMEMBERED:
                self._matches.clear()
            matches = self._matches[bits] = tuple(
                number
                for number, node, required in self._rules
                if bits & required == required and _holds(node, bits, bits)
            )
        return matches

    def matches_without_content(self, found: Mapping[str, Any]) -> tuple[tuple[int, ...], list[int]]:
        """The conditions that hold whatever the content was, and those that depend on it."""
        sure = self._bits_of({name: value for name, value in found.items() if not is_content(name)})
        possible = sure | self._content_bits
        holding = tuple(number for number, node, _ in self._rules if _holds(node, sure, possible))
        may_hold = (number for number, node, _ in self._rules if _holds(node, possible, sure))
        return holding, [number for number in may_hold if number not in holding]

    def _bits_of(self, found: Mapping[str, Any]) -> int:
        bits, fields = 0, self._fields
        for name, value in found.items():
            if (tests := fields.get(name)) is None:
                continue
            if type(value) is not str:
                bits |= tests.of_value(value)
            elif (known := tests.remembered.get(value)) is not None:
                bits |= known
            else:
                bits |= tests.of_text(value)
        for test, bit in self._comparisons:
            if test.field in found and _agree(
                found[test.field], found.get(test.operand[0]), *test.operand[1:]
            ):
                bits |= bit
        return bits

    def _node(self, condition: Condition) -> _Node:
        if isinstance(condition, Test):
            return self._bit([condition])
        if condition.operator != "or":
            return condition.operator, [self._node(part) for part in condition.parts]
        tests = [part for part in condition.parts if isinstance(part, Test)]
        parts = [self._node(part) for part in condition.parts if not isinstance(part, Test)]
        if tests:
            parts.insert(0, self._bit(tests))
        return parts[0] if len(parts) == 1 else ("or", parts)

    def _bit(self, alternatives: list[Test]) -> int:
        return self._bits.setdefault(frozenset(alternatives), 1 << len(self._bits))


def _needs_content(test: Test) -> bool:
    return is_content(test.field) or (test.kind == "field" and is_content(test.operand[0]))


def _required(node: _Node) -> int:
    """Bits without which the node cannot hold."""
    if isinstance(node, int):
        return node
    return sum({part for part in node[1] if isinstance(part, int)}) if node[0] == "and" else 0


def _holds(node: _Node, bits: int, bits_if_negated: int) -> bool:
    """The two sets of bits differ only where content is gone, and give a bound on the answer."""
    if isinstance(node, int):
        return bool(node & bits)
    if node[0] == "not":
        return not _holds(node[1][0], bits_if_negated, bits)
    results = (_holds(part, bits, bits_if_negated) for part in node[1])
    return all(results) if node[0] == "and" else any(results)


class _FieldTests:
    """All the tests on one field."""

    def __init__(self, tests: Mapping[Test, int]) -> None:
        operands: dict[str, dict[Any, int]] = defaultdict(dict)
        for test, bits in tests.items():
            operands[test.kind][test.operand] = bits
        self.remembered: dict[str, int] = {}
        self._exists = operands["exists"].get(None, 0)
        self._equals = operands["equals"]
        self._sets = _pattern_sets(sorted(operands["pattern"].items()))
        self._networks = [(ipaddress.ip_network(text), bits) for text, bits in operands["network"].items()]
        self._numbers = [
            (part, COMPARISONS[name], number, bits)
            for (part, name, number), bits in operands["number"].items()
        ]
        self._reads_text = bool(self._equals or self._sets)
        self._only_searches = bool(self._sets) and not (
            self._equals or self._networks or self._numbers or any(map(_ANCHOR.search, operands["pattern"]))
        )

    def of_value(self, value: Any) -> int:
        bits = self._exists
        if type(value) is dict and self._only_searches and "\\" not in (text := text_of(value)):
            return self.of_text(text)  # with no escape in it, it holds each leaf as it is
        if not isinstance(value, (list, dict)):
            return self.of_text(text_of(value)) if self._reads_text else bits | self._of_number(value)
        for leaf in leaves(value):
            known = self.remembered.get(text := text_of(leaf))
            bits |= self.of_text(text) if known is None else known
        if self._reads_text:  # so that a rule can also look for an object's keys
            for item in (value,) if type(value) is dict else items(value):
                if type(item) is dict:
                    bits |= self.of_text(text_of(item))
        return bits

    def of_text(self, text: str) -> int:
        bits = self._exists
        if self._equals:
            bits |= self._equals.get(text.lower(), 0)
        if self._sets:
            encoded = text.encode("utf-8", "replace")
            for patterns in self._sets:
                bits |= patterns.bits_of(encoded)
        if self._numbers:
            bits |= self._of_number(text)
        if self._networks and (address := _address(text)):
            for network, bit in self._networks:
                if address in network:
                    bits |= bit
        if len(text) <= _MAX_REMEMBERED_CHARS:
            if len(self.remembered) >= _MAX_REMEMBERED:
                self.remembered.clear()
            self.remembered[text] = bits
        return bits

    def _of_number(self, value: Any) -> int:
        bits, whole = 0, number_of(value)
        for part, compare, operand, bit in self._numbers:
            number = _time_part(value, part) if part else whole
            if number is not None and compare(number, operand):
                bits |= bit
        return bits


class _PatternSet:
    def __init__(self, patterns: Sequence[tuple[str, int]]) -> None:
        self._patterns = patterns
        self._bits = [*(bits for _, bits in patterns), 0]
        self._set = re2.Set.SearchSet(pattern_options())
        # A set that runs out of memory reports no match at all. This last pattern always matches, and so
        # tells that apart from a text that matches nothing.
        for pattern in (*(pattern for pattern, _ in patterns), r"\z"):
            self._set.Add(pattern)
        self._set.Compile()

    def bits_of(self, text: bytes) -> int:
        if (numbers := self._set.Match(text)) is None:
            return _OneByOne(self._patterns).bits_of(text)
        bits = 0
        for number in numbers:
            bits |= self._bits[number]
        return bits


class _OneByOne:
    def __init__(self, patterns: Sequence[tuple[str, int]]) -> None:
        self._patterns = [(re2.compile(text.encode(), pattern_options()), bits) for text, bits in patterns]

    def bits_of(self, text: bytes) -> int:
        found = 0
        for pattern, bits in self._patterns:
            if pattern.search(text):
                found |= bits
        return found


def _pattern_sets(patterns: Sequence[tuple[str, int]]) -> list[_PatternSet | _OneByOne]:
    if len(patterns) <= _PATTERNS_IN_A_SET:
        try:
            return [_PatternSet(patterns)] if patterns else []
        except re2.error:  # too large for one set
            if len(patterns) == 1:
                return [_OneByOne(patterns)]
    half = len(patterns) // 2
    return _pattern_sets(patterns[:half]) + _pattern_sets(patterns[half:])


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    if len(text) > _MAX_ADDRESS_CHARS:
        return None
    try:
        address = ipaddress.ip_address(text.strip("[] "))
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _time_part(value: Any, part: str) -> int | None:
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return None
    return moment.isocalendar().week if part == "week" else int(getattr(moment, part))


def _agree(value: Any, other: Any, starts_with: bool, ends_with: bool) -> bool:
    """Sigma's `fieldref`. With both flags set, the value contains the other."""
    texts, others = ({text_of(item).lower() for item in items(one)} for one in (value, other))
    if not starts_with and not ends_with:
        return not texts.isdisjoint(others)
    if starts_with and ends_with:
        # One search of all the texts for each of the others: two long lists must not cost their product.
        joined = "\0".join(texts)
        return bool(texts) and any(part in joined for part in others)
    sizes = {len(part) for part in others}
    return any(
        (text[:size] if starts_with else text[len(text) - size :]) in others
        for text in texts
        for size in sizes
        if size <= len(text)
    )
