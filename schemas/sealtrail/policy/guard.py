"""The policy's [guard] table: which arguments are paths or commands, and what each role may do with them."""

from collections.abc import Collection
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import replace

from sealtrail.policy.command_sets import COMMAND_SETS
from sealtrail.policy.model import Arguments, CommandRule, GuardLimits, GuardRules, Names, Pattern, Patterns
from sealtrail.policy.screen import Action, Screen, Stage
from sealtrail.policy.validate import PolicyError, are_tables, convert, refuse_unknown_keys
from sealtrail.settings.load import suggestion

DIRECTORY_ARGUMENTS = ("cwd", "workdir", "working_directory")
PATH_ARGUMENTS = (
    *("path", "paths", "file", "files", "filename", "filepath", "file_path", "file_paths", "notebook_path"),
    *("dir", "directory", *DIRECTORY_ARGUMENTS),
)
COMMAND_ARGUMENTS = ("command", "cmd")


class _ToolTable(Struct):
    path_arguments: tuple[Pattern, ...] = PATH_ARGUMENTS
    command_arguments: tuple[Pattern, ...] = COMMAND_ARGUMENTS
    read_only: bool | None = None


def guard_rules(table: Any, roles: Collection[str]) -> GuardRules:
    if not isinstance(table, dict):
        raise PolicyError("`guard` is a table. Write [guard.roles.NAME].", "guard")
    refuse_unknown_keys(table, ("roles", "tools", "credential_versions"), ("guard",))
    limits = {name: _limits(name, one, roles) for name, one in _tables(table, "roles").items()}
    tools = {
        name: convert(one, _ToolTable, "guard", "tools", name)
        for name, one in _tables(table, "tools").items()
    }
    versions = table.get("credential_versions", {})
    if not isinstance(versions, dict) or not all(type(one) in (str, int) for one in versions.values()):
        raise PolicyError('write each version like mail_key = "3".', "guard", "credential_versions")
    return GuardRules(
        limits,
        [(Patterns([name]), _arguments(tool)) for name, tool in [*tools.items(), ("*", _ToolTable())]],
        {handle: str(version) for handle, version in versions.items()},
    )


def _tables(guard: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    tables = guard.get(key, {})
    if not are_tables(tables):
        raise PolicyError(f"write each of these as a table, [guard.{key}.NAME].", "guard", key)
    return tables


def _limits(name: str, table: dict[str, Any], roles: Collection[str]) -> GuardLimits:
    place = ("guard", "roles", name)
    if name not in roles:
        raise PolicyError(f"there is no role `{name}`. {suggestion(name, roles)}", *place)
    commands = table.get("commands", {})
    if commands != "any":
        if not isinstance(commands, dict) or not all(isinstance(v, list | dict) for v in commands.values()):
            example = 'commands = { ls = ["-l", "-a"], "git status" = [] }, or write commands = "any"'
            raise PolicyError(f"give each command with its options, as in {example}.", *place, "commands")
        tidy: dict[str, Any] = {}
        for command, rule in commands.items():
            tidy.setdefault(" ".join(command.split()), rule)
            _check_command(command, rule, (*place, "commands", command))
        table = table | {"commands": tidy}
    if "screen" in table:
        _check_screen(table["screen"], (*place, "screen"))
    limits = convert(table, GuardLimits, *place)
    if limits.rollback_on_failure and not limits.snapshots:
        raise PolicyError("this needs `snapshots = true` beside it.", *place, "rollback_on_failure")
    if not all(path.startswith(("/", "~/")) for path in limits.visible):
        raise PolicyError("write each path in full, from `/` or `~/`.", *place, "visible")
    return _with_sets(limits, (*place, "command_sets"))


def _check_command(command: str, given: list[Any] | dict[str, Any], place: tuple[str, ...]) -> None:
    if not command.split() or any(mark in command for mark in "*?"):
        problem = f"`{command}` is not a command's first words. Write them out, with no pattern."
        raise PolicyError(problem, *place)
    rule = convert(given if isinstance(given, dict) else {"options": given}, CommandRule, *place)
    for option in rule.options:
        if option != "*" and (not option.startswith(("-", "!-")) or "=" in option or " " in option):
            problem = f"`{option}` is not an option's name. Write each alone, such as -l or --short."
            raise PolicyError(problem, *place)


def _with_sets(limits: GuardLimits, place: tuple[str, ...]) -> GuardLimits:
    for name in limits.command_sets:
        if name not in COMMAND_SETS:
            raise PolicyError(f"there is no command set `{name}`. {suggestion(name, COMMAND_SETS)}", *place)
        if isinstance(limits.commands, str):
            raise PolicyError('commands = "any" allows all that a set would. Remove one of the two.', *place)
        commands, variables, launchers = COMMAND_SETS[name]
        if limits.compound_commands:
            commands = commands | dict.fromkeys(launchers, CommandRule())
        variables = tuple(dict.fromkeys(limits.variables + variables))
        limits = replace(limits, commands={**commands, **limits.commands}, variables=variables)
    return limits


def _check_screen(table: object, place: tuple[str, ...]) -> None:
    if not isinstance(table, dict):
        raise PolicyError(f"`screen` is a table. Write [{'.'.join(place)}].", *place)
    for stage in get_args(Stage):
        if table.get(stage, "off") not in get_args(Action):
            raise PolicyError(f'`{stage}` must be "off", "flag" or "block".', *place, stage)
    convert(table, Screen, *place)


def _arguments(tool: _ToolTable) -> Arguments:
    return Arguments(Names(tool.path_arguments), Names(tool.command_arguments), tool.read_only)
