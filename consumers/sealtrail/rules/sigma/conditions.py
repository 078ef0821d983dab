"""Turns pySigma's tree of a rule into a `Condition`, and refuses what it cannot evaluate."""

import re
from collections.abc import Iterable
from typing import Any, Literal

import re2
from sigma import conditions, types
from sigma.rule import SigmaRule

from sealtrail.base.text import closest, cut
from sealtrail.errors import ConfigError
from sealtrail.events.schema import kinds
from sealtrail.rules.sigma.fields import check_field, text_of
from sealtrail.rules.sigma.index import pattern_options
from sealtrail.rules.sigma.model import KEYWORDS, Condition, Logic, Test, fields_in

_ANY = types.SpecialChars.WILDCARD_MULTI
_IS_A_CALL = Test("kind", "equals", "tool_call")
# A call is an intent and an outcome, or one event for both. Each of the first two takes it exactly once.
CATEGORIES: dict[str, Condition] = {
    "call": Logic("and", (_IS_A_CALL, Logic("not", (Test("intent_id", "exists"),)))),
    "outcome": Logic("and", (_IS_A_CALL, Logic("not", (Test("execution_status", "equals", "started"),)))),
    **{kind: Test("kind", "equals", kind) for kind in kinds()},
}


def condition_of(rule: SigmaRule) -> Condition:
    condition = _join("or", (_convert(one.parsed) for one in rule.detection.parsed_condition))
    for field in sorted(fields_in(condition) - {KEYWORDS}):
        check_field(field)
    category = CATEGORIES.get((rule.logsource.category or "").lower())
    return _join("and", (category, condition)) if category else condition


def hint(typed: str, known: Iterable[str]) -> str:
    return f" Did you mean `{meant}`?" if (meant := closest(typed, known)) else ""


def _join(operator: Literal["and", "or"], parts: Iterable[Condition]) -> Condition:
    flat: list[Condition] = []
    for part in parts:
        flat += part.parts if isinstance(part, Logic) and part.operator == operator else (part,)
    return flat[0] if len(flat) == 1 else Logic(operator, tuple(flat))


def _not(condition: Condition) -> Condition:
    return Logic("not", (condition,))


def _convert(node: Any) -> Condition:
    match node:
        case conditions.ConditionAND():
            return _join("and", map(_convert, node.args))
        case conditions.ConditionOR():
            return _join("or", map(_convert, node.args))
        case conditions.ConditionNOT():
            return _not(_convert(node.args[0]))
        case conditions.ConditionFieldEqualsValueExpression():
            return _test(node.field, node.value)
        case conditions.ConditionValueExpression():
            return _keyword(node.value)
    raise ConfigError("A part of its condition is empty.")


def _keyword(value: Any) -> Condition:
    match value:
        case types.SigmaExpansion():
            return _join("or", map(_keyword, value.values))
        case types.SigmaString():
            return _wildcards(
                KEYWORDS, [_ANY, *_parts(value), _ANY], isinstance(value, types.SigmaCasedString)
            )
        case types.SigmaNumber() | types.SigmaBool():
            return _wildcards(KEYWORDS, [_ANY, text_of(value.to_plain()), _ANY], False)
        case types.SigmaRegularExpression():
            return _test(KEYWORDS, value)
    raise ConfigError("A keyword must be a text, a number or a regular expression.", fix="Name a field.")


def _test(field: str, value: Any) -> Condition:
    match value:
        case types.SigmaExpansion():
            return _join("or", (_test(field, one) for one in value.values))
        case types.SigmaNull():
            return _not(Test(field, "exists"))
        case types.SigmaExists():
            return Test(field, "exists") if value.exists else _not(Test(field, "exists"))
        case types.SigmaString():
            return _string(field, _parts(value), isinstance(value, types.SigmaCasedString))
        case types.SigmaTimestampPart():
            return _number(field, "eq", value)
        case types.SigmaNumber() | types.SigmaBool():
            return Test(field, "equals", text_of(value.to_plain()))
        case types.SigmaCompareExpression():
            return _number(field, value.op.name.lower(), value.number)
        case types.SigmaRegularExpression():
            flags = "".join(sorted(value.sigma_to_re_flag[flag] for flag in value.flags))
            _parts(value.regexp)
            return _pattern(field, (f"(?{flags})" if flags else "") + value.regexp.to_plain_regex())
        case types.SigmaCIDRExpression():
            return Test(field, "network", str(value.network))
        case types.SigmaFieldReference():
            return Test(field, "field", (value.field, value.starts_with, value.ends_with))
    raise ConfigError(f"The value of `{field}` is a {type(value).__name__}, which is not supported.")


def _number(field: str, operator: str, number: types.SigmaNumber) -> Test:
    part = number.timestamp_part.name.lower() if isinstance(number, types.SigmaTimestampPart) else ""
    return Test(field, "number", (part, operator, number.number))


def _parts(value: types.SigmaString) -> list[Any]:
    for part in value.s:
        if isinstance(part, types.Placeholder):
            raise ConfigError(
                f"The modifier `expand` needs a value for the placeholder %{part.name}%.",
                fix="Write the values out, or give them in a pipeline with `value_placeholders`.",
            )
    return list(value.s)


def _string(field: str, parts: list[Any], cased: bool) -> Condition:
    if not all(isinstance(part, str) for part in parts):
        return _wildcards(field, parts, cased)
    text = "".join(parts)
    if not text and "." not in field:  # an event's own field is absent when it is empty
        return _not(Test(field, "exists"))
    return _wildcards(field, parts, cased) if cased else Test(field, "equals", text.lower())


def _wildcards(field: str, parts: list[Any], cased: bool) -> Test:
    start, end = r"\A", r"\z"
    while parts and parts[0] is _ANY:
        start, parts = "", parts[1:]
        end = end if parts else ""
    while parts and parts[-1] is _ANY:
        end, parts = "", parts[:-1]
    body = "".join(
        _escaped(part) if isinstance(part, str) else ".*" if part is _ANY else "." for part in parts
    )
    return _pattern(field, f"(?{'s' if cased else 'is'}){start}{body}{end}")


def _escaped(text: str) -> str:
    return re.sub(r"[^0-9A-Za-z]", lambda found: f"\\x{{{ord(found[0]):x}}}", text)


def _pattern(field: str, pattern: str) -> Test:
    try:
        re2.compile(pattern, pattern_options())
    except re2.error:
        raise ConfigError(f"The pattern {cut(pattern, 80)} is too large.", fix="Split it up.") from None
    return Test(field, "pattern", pattern)
