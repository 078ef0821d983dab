"""Finds what is valid in a rule, but probably not what its author meant."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from sigma.rule import SigmaRule

from sealtrail.rules.sigma.conditions import CATEGORIES, hint
from sealtrail.rules.sigma.correlations import Compiled
from sealtrail.rules.sigma.fields import INTENT_FIELDS, OUTCOME_FIELDS, event_fields, is_content
from sealtrail.rules.sigma.model import Condition, Correlation, Detection, Logic, Test, fields_in, tests_in

# A rule on one of these matches only a call's intent, or only its outcome.
_TELL_CALLS_APART = {"execution_status", *INTENT_FIELDS, *OUTCOME_FIELDS}
# What is known of each form of a call: a field's value, or None if it is absent.
_Known = Mapping[str, str | None]
_ANY_CALL: _Known = {"kind": "tool_call"}
_HALVES: tuple[_Known, ...] = (
    {**_ANY_CALL, **dict.fromkeys(OUTCOME_FIELDS), "execution_status": "started"},
    *(
        {**_ANY_CALL, **dict.fromkeys(INTENT_FIELDS), "execution_status": status, "intent_id": "its id"}
        for status in ("success", "failure", "rejected")
    ),
)
_BOTH_HALVES = (
    "fields of both halves of a call, so it misses each live call that runs. The intent (`category: call`) "
    "has the arguments, hosts and credentials. The outcome (`category: outcome`) has the status, result, "
    "duration and cost. A `temporal_ordered` correlation can join a rule on each."
)
# `@example.com`, as it is or as a pattern spells it
_MAIL_DOMAIN = re.compile(r"(?:@|\\x\{40\})[a-z0-9][\w\\{}-]{0,200}(?:\.|\\x\{2e\})[a-z]{2}", re.IGNORECASE)


def about_detection(rule: SigmaRule, condition: Condition) -> Iterator[str]:
    if (category := rule.logsource.category) and category.lower() not in CATEGORIES:
        guess = hint(category, CATEGORIES)
        yield f"The category `{category}` is unknown, so the rule reads every event.{guess}"
    words = re.findall(r"[^\s()]+", " ".join(rule.detection.condition))
    for name in map(str, rule.detection.detections):
        if "them" not in words and not any(fnmatchcase(name, word) for word in words):
            yield f"Its condition does not use `{name}`."
    for test in tests_in(condition):
        avro = event_fields().get(test.field)
        symbols = avro.get("symbols") if isinstance(avro, dict) else None
        if symbols and test.kind == "equals" and test.operand not in symbols:
            yield f"`{test.field}` is never `{test.operand}`. It is one of {', '.join(symbols)}."
        if "*" in test.field or "[" in test.field:
            yield (
                f"`{test.field}` is taken letter for letter. Write `arguments` for any argument, and "
                "`arguments.argv.0` for an item of a list."
            )
        if is_content(test.field) and isinstance(test.operand, str) and _MAIL_DOMAIN.search(test.operand):
            yield (
                "An e-mail address is recorded as `[email:...]`, so the rule sees only those that the "
                "setting privacy.keep_addresses names."
            )
    if _needs_both_halves(condition):
        yield f"It needs {_BOTH_HALVES}"


def about_correlation(correlation: Correlation, sources: Sequence[Compiled]) -> Iterator[str]:
    for source, used in zip(sources, correlation.inputs, strict=True):
        if not isinstance(source, Detection):
            continue
        title, condition = source.heading.title, source.condition
        roots = {name.split(".")[0] for name in (*fields_in(condition), *used.group_by)}
        if correlation.type == "event_count" and "tool_name" in roots and not roots & _TELL_CALLS_APART:
            yield (
                f'"{title}" matches both the intent and the outcome of a call, so a call '
                "can count twice. Add `category: call` to that rule's logsource."
            )
        needed = [Test(name, "exists") for name in (*used.group_by, used.field) if name]
        if _needs_both_halves(Logic("and", (condition, *needed))) and not _needs_both_halves(condition):
            yield f'With "{title}", it needs {_BOTH_HALVES}'


def _needs_both_halves(condition: Condition) -> bool:
    """A refused or imported call is one event with both, so a rule that asks for those is in order."""
    if any(
        test.field in ("captured", "rejection_reason") or test == ("execution_status", "equals", "rejected")
        for test in tests_in(condition)
    ):
        return False
    could_match = _holds(condition, _ANY_CALL) is not False
    return could_match and all(_holds(condition, half) is False for half in _HALVES)


def _holds(condition: Condition, known: _Known) -> bool | None:
    """None if that depends on what is not known."""
    if isinstance(condition, Test):
        if (root := condition.field.split(".")[0]) not in known:
            return None
        if known[root] is None or condition.kind == "exists":
            return known[root] is not None
        is_decided = condition.kind == "equals" and root != "intent_id"
        return known[root] == condition.operand if is_decided else None
    parts = {_holds(part, known) for part in condition.parts}
    if condition.operator == "not":
        return None if None in parts else True not in parts
    deciding = condition.operator == "or"
    return deciding if deciding in parts else None if None in parts else not deciding
