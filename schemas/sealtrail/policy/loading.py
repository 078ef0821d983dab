"""Reads a policy strictly: a misspelt key must not switch a rule off in silence."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from sealtrail.chain.keys import parse_public_key
from sealtrail.errors import ConfigError, FormatError
from sealtrail.policy.model import EpisodeLimits, Patterns, Policy, RejectionLimits, Role, Signer
from sealtrail.settings.files import read_text
from sealtrail.settings.loading import suggestion

MAX_POLICY_BYTES = 250_000  # even escaped as JSON, it fits the one event that seals it
MAX_ROLE_CHARS = 128
MAX_SILENCE_SECONDS = 366 * 86_400
_EXAMPLE = '[roles.researcher] with agents = ["researcher-*"] and tools = ["web_search"]'

_Pattern = Annotated[str, msgspec.Meta(min_length=1, max_length=1000)]
_Table = TypeVar("_Table", bound=msgspec.Struct)


class _RoleTable(msgspec.Struct):
    agents: list[_Pattern]
    tools: list[_Pattern] = []
    credentials: list[_Pattern] = []


class _SignerTable(msgspec.Struct):
    agents: list[_Pattern]
    keys: Annotated[list[str], msgspec.Meta(min_length=1)]
    required: bool = True


def load_policy(path: Path) -> Policy:
    text = read_text(path, "policy")
    try:
        return parse_policy(text)
    except ConfigError as error:
        raise ConfigError(f"The policy {path} is wrong: {error}") from None


def parse_policy(text: str) -> Policy:
    if len(text.encode()) > MAX_POLICY_BYTES:
        raise ConfigError(f"it is over {MAX_POLICY_BYTES:,} bytes. Use patterns in place of long lists.")
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"it is not valid TOML: {error}. Correct that line.") from None
    _refuse_unknown_keys(
        tables, ("roles", "rejections", "episodes", "signers", "max_silence_seconds"), "the top level"
    )
    roles = tables.get("roles")
    if not roles or not isinstance(roles, dict):
        raise ConfigError(f"it has no roles. Add one, such as {_EXAMPLE}.")
    return Policy(
        text,
        [_role(name, table) for name, table in roles.items()],
        _convert(tables.get("rejections", {}), RejectionLimits, "[rejections]"),
        _convert(tables.get("episodes", {}), EpisodeLimits, "[episodes]"),
        signers=_signers(tables.get("signers", {})),
        max_silence_seconds=_silence_limits(tables.get("max_silence_seconds", {})),
    )


def _role(name: str, table: object) -> Role:
    if not 0 < len(name) <= MAX_ROLE_CHARS:
        raise ConfigError(f"a role's name takes 1 to {MAX_ROLE_CHARS} characters. Rename it.")
    if not isinstance(table, dict):
        raise ConfigError(f"`{name}` under [roles] is not a role. Write each like {_EXAMPLE}.")
    for key, value in table.items():
        if isinstance(value, dict):
            raise ConfigError(f'a role\'s name that holds a dot needs quotes. Write [roles."{name}.{key}"].')
        if isinstance(value, str) and key in _RoleTable.__struct_fields__:
            raise ConfigError(f'`{key}` in [roles.{name}] must be a list. Write {key} = ["{value}"].')
    role = _convert(table, _RoleTable, f"[roles.{name}]")
    return Role(name, Patterns(role.agents), Patterns(role.tools), Patterns(role.credentials))


def _signers(tables: object) -> list[Signer]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ConfigError('write each signer as [signers.NAME] with agents = ["..."] and keys = ["..."].')
    signers = []
    for name, table in tables.items():
        signer = _convert(table, _SignerTable, f"[signers.{name}]")
        try:
            keys = tuple(map(parse_public_key, signer.keys))
        except FormatError as error:
            raise ConfigError(f"in `keys` of [signers.{name}]: {error}.") from None
        signers.append(Signer(name, Patterns(signer.agents), keys, signer.required))
    return signers


def _silence_limits(table: object) -> dict[str, int]:
    example = 'Under [max_silence_seconds], write each agent like "billing-01" = 900.'
    if not isinstance(table, dict):
        raise ConfigError(f"`max_silence_seconds` is a table. {example}")
    for agent, seconds in table.items():
        if "*" in agent or "?" in agent:
            raise ConfigError(f"`{agent}` is a pattern, and an expected agent needs its whole id. {example}")
        if type(seconds) is not int or not 1 <= seconds <= MAX_SILENCE_SECONDS:
            raise ConfigError(f"`{agent}` needs 1 to {MAX_SILENCE_SECONDS:,} whole seconds. {example}")
    return table


def _convert(table: Any, model: type[_Table], where: str) -> _Table:
    if isinstance(table, dict):
        _refuse_unknown_keys(table, model.__struct_fields__, where)
    try:
        return msgspec.convert(table, model)
    except msgspec.ValidationError as error:
        raise ConfigError(f"in {where}: {str(error).replace('`$.', '`')}. Correct it.") from None


def _refuse_unknown_keys(table: dict[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise ConfigError(f"{where} has no `{key}`. {suggestion(key, known)}")
