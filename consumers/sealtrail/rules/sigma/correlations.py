"""Turns pySigma's correlation rule into a `Correlation`, and refuses what it cannot evaluate."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from sigma.correlations import SigmaCorrelationCondition, SigmaCorrelationRule

from sealtrail.errors import ConfigError
from sealtrail.rules.sigma.conditions import hint
from sealtrail.rules.sigma.fields import check_field, is_content
from sealtrail.rules.sigma.model import Correlation, Detection, Heading, Input, key_of

TYPES = ("event_count", "value_count", "value_sum", "value_avg", "temporal", "temporal_ordered")
MAX_SPAN_DAYS = 31
MAX_GROUP_FIELDS = 8
MAX_INPUTS = 32
MAX_DEPTH = 4
_KEYS = ("type", "rules", "group-by", "timespan", "condition", "aliases", "generate")

Compiled = Detection | Correlation


def check_keys(section: Any) -> None:
    """pySigma passes over a key that it does not know, and `group_by` would then group by nothing."""
    for key in section if isinstance(section, dict) else ():
        if key == "field":
            raise ConfigError("`field` belongs in the condition, as in `{field: tool_name, gte: 5}`.")
        if key not in _KEYS:
            raise ConfigError(f"A correlation has no key `{key}`.{hint(str(key), _KEYS)}")


def correlation_of(
    rule: SigmaCorrelationRule, heading: Heading, sources: Sequence[tuple[set[str], Compiled]]
) -> Correlation:
    """`sources` are the rules that it names, in order, each with its name and id."""
    kind, condition = rule.type.name.lower(), _condition(rule, len(sources))
    if rule.timespan.seconds > MAX_SPAN_DAYS * 86_400:
        raise ConfigError(f"Its timespan is over {MAX_SPAN_DAYS} days.", fix="M is months, and m is minutes.")
    group_by = tuple(rule.group_by or ())
    if len(group_by) > MAX_GROUP_FIELDS or not 0 < len(sources) <= MAX_INPUTS:
        raise ConfigError(
            f"A correlation names 1 to {MAX_INPUTS} rules, and groups by at most {MAX_GROUP_FIELDS} fields."
        )
    field = condition.fieldref
    if field is not None and not (isinstance(field, str) and kind.startswith("value_")):
        raise ConfigError("`field` must be one field's name, and belongs to the types `value_...`.")
    aliases = {
        alias.alias: {str(target.reference): str(name) for target, name in alias.mapping.items()}
        for alias in rule.aliases
    }
    inputs = tuple(_input(kind, group_by, field, aliases, *source) for source in sources)
    depth = max(source.depth + 1 if isinstance(source, Correlation) else 0 for _, source in sources)
    if depth >= MAX_DEPTH:
        raise ConfigError(f"Correlations can be chained at most {MAX_DEPTH} deep.")
    logic = (kind, rule.timespan.seconds * 1000, condition.op.name.lower(), float(condition.count))
    heading = msgspec.structs.replace(heading, key=key_of(heading.title, logic, inputs))
    hidden = _hidden([*group_by, *filter(None, [field])], inputs, [source for _, source in sources])
    return Correlation(heading, *logic, group_by, field, inputs, hidden, depth)


def _hidden(names: Sequence[str], inputs: Sequence[Input], sources: Sequence[Compiled]) -> tuple[str, ...]:
    hidden = []
    for place, name in enumerate(names):
        own = [
            (source, (*one.group_by, one.field)[place] or "")
            for one, source in zip(inputs, sources, strict=True)
        ]
        chained = {field in source.hidden for source, field in own if isinstance(source, Correlation)}
        if True in chained or any(
            is_content(field) for source, field in own if isinstance(source, Detection)
        ):
            if False in chained:
                raise ConfigError(f"`{name}` is content for one of its rules, and not for a correlation.")
            hidden.append(name)
    return tuple(hidden)


def _condition(rule: SigmaCorrelationRule, rule_count: int) -> SigmaCorrelationCondition:
    kind, condition = rule.type.name.lower(), rule.condition
    if kind not in TYPES:
        raise ConfigError(f"The correlation type `{kind}` is not supported.", fix=f"Use {', '.join(TYPES)}.")
    if not isinstance(condition, SigmaCorrelationCondition):
        raise ConfigError(
            "A correlation's condition with `and`, `or` or `not` is not supported.",
            fix="List the rules that must all match, and leave the condition out.",
        )
    operator = condition.op.name.lower()
    if operator in ("lt", "lte", "neq") and kind not in ("value_sum", "value_avg"):
        raise ConfigError(
            f"The condition `{operator}` is not supported for {kind}: it would hold at every first event.",
            fix="Use gt, gte or eq.",
        )
    if condition.percentile is not None:
        raise ConfigError("`percentile` is not supported.")
    needed = condition.count + (operator == "gt")
    if kind == "temporal_ordered" and needed != rule_count:
        raise ConfigError("temporal_ordered needs all its rules to match.", fix="Leave the condition out.")
    if kind == "temporal" and needed > rule_count:
        raise ConfigError(f"Its condition can never hold, since it names only {rule_count} rules.")
    return condition


def _input(
    kind: str,
    group_by: tuple[str, ...],
    field: str | None,
    aliases: Mapping[str, Mapping[str, str]],
    names: set[str],
    source: Compiled,
) -> Input:
    def resolved(name: str) -> str:
        meant = next((own for rule, own in aliases.get(name, {}).items() if rule in names), None)
        if name in aliases and meant is None:
            raise ConfigError(f'The alias `{name}` gives no field for "{source.heading.title}".')
        name = meant or name
        if isinstance(source, Detection):
            check_field(name)
        elif name not in source.group_by:
            raise ConfigError(f'It uses `{name}`, by which "{source.heading.title}" does not group.')
        return name

    if isinstance(source, Correlation) and kind in ("value_sum", "value_avg"):
        raise ConfigError(f"{kind} over another correlation is not supported.")
    return Input(source.heading.key, tuple(map(resolved, group_by)), field and resolved(field))
