"""Judges each command of a script, in every folder where it may run."""

import os
import re
from collections.abc import Iterator, Sequence

from sealtrail.errors import RefusedError
from sealtrail.guard.commands import (
    MAX_SHOWN_PROGRAM_CHARS,
    check_command,
    check_length,
    check_redirect,
    check_word,
    rule_of,
)
from sealtrail.guard.programs import ONLY_READ, Argument, Origin
from sealtrail.guard.shell.expansion import expand, unquoted
from sealtrail.guard.shell.launchers import SHELLS, launched_by
from sealtrail.guard.shell.syntax import MAX_DEPTH, RESERVED, Command, NotUnderstoodError, Script, Word, parse
from sealtrail.guard.workspace import Use, Workspace
from sealtrail.policy.model import GuardLimits, Patterns

MAX_COMMANDS = 1000  # each counts once for every folder in which it may run
MAX_WORDS = 20_000  # once braces and wildcards are expanded

Folders = frozenset[str]
Ends = tuple[Folders, Folders]  # where the shell may be after success, and after failure
_NOWHERE: Folders = frozenset()
_NO_PAGER = [Argument("git"), Argument("--no-pager")]  # it would hide the words that a key names
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=(.*)", re.S | re.ASCII)
_NEEDS_NO_RULE = re.compile(r"true|false|:|wait|exit(?: \d+)?|set(?: [-+][eux]+| [-+][eux]*o pipefail)+")
# These change what later words mean, or run text as commands.
_CHANGES_THE_SHELL = {
    *("eval", "source", ".", "alias", "set", "shopt", "trap", "enable", "hash", "pushd", "popd", "cd", "let"),
    *("declare", "typeset", "local", "readonly", "export", "unset", "read", "mapfile", "readarray"),
    *("getopts", "bind", "fc", "history", "compgen", "complete", "jobs", "wait", *RESERVED),
}


class ScriptCheck:
    """For one command argument of a call."""

    def __init__(self, limits: GuardLimits, workspace: Workspace) -> None:
        self.commands: list[list[Argument]] = []  # all that may run
        self.places: set[str] = set()  # what its wildcards match, and where `cd` leads
        self._limits, self._workspace = limits, workspace
        self._may_run_anything = workspace.sandboxed and limits.commands == "any"
        self._count = self._depth = self._words = 0
        self._texts: list[tuple[str, Workspace]] = []  # words that nothing opens, unless `xargs` gets them
        self._has_linked = self._has_leading_wildcard = self._has_dashed_file = False

    def check(self, command: str | list[Argument]) -> None:
        self._workspace.check("the command's working directory", ".")
        if isinstance(command, str):
            check_length([command])
            if not command.strip():
                raise RefusedError("the command is empty.")
            self._text(command, frozenset(self._workspace.starts))
        else:
            self._program(command, self._workspace)
        if self._has_leading_wildcard and self._has_dashed_file:
            self._unknown("what a wildcard matches, beside a file whose name looks like an option,")
        if any(os.path.basename(words[0].text) == "xargs" for words in self.commands):
            for text, workspace in self._texts:
                check_word("a word that `xargs` may get", text, Use.READ, workspace)

    def _unknown(self, what: str, cure: str = "Write it out, or split the command up.") -> None:
        if not self._workspace.sandboxed:
            raise RefusedError(f"{what} cannot be known before the command runs. {cure}")

    def _unknown_program(self, what: str) -> None:
        """Not even the sandbox can hold this to a list of commands."""
        if not self._may_run_anything:
            raise RefusedError(f"{what} cannot be known before the command runs. Write the command out.")
        self.commands.append([Argument("", Origin.UNKNOWN)])

    def _text(self, text: str, folders: Folders) -> None:
        try:
            script = parse(text, self._depth)
        except NotUnderstoodError:
            if not self._may_run_anything:
                raise
            self._unknown_program("the script")
        else:
            self._script(script, folders)

    def _script(self, script: Script, folders: Folders, *, may_skip: bool = False) -> Folders:
        """Returns where the shell may be afterwards. With `may_skip`, any of its lists may be left out."""
        for items, end in _split(script, (";", "&")):
            after = self._list(items, folders)
            folders = folders | after if may_skip or end == "&" or not after else after
        return folders

    def _list(self, items: Script, folders: Folders) -> Folders:
        passed, failed, operator = folders, _NOWHERE, "&&"
        for pipeline, following in _split(items, ("&&", "||")):
            start = (passed if operator == "&&" else failed) or passed | failed or folders
            for command in pipeline:
                ends = self._command(command, start) if isinstance(command, Command) else (start, start)
            if len(pipeline) > 1:  # a `cd` in it may or may not last, and `!` swaps the two
                ends = (start | ends[0] | ends[1],) * 2
            passed, failed = (ends[0], ends[1] | failed) if operator == "&&" else (ends[0] | passed, ends[1])
            operator = following
        return passed | failed

    def _command(self, command: Command, folders: Folders) -> Ends:
        for script in command.substitutions:
            self._script(script, folders)
        passed = failed = _NOWHERE
        for folder in sorted(folders):
            self._count += 1
            if self._count > MAX_COMMANDS:
                raise RefusedError(f"the script has more than {MAX_COMMANDS:,} commands. Split it up.")
            workspace = self._workspace.at(folder)
            for operator, target in command.redirects:
                self._redirect(operator, target, workspace)
            ends = self._simple(command.words, workspace)
            passed, failed = passed | ends[0], failed | ends[1] | ({folder} if command.redirects else set())
        if command.kind == "simple":
            return passed, failed
        after = self._script(command.body, folders, may_skip=command.kind != "compound_statement")
        if command.kind in ("while_statement", "for_statement") and after != folders:
            self._unknown("where `cd` leads in a loop")
        return (folders, folders) if command.kind == "subshell" else (after, after | folders)

    def _redirect(self, operator: str, target: Word, workspace: Workspace) -> None:
        if operator in ("<<", "<<<"):
            if not target.known:
                cure = "Put it in single quotes, or quote the end mark, as in <<'EOF'."
                self._unknown("input with a variable or a substitution", cure)
            self._texts.append((unquoted(target.pattern), workspace))
            return
        for word in self._expand(target, workspace):
            if operator == ">&" and word.origin is Origin.TYPED and not re.fullmatch("[0-9]+|-", word.text):
                raise NotUnderstoodError("`>&` before a file's name, which bash expands twice")
            if word.origin is not Origin.UNKNOWN and not (operator[-1] == "&" and word.text.isdigit()):
                check_redirect(word.text, Use.READ if operator[0] == "<" else Use.WRITE, workspace)
                self._has_dashed_file |= os.path.basename(word.text).startswith("-")

    def _expand(self, word: Word, workspace: Workspace) -> list[Argument]:
        if self._has_linked:
            self._unknown("where paths lead after `ln`", "Make the link in a call of its own.")
        words = expand(word, workspace)
        self._words += len(words)
        if self._words > MAX_WORDS:
            raise RefusedError(f"the script expands to more than {MAX_WORDS:,} words. Split it up.")
        for text, origin in words:
            if origin is Origin.UNKNOWN:
                self._unknown("the value of a variable, a substitution, `~` or nested braces")
            elif origin is Origin.WILDCARD:
                self._has_leading_wildcard |= text[0] in "*?["
                self.places.update(workspace.resolve(text))
        return words

    def _simple(self, words: Sequence[Word], workspace: Workspace) -> Ends:
        here = frozenset(workspace.starts)
        exports = len(words) > 1 and words[0].source == "export"
        words = list(words[exports:])
        while words and _ASSIGNMENT.match(words[0].source):
            for assignment in self._expand(words.pop(0), workspace):
                self._variable(assignment, workspace)
        if exports and words:
            self._unknown("what `export` does here")
        if exports or not words:
            return here, here
        if words[0].source == "echo":  # an exit code is only ever a number
            words = [Word("0", "0") if _is_text_with_exit_code(word) else word for word in words]
        command = [argument for word in words for argument in self._expand(word, workspace)]
        if command[0] == Argument("cd"):
            return self._cd(command[1:], workspace)
        if words[0].source == "for":  # only in the sandbox, as it sets a variable
            self._unknown("the variable of a loop")
        elif not _NEEDS_NO_RULE.fullmatch(" ".join(word.source for word in words)):
            self._program(command, workspace)
        return (_NOWHERE, _NOWHERE) if words[0].source == "exit" and len(command) < 3 else (here, here)

    def _variable(self, assignment: Argument, workspace: Workspace) -> None:
        name, _, value = assignment.text.partition("=")
        if workspace.sandboxed:
            return
        if name not in Patterns(self._limits.variables):
            allowed = ", ".join(self._limits.variables) or "none"
            raise RefusedError(f"the command sets a variable that it may not. It may set: {allowed}.")
        check_word("a variable's value", value, Use.READ, workspace)

    def _cd(self, words: Sequence[Argument], workspace: Workspace) -> Ends:
        here = frozenset(workspace.starts)
        words = words[1:] if words[:1] == [Argument("--")] else words
        target = words[0].text if len(words) == 1 and words[0].origin is Origin.TYPED else "-"
        if target.startswith("-") or (os.environ.get("CDPATH") and not re.match(r"\.{0,2}(/|$)", target)):
            self._unknown("where this `cd` leads", "Give it one folder, starting with `./` or `/`.")
            return here, here
        workspace.check("the folder of `cd`", target)
        whole = os.path.join(workspace.starts[0], target)
        # bash first shortens `link/..` as text, and follows the link only if that fails.
        there = frozenset({os.path.normpath(whole), *workspace.resolve(target)})
        self.places.update(there)
        is_sure = not self.commands and workspace.can_enter(whole)
        return there, _NOWHERE if is_sure else here

    def _program(self, command: list[Argument], workspace: Workspace) -> None:
        if command and command[0].origin is not Origin.TYPED:
            return self._unknown_program("which program runs")
        if command[:2] == _NO_PAGER and not any("--no-pager" in key for key in self._limits.commands):
            command = [command[0], *command[2:]]
        key, _ = rule_of(command, self._limits)
        self.commands.append(command)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise NotUnderstoodError(f"more than {MAX_DEPTH} levels")
        texts, program = [word.text for word in command], os.path.basename(key[0])
        if any(word.origin is Origin.FED for word in command) and program not in ONLY_READ:
            self._unknown(
                f"which files `{program[:MAX_SHOWN_PROGRAM_CHARS]}` would get",
                "Name them, or use a wildcard.",
            )
        own, launched = launched_by(command)
        if len(own) < len(key):  # the policy allows the whole, as with the key "xargs grep"
            own, launched = command, []
        if program in SHELLS:
            own = self._shell(command, workspace)
        elif program == "eval":
            self._unknown_program("what `eval` runs")
        elif _changes_the_shell(texts) and not (
            program in ("source", ".") and self._limits.commands != "any"
        ):
            self._unknown(f"what `{program}` does to the shell", "Leave it out.")
        uses = check_command(own, self._limits, workspace)
        for inner in launched:
            while inner and inner[0].origin is Origin.TYPED and _ASSIGNMENT.match(inner[0].text):
                self._variable(inner.pop(0), workspace)
            if any(word.origin is Origin.UNKNOWN for word in inner):
                self._unknown(f"what `{program}` runs")
            if inner:
                self._program(inner, workspace)
        self._note_effects([word.text for word in own], uses, workspace)
        self._depth -= 1
        return None

    def _shell(self, command: list[Argument], workspace: Workspace) -> list[Argument]:
        """Judges the script of `bash -c`, and returns the other words."""
        texts = [word.text for word in command]
        if len(texts) > 2 and re.fullmatch("-[leux]*c", texts[1]) and not texts[2].startswith(("-", "+")):
            if all(word.origin is Origin.TYPED for word in command[:3]):
                self._text(texts[2], frozenset(workspace.starts))
                return command[:2] + command[3:]
        elif file := next((text for text in texts[1:] if not re.fullmatch("-[neux]+|--version", text)), ""):
            if not file.startswith(("-", "+", "/dev/")):
                return command
        elif "--version" in texts:
            return command
        self._unknown_program("what this shell would run")
        return command

    def _note_effects(self, texts: list[str], uses: list[Use], workspace: Workspace) -> None:
        """Later commands find the folder as this one leaves it, and not as the guard sees it now."""
        program = os.path.basename(texts[0])
        self._has_linked |= program == "ln"
        for number, use in enumerate(uses):
            if number and use <= Use.LOOK and "grep" not in program:
                self._texts.append((texts[number], workspace))
            if use >= Use.WRITE and ("/-" in texts[number] or texts[number].startswith("-")):
                self._has_dashed_file |= "/-" in texts[number] or "--" in texts[:number]


def _split(items: Script, operators: tuple[str, ...]) -> Iterator[tuple[Script, str]]:
    """Each run of items, with the operator that ends it."""
    run: Script = []
    for item in [*items, operators[0]]:
        if not isinstance(item, str) or item not in operators:
            run.append(item)
        elif run:
            yield run, item
            run = []


def _is_text_with_exit_code(word: Word) -> bool:
    return bool(re.fullmatch(r'[\w=:]*\$\?|"[^"$`\\]*\$\?[^"$`\\]*"', word.source))


def _changes_the_shell(words: Sequence[str]) -> bool:
    if words[0] in ("printf", "test", "["):  # `-v` names a variable, whose subscript bash would run
        return any(
            word.startswith("-v") or word == "-R" for word in words[1 : 2 if words[0] == "printf" else None]
        )
    return words[0] in _CHANGES_THE_SHELL
