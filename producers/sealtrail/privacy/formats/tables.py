"""CSV, TSV, and the tables that Markdown and database shells draw. Each row is an object."""

import re
from collections.abc import Callable, Iterator

from sealtrail.privacy.formats.nodes import Node, Object, Value

_MAX_WRAPPED_LINES = 3  # a long row may go on over this many lines
_NAME = r"""(?:[^\W\d][\w.-]{0,40}+(?: [\w.-]{1,20}+){0,3}|"[^\W\d][\w .-]{0,40}+")"""
_HEADER = re.compile(
    rf"""(?:^|(?<=: ["'])|(?<=:["']))\ufeff?(?P<cells>{_NAME}(?P<comma>[,;\t]){_NAME}(?:"""
    rf"""(?P=comma){_NAME}){{0,200}}"""
    rf"|[ |]*+{_NAME}(?: *+\| *+{_NAME}){{1,200}}[ |]*+)\r?$",
    re.MULTILINE,
)
_ROW = re.compile(
    r"""\s*?\n(?P<cells>(?>(?:[^\r\n"]++|"(?![,:}\]] ?["'{]|\}|\Z)"""
    r"""|(?<=[^\s,;"])"(?=[,;]"[^\r\n]*"\r?(?:\n|\Z)))+))"""
)
_RULER = re.compile(r"[\s|+:=-]*")
_CELLS = {
    mark: re.compile(
        rf"""[ ]*+(?:"(?P<quoted>(?>(?:[^"]|"")*))"?[ ]*+|(?P<plain>[^{mark}]*+))(?:[{mark}]|\Z)"""
    )
    for mark in ",;\t|"
}


def tables(text: str, is_telling: Callable[[str], object]) -> Iterator[Node]:
    """Only the tables that have a column with a telling name are read."""
    position = 0
    while header := _HEADER.search(text, position):
        position, mark = header.end(), header["comma"] or "|"
        columns = _cells(text, header, mark)
        if not any(map(is_telling, columns)):
            continue
        end, wrapped = position, 0
        while wrapped <= _MAX_WRAPPED_LINES and (row := _ROW.match(text, end)):
            end = row.end()
            if _RULER.fullmatch(row["cells"]):
                continue
            cells = _cells(text, row, mark)
            is_cut = end >= len(text) - 2 and len(cells) > 1
            if len(cells) >= len(columns) or is_cut or (end == len(text) and not wrapped):
                yield Object(list(zip(columns, cells, strict=False)))
                position, wrapped = end, 0
            else:
                wrapped += 1


def _cells(text: str, row: re.Match[str], mark: str) -> list[Value]:
    start, end = row.span("cells")
    if mark == "|":
        start = end - len(row["cells"].lstrip(" |"))
    cells = []
    while start < end and (cell := _CELLS[mark].match(text, start, end)):
        group = "plain" if cell["quoted"] is None else "quoted"
        value = cell[group].rstrip()
        cells.append(Value(value, cell.start(group), cell.start(group) + len(value)))
        start = cell.end()
    if cells and text[start - 1] == mark != "|":
        cells.append(Value("", start, start))
    return cells
