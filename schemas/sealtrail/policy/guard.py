"""The policy's [guard] table: which arguments are paths or commands, and what each role may do with them."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from sealtrail.policy.model import Patterns
from sealtrail.policy.toml_lines import PolicyError
from sealtrail.policy.validate import Pattern, convert, refuse_unknown_keys
from sealtrail.settings.load import suggestion

DIRECTORY_ARGUMENTS = ("cwd", "workdir", "working_directory")
PATH_ARGUMENTS = (
    *("path", "paths", "file", "files", "filename", "filepath", "file_path", "file_paths", "notebook_path"),
    *("dir", "directory", *DIRECTORY_ARGUMENTS),
)
COMMAND_ARGUMENTS = ("command", "cmd")


class GuardLimits(Struct, frozen=True):
    """What one role is held to."""

    workspace: Pattern | None = None
    relative_to: Literal["cwd", "workspace"] = "cwd"
    commands: dict[str, list[Pattern]] = {}  # a command's first words, and the options that may follow
    max_steps: Annotated[int, Meta(ge=1)] | None = None
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_cost_usd: Annotated[float, Meta(gt=0)] | None = None
    max_seconds: Annotated[float, Meta(gt=0)] | None = None
    mask_results: bool = False


class _ToolTable(Struct):
    path_arguments: tuple[Pattern, ...] = PATH_ARGUMENTS
    command_arguments: tuple[Pattern, ...] = COMMAND_ARGUMENTS


class Names:
    """Patterns for arguments' names, in which `file_path` is also `filePath`."""

    def __init__(self, patterns: Collection[str]) -> None:
        self._patterns = Patterns(map(_folded, patterns))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and _folded(name) in self._patterns


class Arguments(NamedTuple):
    paths: Names
    commands: Names


class GuardRules(NamedTuple):
    bounds: Mapping[str, GuardLimits]  # by role
    tools: list[tuple[Patterns, Arguments]]  # the last matches every tool
    credential_versions: Mapping[str, str]

    def bounds_of(self, role: str) -> GuardLimits:
        return self.bounds.get(role) or GuardLimits()

    def arguments_of(self, tool_name: str) -> Arguments:
        return next(arguments for names, arguments in self.tools if tool_name in names)


def guard_rules(table: Any, roles: Collection[str]) -> GuardRules:
    if not isinstance(table, dict):
        raise PolicyError("`guard` is a table. Write [guard.roles.NAME].", "guard")
    refuse_unknown_keys(table, ("roles", "tools", "credential_versions"), ("guard",))
    bounds = {name: _bounds(name, one, roles) for name, one in _tables(table, "roles").items()}
    tools = {
        name: convert(one, _ToolTable, "guard", "tools", name)
        for name, one in _tables(table, "tools").items()
    }
    versions = table.get("credential_versions", {})
    if not isinstance(versions, dict) or not all(type(one) in (str, int) for one in versions.values()):
        raise PolicyError('write each version like mail_key = "3".', "guard", "credential_versions")
    return GuardRules(
        bounds,
        [(Patterns([name]), _arguments(tool)) for name, tool in [*tools.items(), ("*", _ToolTable())]],
        {handle: str(version) for handle, version in versions.items()},
    )


def _tables(guard: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    tables = guard.get(key, {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise PolicyError(f"write each of these as a table, [guard.{key}.NAME].", "guard", key)
    return tables


def _bounds(name: str, table: dict[str, Any], roles: Collection[str]) -> GuardLimits:
    place = ("guard", "roles", name)
    if name not in roles:
        raise PolicyError(f"there is no role `{name}`. {suggestion(name, roles)}", *place)
    commands = table.get("commands", {})
    if not isinstance(commands, dict) or not all(isinstance(one, list) for one in commands.values()):
        example = 'commands = { ls = ["-l", "-a"], "git status" = [] }'
        raise PolicyError(f"give each command with its options, as in {example}.", *place, "commands")
    bounds = convert(table, GuardLimits, *place)
    for command, options in bounds.commands.items():
        if not command.split() or any(mark in command for mark in "*?"):
            problem = f"`{command}` is not a command's first words. Write them out, with no pattern."
            raise PolicyError(problem, *place, "commands", command)
        for option in options:
            if option != "*" and (not option.startswith("-") or "=" in option or " " in option):
                problem = f"`{option}` is not an option's name. Write each alone, such as -l or --short."
                raise PolicyError(problem, *place, "commands", command)
    return bounds


def _arguments(tool: _ToolTable) -> Arguments:
    return Arguments(Names(tool.path_arguments), Names(tool.command_arguments))


def _folded(name: str) -> str:
    return name.lower().replace("_", "")
