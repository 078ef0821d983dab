"""CSV, TSV, and the tables that Markdown and database shells draw. Each row is an object."""

import re
from collections.abc import Callable, Iterator

from sealtrail.privacy.finders.formats.nodes import Node, Object, Value
from sealtrail.privacy.finders.patterns import lazy_pattern

_MAX_WRAPPED_LINES = 3  # a long row may go on over this many lines
_MAX_ROW_GAP_CHARS = 64  # rows that stand further apart belong to two records
_NAME = r"""(?:[^\W\d][\w.-]{0,40}+(?: [\w.-]{1,20}+){0,3}|"[^\W\d][\w .-]{0,40}+")"""
# `id,name,email` or `| id | name | email |`.
_HEADER = lazy_pattern(
    rf"""(?:^|(?<=: ["'])|(?<=:["']))\ufeff?(?P<cells>{_NAME}(?P<comma>[,;\t]){_NAME}(?:"""
    rf"""(?P=comma){_NAME}){{0,200}}"""
    rf"|[ |]*+{_NAME}(?: *+\| *+{_NAME}){{1,200}}[ |]*+)\r?$",
    re.MULTILINE,
)
_ROW = lazy_pattern(
    r"""\s*?\n(?P<cells>(?>(?:[^\r\n"]++|"(?![,:}\]] ?["'{]|\}|\Z)"""
    r"""|(?<=[^\s,;"])"(?=[,;]"[^\r\n]*"\r?(?:\n|\Z)))+))"""
)
_RULER = lazy_pattern(r"[\s|+:=-]*")
_CELLS = {
    mark: lazy_pattern(
        rf"""[ ]*+(?:"(?P<quoted>(?>(?:[^"]|"")*))"?[ ]*+|(?P<plain>[^{mark}]*+))(?:[{mark}]|\Z)"""
    )
    for mark in ",;\t|"
}
_LABEL = r"[^\W\d][\w .'/-]{0,40}+"
# `| Name | Ann Lee |`, psql's `name | Ann Lee`, or `<th>Name</th><td>Ann Lee</td>`.
_LABELLED_ROW = lazy_pattern(
    rf"""(?:^|(?<=["']))(?:\| *+\**(?P<drawn>{_LABEL})\**:? *+|(?P<plain>[a-z_]{{1,40}}+) ++)\| ++"""
    r"""(?P<value>[^|\r\n"]{1,200}+)(?(drawn)\|) *+(?=["']|\r?$)(?!\r?\n[ |:]*+[-+]{3})"""
    rf"|<(?:t[hd]|dt)\b[^<>]{{0,200}}+>(?P<tagged>{_LABEL}):?</\w\w>\s{{0,64}}+<[td]d\b[^<>]{{0,200}}+>"
    r"(?P<content>[^<]{1,200}+)(?=</\w\w>\s{0,64}+(?!\s|<t[dh]))",
    re.MULTILINE,
)
_ALIGNED_HEADER = lazy_pattern(
    r"""(?:^|(?<=["']))(?=[\w ]{0,200}  ) *+([A-Za-z_]\w*+(?: ++[A-Za-z_]\w*+){1,50}) *+(?=\r?\n)""",
    re.MULTILINE,
)
_ALIGNED_ROW = lazy_pattern(r"""\r?\n([^\r\n"]++)""")
_ALIGNED_CELL = lazy_pattern(r"(?>\S++(?: \S++)*)")


def labelled_rows(text: str, is_telling: Callable[[str], object]) -> Iterator[Node]:
    """One record that is set out with a label and its value on each row, in Markdown, psql or HTML."""
    if "| " not in text and "</" not in text:
        return
    record, end = Object(), 0
    for row in _LABELLED_ROW.finditer(text):
        if row.start() - end > _MAX_ROW_GAP_CHARS:
            yield record
            record = Object()
        group, end = "value" if row["value"] else "content", row.end()
        value, start = row[group].rstrip(), row.start(group)
        if not is_telling(value):  # or the row is a header
            label = row["drawn"] or row["plain"] or row["tagged"]
            record.members.append((label, Value(value, start, start + len(value), "bare")))
    yield record


def aligned_tables(text: str, is_telling: Callable[[str], object]) -> Iterator[Node]:
    """Columns that spaces set off, as pandas and many commands print them."""
    if "  " not in text:
        return
    position = 0
    while header := _ALIGNED_HEADER.search(text, position):
        position, columns = header.end(), header[1].split()
        # Two words on each line are more often the fields and types of a struct.
        is_spaced = len(columns) > 2 and len(_ALIGNED_CELL.findall(header[1])) == len(columns)
        while any(map(is_telling, columns)) and (row := _ALIGNED_ROW.match(text, position)):
            cells = [Value(cell[0], *cell.span()) for cell in _ALIGNED_CELL.finditer(text, *row.span(1))]
            has_index = len(cells) == len(columns) + 1 and row[1][0].isdigit()
            if has_index or (is_spaced and len(cells) == len(columns)):
                yield Object(list(zip(columns, cells[-len(columns) :], strict=True)))
            elif not _RULER.fullmatch(row[1]):
                break
            position = row.end()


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
