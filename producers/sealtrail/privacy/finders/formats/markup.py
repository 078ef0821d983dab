"""XML and HTML. An element is an object of its attributes and children, and its text is its `value`."""

import re
from collections.abc import Iterator

from sealtrail.privacy.finders.formats.nodes import MAX_DEPTH, Node, Object, Value
from sealtrail.privacy.finders.patterns import lazy_pattern

_TAG = lazy_pattern(
    r"<(?P<closing>/)?(?:[\w-]{1,32}+:)?(?P<name>[^\W\d][\w.-]{0,64}+)(?P<attributes>\s[^<>]*+|/)?>"
    r"(?:\s*+<!\[CDATA\[(?P<data>(?>(?:[^\]<]++|\](?!\]>)|<(?!!\[))*))|\s*+(?P<text>[^<]*+))"
)
_ATTRIBUTE = lazy_pattern(r"""(?<![\w.-])([\w.-]++)\s?=\s?(?:"([^"]*+)"|'([^']*+)')""")


def elements(text: str) -> Iterator[Node]:
    root = Object()
    open_elements = [("", root)]
    for tag in _TAG.finditer(text):
        name = tag["name"]
        if tag["closing"]:
            names = [opened for opened, _ in open_elements]
            if name in names:
                del open_elements[len(names) - 1 - names[::-1].index(name) :]
            continue
        element = Object(_attributes(text, tag))
        is_empty = (tag["attributes"] or "").endswith("/")
        content = None if is_empty else _content(text, tag)
        if content and element.members:
            element.members.append(("value", content))
        open_elements[-1][1].members.append((name, element if element.members or not content else content))
        if not is_empty and len(open_elements) < MAX_DEPTH:
            open_elements.append((name, element))
    yield root


def _attributes(text: str, tag: re.Match[str]) -> list[tuple[str, Node]]:
    pairs = _ATTRIBUTE.finditer(text, *tag.span("attributes")) if tag["attributes"] else ()
    return [(pair[1], Value(pair[pair.lastindex or 2], *pair.span(pair.lastindex or 2))) for pair in pairs]


def _content(text: str, tag: re.Match[str]) -> Value | None:
    """In `login <password> now` nothing closes the tag, and what follows it is not its content."""
    group = "text" if tag["data"] is None else "data"
    start, content = tag.start(group), tag[group].rstrip()
    is_cut = tag.end() == len(text) and text[start - 1] == ">"
    is_closed = group == "data" or text.startswith("</", tag.end()) or text[tag.end() : tag.end() + 2] == "<"
    if not content or not (is_closed or is_cut):
        return None
    return Value(content, start, start + len(content), cut=is_cut)
