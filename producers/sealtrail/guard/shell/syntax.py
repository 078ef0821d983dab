"""Reads a script of bash into its commands.

tree-sitter gives the structure. Its grammar is made for editors, and here and there splits text otherwise
than bash does. So each of its tokens is held against bash's rules for that token, nothing but blanks may lie
between two of them, and a script on which the two disagree is not understood.
"""

import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from sealtrail.errors import RefusedError

MAX_DEPTH = 16  # of groups, substitutions and commands that run commands
MAX_DOCUMENTS = 100
_MAX_LINE_CHARS = 256  # of a substitution in a here-document

_BASH = Language(tree_sitter_bash.language())
_GROUPS = ("subshell", "compound_statement", "if_statement", "while_statement", "for_statement")
# tree-sitter gives a redirect to the whole list before it, so these are flattened and not trusted to nest.
_FLATTENED = {
    *("program", "list", "pipeline", "negated_command", "redirected_statement", "command", "command_name"),
    *("do_group", "elif_clause", "else_clause", "declaration_command", "unset_command"),
    *("variable_assignments", "file_redirect", "herestring_redirect"),
}
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "{", "}", "!"}
RESERVED = {*_KEYWORDS, "case", "esac", "coproc", "function", "select", "for", "in", "[[", "]]"}
_SEPARATORS = {";", "&", "&&", "||", "|", "|&"}
_REDIRECTS = {"<", ">", ">>", ">|", "&>", "&>>", "<&", ">&", "<&-", ">&-", "<<<"}
_OPERATOR = re.compile(r"<<[<-]?|&>>?|[<>]&-?|[<>(]\(|<>|>[>|]|&&|\|[|&]|;[;&]|[;&|<>()]")
_BLANKS = re.compile(r"(?:[ \t](?:\\\n)?|\\\n(?=[ \t]))*")
_WORD_END = re.compile(r"[ \t\n;&|()]|[<>](?!\()|\\\n[ \t]|\Z")
_DOCUMENT = re.compile(
    r"""(?<!<)<<(?P<dash>-?)[ \t]*(?:(['"])(?P<quoted>[\w .-]+)\2|(?P<backslash>\\?)(?P<bare>\w[\w.-]*))""",
    re.ASCII,
)
_UNQUOTED = re.compile(
    r"""(?P<plain>[^ \t\n;&|()<>'"\\$`]+|\$(?=[ \t\n/]|\Z)) | '(?P<quoted>[^']*)' | \\(?P<escaped>[^\n])
      | \$'(?P<ansi>(?:[^'\\]|\\[nrt])*)'""",
    re.VERBOSE,
)
_QUOTED = re.compile(
    r"""(?P<quoted>[^"\\$`]+|\\(?![$`"\\\n])|\$(?![\w{(\[@*#?$!\\-]))|\\(?P<escaped>.)""", re.S
)
_VARIABLE = re.compile(r"\$(?:\w+|[@*#?$!-]|\{[\w#%:/*.,^@?=+ \[\]-]+\}|\(\([\w $+*/%<>=-]*\)\))", re.ASCII)
_ESCAPES = {ord(mark): f"\\{mark}" for mark in "\\*?[]{},~=!^.:-"}


class NotUnderstoodError(RefusedError):
    def __init__(self, what: str = "syntax that the guard cannot be sure of") -> None:
        super().__init__(
            f"the command holds {what}. Check its quotes and end marks, and write it more simply."
        )


class Word(NamedTuple):
    pattern: str  # with no quotes, and a backslash before each special character that was quoted
    source: str
    known: bool = True  # False if it has a variable or a substitution


@dataclass
class Command:
    """A simple command, or a group of some `kind` with its `body`."""

    kind: str = "simple"
    words: list[Word] = field(default_factory=list)
    body: "Script" = field(default_factory=list)
    redirects: list[tuple[str, Word]] = field(default_factory=list)
    substitutions: "list[Script]" = field(default_factory=list)


Script = list[Command | str]  # commands, and the operators between them


def parse(text: str, depth: int = 0) -> Script:
    if re.search(r"[\0\ud800-\udfff]", text):
        raise NotUnderstoodError("a NUL, or a character that is not valid Unicode")
    try:
        return _Reader(os.fsencode(text), depth).script
    except NotUnderstoodError:
        if "\r\n" in text:
            raise NotUnderstoodError("a Windows line ending, which bash takes for part of a word") from None
        raise


def _expect(holds: object) -> None:
    if not holds:
        raise NotUnderstoodError


class _Reader:
    def __init__(self, source: bytes, depth: int) -> None:
        self._text = source.decode("latin-1")  # a character a byte, as tree-sitter counts
        self._at, self._depth = 0, depth
        self._command: Command | None = None
        self._redirect = ""  # an operator that awaits its target
        self._documents: list[tuple[Command, re.Match[str]]] = []  # their text starts on the next line
        self._root = _tree(_without_documents(self._text))
        self.script: Script = []
        _expect(not self._root.has_error)
        self._visit(self._root)
        self._skip_to(len(source))
        _expect(not self._redirect and not self._documents)

    def _visit(self, top: Node) -> None:
        if self._depth > MAX_DEPTH:
            raise NotUnderstoodError(f"more than {MAX_DEPTH} levels")
        waiting = top.children[::-1]
        while waiting:
            kind = (node := waiting.pop()).type
            if kind in _FLATTENED:
                waiting += node.children[::-1]
            else:
                self._skip_to(node.start_byte)
                self._token(node, kind)
                _expect(self._at == node.end_byte)

    def _token(self, node: Node, kind: str) -> None:
        if kind in _GROUPS:
            self._group(node)
        elif self._redirect == "<<":
            self._start_document()
        elif kind == "<" and self._text.startswith("<<", self._at) and not self._redirect:
            self._at, self._redirect = self._at + 1, "<<"
        elif kind in _SEPARATORS or kind in _REDIRECTS or kind in ("(", ")"):
            self._operator(kind)
        elif kind in _KEYWORDS:
            self._at += len(kind)
            _expect(self._command is None and _WORD_END.match(self._text, self._at))
            self._separate("!" if kind == "!" else "\n")
        elif kind == "comment":
            _expect(self._at == 0 or self._text[self._at - 1] in " \t\n;")
            self._at = (self._text + "\n").index("\n", self._at)
        elif kind == "file_descriptor":
            _expect(not self._redirect and re.match(r"[0-9][<>]", self._text[self._at : self._at + 2]))
            self._at += 1
        elif kind in ("case_statement", "function_definition", "c_style_for_statement"):
            raise NotUnderstoodError("a function, `case` or a counting loop")
        elif kind == "test_command" and self._text.startswith("[[", self._at):
            raise NotUnderstoodError("`[[`, in place of `[` or `test`")
        else:
            self._add_word(kind)
            while kind == "test_command" and self._at < node.end_byte:
                self._skip_blanks()
                self._add_word(kind)

    def _group(self, node: Node) -> None:
        _expect(self._command is None and not self._redirect)
        outer, group = self.script, Command(node.type)
        self.script, self._depth = group.body, self._depth + 1
        self._visit(node)
        self.script, self._depth, self._command = outer, self._depth - 1, group
        outer.append(group)

    def _operator(self, operator: str) -> None:
        found = _OPERATOR.match(self._text, self._at)
        _expect(found and found[0] == operator and not self._redirect)
        self._at += len(operator)
        if operator not in _REDIRECTS:
            self._separate("\n" if operator in "()" else operator)
        else:
            self._current()
            self._redirect = "" if operator.endswith("&-") else operator

    def _separate(self, operator: str) -> None:
        _expect(not self._redirect)
        if operator != "\n" or self._command:  # a line may break after `&&`
            self.script.append(";" if operator == "\n" else operator)
        self._command = None

    def _current(self) -> Command:
        if self._command is None:
            self.script.append(command := Command())
            self._command = command
        return self._command

    def _skip_blanks(self) -> None:
        self._at = blanks.end() if (blanks := _BLANKS.match(self._text, self._at)) else self._at

    def _skip_to(self, position: int) -> None:
        while self._at < position:
            self._skip_blanks()
            if self._at < position:
                _expect(self._text[self._at] == "\n")
                self._at += 1
                self._separate("\n")
                while self._documents:
                    self._read_document(*self._documents.pop(0))
        _expect(self._at == position)

    def _add_word(self, kind: str) -> None:
        command = self._current()
        word = self._word(command)
        if self._text.startswith(("<", ">"), self._at):  # bash would take these for a descriptor
            _expect(not word.source.isdigit() and not word.source.startswith("{"))
        if self._redirect:
            command.redirects.append((self._redirect, word))
            self._redirect = ""
            return
        _expect(command.kind == "simple" and (command.words or kind == "for" or word.source not in RESERVED))
        # For `sh`, `&>` ends a command, and a word after it would start the next.
        _expect(not any(operator.startswith("&") for operator, _ in command.redirects))
        command.words.append(word)

    def _word(self, command: Command) -> Word:
        text, start, in_quotes = self._text, self._at, False
        pieces: list[str | None] = []
        while in_quotes or not _WORD_END.match(text, self._at):
            if text.startswith('"', self._at):
                self._at, in_quotes = self._at + 1, not in_quotes
            elif found := (_QUOTED if in_quotes else _UNQUOTED).match(text, self._at):
                self._at, piece = found.end(), found[found.lastgroup or 0]
                if found.lastgroup == "ansi":
                    piece = piece.replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t")
                if found[0] != "\\\n":
                    pieces.append(piece if found.lastgroup == "plain" else _escaped(piece))
            else:
                output = self._expansion(command, self._root, 0)
                pieces.append(_escaped(output) if in_quotes and output is not None else None)
        _expect(self._at > start and text[start] != "#")
        pattern = _decoded("".join(piece or "" for piece in pieces))
        return Word(pattern, _decoded(text[start : self._at]), known=None not in pieces)

    def _expansion(self, command: Command, tree: Node, offset: int) -> str | None:
        """Reads a variable or a substitution, from a tree at `offset`. Returns its value, if sure."""
        if variable := _VARIABLE.match(self._text, self._at):
            self._at = variable.end()
            return None
        node = tree.descendant_for_byte_range(self._at - offset, self._at - offset + 1)
        if not (node and node.type in ("$(", "`", "<(", ">(") and node.parent):
            raise NotUnderstoodError
        start, end = self._at + len(node.type), offset + node.parent.end_byte - 1
        inner = self._text[start:end]
        _expect(self._text.startswith(node.type, self._at) and start < end and not inner.startswith("("))
        _expect(self._text[end] == ("`" if node.type == "`" else ")"))
        _expect(node.type != "`" or not {"\\", "`"} & set(inner))
        # Read with its brackets, so that a comment or a here-document cannot hide the closing one.
        command.substitutions.append(_Reader(f"( {inner})".encode("latin-1"), self._depth + 1).script)
        self._at = end + 1
        # The usual way to give a commit a message of several lines.
        document = re.fullmatch(r"cat <<'(\w+)'\n(.*?)\n\1\n[ \t]*", inner, re.S)
        is_certain = node.type == "$(" and document and f"\n{document[1]}" not in f"\n{document[2]}"
        return document[2].rstrip("\n") if is_certain and document else None

    def _start_document(self) -> None:
        start = _DOCUMENT.match(self._text, self._at - 1)
        if not (start and _WORD_END.match(self._text, start.end())):
            raise NotUnderstoodError
        self._documents.append((self._current(), start))
        self._at, self._redirect = start.end(), ""

    def _read_document(self, command: Command, start: re.Match[str]) -> None:
        if (end := _end_of_document(start, self._at)) is None:
            raise NotUnderstoodError
        # Inside a substitution, bash also ends the document at `EOF)`.
        _expect(not re.search(rf"(?m)^\t*{_end_mark(start)}.*\)", self._text[self._at : end.start()]))
        known = True
        while start["bare"] and not start["backslash"] and self._at < end.start():
            if self._text[self._at] == '"':
                self._at += 1
            elif found := _QUOTED.match(self._text, self._at, end.start()):
                _expect(found[0] != "\\\n")  # it could join two lines into the end mark
                self._at = found.end()
            else:
                line = self._text[
                    self._at : min(self._text.index("\n", self._at), self._at + _MAX_LINE_CHARS)
                ]
                self._expansion(command, _tree(line), self._at)
                known = False
        _expect(self._at <= end.start())
        command.redirects.append(("<<", Word("", "", known)))
        self._at = end.end()


def _tree(text: str) -> Node:
    return Parser(_BASH).parse(text.encode("latin-1")).root_node


def _without_documents(text: str) -> str:
    """Makes each here-document a plain redirect of the same length, as tree-sitter misreads common ones.

    This only guesses where they are. The reader goes by the real text, and notices a wrong guess.
    """
    at = 0
    for _ in range(MAX_DOCUMENTS):
        if not (start := _DOCUMENT.search(text, at)):
            break
        at, body = start.end(), text.find("\n", start.end()) + 1
        if body and (end := _end_of_document(start, body)):
            redirect, blanks = "<".ljust(len(start[0]), "x"), " " * (end.end() - body)
            text = text[: start.start()] + redirect + text[at:body] + blanks + text[end.end() :]
    return text


def _end_mark(start: re.Match[str]) -> str:
    return re.escape(start["bare"] or start["quoted"])


def _end_of_document(start: re.Match[str], body: int) -> re.Match[str] | None:
    tabs = r"\t*" if start["dash"] else ""
    return re.compile(rf"(?m)^{tabs}{_end_mark(start)}(?:\n|\Z)").search(start.string, body)


def _escaped(text: str) -> str:
    return text.translate(_ESCAPES)


def _decoded(text: str) -> str:
    return text if text.isascii() else os.fsdecode(text.encode("latin-1"))
