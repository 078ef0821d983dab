"""Ready-made entries for a role's `commands`, which a policy chooses by name in `command_sets`."""

from typing import NamedTuple

from sealtrail.policy.model import CommandRule


class CommandSet(NamedTuple):
    commands: dict[str, CommandRule]
    variables: tuple[str, ...] = ()
    launchers: tuple[str, ...] = ()  # only a role with `compound_commands` has what these run judged too


def _each(commands: str, options: str = "*") -> dict[str, CommandRule]:
    return dict.fromkeys(commands.split(", "), CommandRule(tuple(options.split())))


# A script of `sed` can write and run, so the guard holds this rule to scripts that print lines.
PRINTING_SED = CommandRule(("-n",))
# What is left out with `!` runs a program, writes a file, or reads files that the command does not name.
_READ = {
    **_each("cat, head, tail, ls, stat, cmp, cut, nl, tr, echo, printf, pwd, which, test, ["),
    **_each("basename, dirname, realpath, readlink, sleep"),
    **_each("wc, du", "* !--files0-from"),
    **_each("diff", "-u -U -q -w -b -B -i -y --brief --unified"),
    **_each("grep", "* !-R !--dereference-recursive"),
    **_each("rg", "* !--pre !--hostname-bin !-L !--follow"),
    **_each("find", "* !-files0-from !-follow !-L"),
    **_each("sort", "-n -r -u -h -V -f -k -t -s -b"),
    **_each("tree", "-a -d -f -L -I --dirsfirst --gitignore"),
    **_each("command -v", ""),
    "sed": PRINTING_SED,
    "uniq": CommandRule(("*",), operands=()),  # its second operand is a file to write
}
_FILES = {
    **_each("mkdir", "-p"),
    **_each("touch, cp, mv, rmdir", ""),
    **_each("rm", "-r -f"),
    **_each("tee", "-a"),
}
_GIT = {
    **_each("git status, git ls-files, git rev-parse, git check-ignore, git merge-base"),
    **_each("git diff, git log, git show", "* !--output !--ext-diff !--no-index"),
    **_each("git blame", "-L -w -s -e"),
    **_each("git grep", "-n -i -l -w -c -v -e -E -F -A -B -C"),
    **_each("git add", "-A -u -N --all --update"),
    **_each("git commit", "-m -F -a -q -s --message --all --allow-empty"),
    **_each("git branch", "-a -r -v --all --list --show-current"),
    **_each("git switch", "-c --create"),
    **_each("git checkout -b, git mv, git stash list, git stash pop, git stash apply", ""),
    **dict.fromkeys(("git stash", "git remote", "git remote -v", "git tag"), CommandRule(operands=())),
    **_each("git stash show", "-p --stat"),
    **_each("git stash push", "-m"),
    **_each("git restore --staged", ""),
    **_each("git rm", "-r --cached"),
}
_PYTHON_TOOLS = "python, python3, pytest, ruff, mypy, black, pip list, pip show, pip freeze"
_PYTHON = {
    **_each(f"{_PYTHON_TOOLS}, uv run"),
    **{f".venv/bin/{command}": rule for command, rule in _each(_PYTHON_TOOLS).items()},
    **_each("source .venv/bin/activate, . .venv/bin/activate", ""),
}
_NODE = _each(
    "node, tsc, eslint, prettier, npm test, npm run, npm ls, pnpm test, pnpm run, yarn test, yarn run, "
    "npx tsc, npx eslint, npx prettier, npx jest, npx vitest"
)

COMMAND_SETS = {
    "read": CommandSet(_READ, ("LANG", "LC_ALL", "NO_COLOR"), ("time", "timeout")),
    "files": CommandSet(_FILES),
    "git": CommandSet(_GIT),
    "python": CommandSet(_PYTHON, ("CI", "PYTHONPATH", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")),
    "node": CommandSet(_NODE, ("CI", "NODE_ENV")),
}
