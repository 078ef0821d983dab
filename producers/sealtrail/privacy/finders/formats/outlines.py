"""YAML, and any other lines of "Name: value" whose indentation shows what belongs to what."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sealtrail.privacy.finders.formats.brackets import STRING
from sealtrail.privacy.finders.formats.nodes import MAX_DEPTH, Node, Object, Value
from sealtrail.privacy.finders.normalized_text import unescape
from sealtrail.privacy.finders.patterns import lazy_pattern

_CODE_WORDS = "if|elif|else|for|while|with|class|def|case|try|except|match|return|lambda|async"
_LINE = lazy_pattern(
    r"""(?:^|(?<=["'])(?=[\w-]{1,64}+:[ \r\n]))(?P<indent>[ \t]*+)(?P<dash>[-*] ++)?"""
    rf"""(?:(?!(?:{_CODE_WORDS})\b)(?P<key>[\w.-]{{1,64}}+(?: [\w.-]{{1,32}}+){{0,3}}):"""
    rf"""(?:[ \t]++|(?=\r?$)))?"""
    r"(?P<rest>(?>(?:[^\r\n\"']++|[\"'](?![\w-]{1,64}+:[ \r\n]))*))",
    re.MULTILINE,
)
_STRING = lazy_pattern(STRING)
_BLOCK = lazy_pattern(r"[|>][+-]?\d?[+-]?")
# A comment, or the end of the JSON string that holds the outline.
_AFTER_VALUE = lazy_pattern(r""" #|["'](?=[,:;)\]}]|\Z)""")
_AFTER_STRING = lazy_pattern(r"""\s*+(?:[#,"'}]|\Z)""")
_TAG = lazy_pattern(r"(?:[!&][\w!-]+ +)?")


class _Line(NamedTuple):
    indent: int
    is_item: bool
    key: str
    start: int
    end: int


def outlines(text: str) -> Iterator[Node]:
    lines = []
    for line in _LINE.finditer(text):
        indent, (start, end) = len(line["indent"]), line.span("rest")
        if line["dash"]:
            lines.append(_Line(indent, True, "", start, start))
        if line["key"] or line["rest"].strip():
            lines.append(_Line(indent + len(line["dash"] or ""), False, line["key"] or "", start, end))
    reader = _Reader(text, lines)
    while reader.position < len(lines):
        yield reader.block(0)


class _Reader:
    def __init__(self, text: str, lines: list[_Line]) -> None:
        self.position = 0
        self._text = text
        self._lines = lines

    def block(self, depth: int) -> Node:
        """The lines from here on that stand at this one's indentation, and all that is under them."""
        first = self._lines[self.position]
        if not first.key and not first.is_item:
            self.position += 1
            return self._value(first)
        members: list[tuple[str, Node]] = []
        while (line := self._next()) and line.indent == first.indent and line.is_item == first.is_item:
            if not line.key and not line.is_item:
                break
            self.position += 1
            members.append((line.key, self._under(line, depth)))
        return [value for _, value in members] if first.is_item else Object(members)

    def _under(self, line: _Line, depth: int) -> Node:
        rest, following = self._text[line.start : line.end].strip(), self._next()
        if _BLOCK.fullmatch(rest):
            return self._block_scalar(line)
        if rest and not rest.startswith("#"):
            return self._value(line)
        if following is None or depth >= MAX_DEPTH:
            return None
        is_list = following.is_item and not line.is_item and following.indent == line.indent
        return self.block(depth + 1) if is_list or following.indent > line.indent else None

    def _block_scalar(self, parent: _Line) -> Node:
        first = self.position
        while (line := self._next()) and line.indent > parent.indent:
            self.position += 1
        inside = self._lines[first : self.position]
        if not inside:
            return None
        if any(line.key for line in inside):  # a file within a file, which is also read in its own right
            self.position = first
        start = self._text.rfind("\n", 0, inside[0].start) + 1 + inside[0].indent
        end = self._end_of(inside[-1].start, inside[-1].end)
        return Value(self._text[start:end], start, end)

    def _value(self, line: _Line) -> Node:
        tag = _TAG.match(self._text, line.start, line.end)
        start = tag.end() if tag else line.start
        if string := _STRING.match(self._text, start, line.end):
            is_cut = not string["closed"] and line.end == len(self._text)
            is_whole = string["closed"] and _AFTER_STRING.match(self._text, string.end(), line.end)
            value = Value(unescape(string["inside"]), *string.span("inside"), cut=is_cut)
            return value if is_cut or is_whole else None
        end = self._end_of(start, line.end)
        return Value(self._text[start:end], start, end, "bare")

    def _end_of(self, start: int, end: int) -> int:
        after = _AFTER_VALUE.search(self._text, start, end)
        return start + len(self._text[start : after.start() if after else end].rstrip())

    def _next(self) -> _Line | None:
        return self._lines[self.position] if self.position < len(self._lines) else None
