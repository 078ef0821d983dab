"""Judges the values of the objects and lists that a text holds, as if they were an event's own."""

from collections.abc import Iterable, Iterator

from sealtrail.privacy.finders.field_names import SECRET_MEANINGS, FieldNames
from sealtrail.privacy.finders.formats.nodes import Node, Object, Value
from sealtrail.privacy.finders.labels import bare_value
from sealtrail.privacy.finders.named_values import judge
from sealtrail.privacy.finders.scopes import Scope, holds_ids_as_keys, item_scopes, member_scopes
from sealtrail.privacy.finders.source_code import is_plain_data
from sealtrail.privacy.marks import Found


def values_in(nodes: Iterable[Node], text: str, scope: Scope, names: FieldNames) -> list[Found]:
    found = (
        one for node in nodes if not isinstance(node, Value) for one in _judged(node, text, scope, names)
    )
    return sorted(filter(None, found), key=lambda one: (one.start, -one.end))


def _judged(node: Node, text: str, scope: Scope, names: FieldNames) -> Iterator[Found | None]:
    if isinstance(node, Object):
        for (key, value), inner in zip(node.members, member_scopes(node.members, scope, names), strict=True):
            if scope.meaning and holds_ids_as_keys(scope) and isinstance(key, Value) and not inner.meaning:
                yield judge(scope.meaning, key, key.start, key.end)
                inner = Scope(scope.meaning) if isinstance(value, Object) else inner
            yield from _judged(value, text, inner, names)
    elif isinstance(node, list):
        for item, inner in zip(node, item_scopes(node, scope, names), strict=True):
            yield from _judged(item, text, inner, names)
    elif node is None:
        return
    elif scope.secret_part and node.style == "literal":
        start, end = scope.secret_part
        yield Found(node.start + start, node.end - (len(node) - end), "secret", node[start:end])
    elif scope.meaning and node.style == "literal":
        yield judge(scope.meaning, node, node.start, node.end, cut=node.cut)
    elif scope.meaning and is_plain_data(node, names):
        is_lower_case_name = scope.meaning == "name" and node.replace(" ", "").isalpha() and node.islower()
        if (
            scope.meaning in SECRET_MEANINGS
            or scope.meaning in ("personal", "address_part")
            or is_lower_case_name
        ):
            yield judge(scope.meaning, node, node.start, node.end)
        else:
            yield bare_value(text, scope.meaning, node.start, node.end)
