"""Reads a policy strictly: a misspelt key must not switch a rule off in silence."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec

from sealtrail.base.files import read_text
from sealtrail.chain.keys import parse_public_key
from sealtrail.errors import ConfigError, FormatError
from sealtrail.officers.roster import Officers, parse_officers
from sealtrail.policy.approvals import approval_rules
from sealtrail.policy.guard import guard_rules
from sealtrail.policy.model import (
    PASSWORD_ARGUMENTS,
    AgentKeys,
    CredentialScope,
    EpisodeLimits,
    Pattern,
    Patterns,
    Policy,
    Purpose,
    Register,
    RejectionLimits,
    Role,
)
from sealtrail.policy.privacy import privacy_rules
from sealtrail.policy.validate import Lines, PolicyError, are_tables, convert, inside, refuse_unknown_keys
from sealtrail.settings.typos import explain_disguise, syntax_error

MAX_POLICY_BYTES = 250_000  # even escaped as JSON, it fits the one event that seals it
MAX_ROLE_CHARS = 128
MAX_SILENCE_SECONDS = 366 * 86_400
_EXAMPLE = '[roles.researcher] with agents = ["researcher-*"] and tools = ["web_search"]'
_TABLES = (
    "roles",
    "register",
    "credentials",
    "secrets",
    "rejections",
    "episodes",
    "signers",
    "max_silence_seconds",
    "privacy",
    "guard",
    "approvals",
    "officers",
)
_NO_HOST = re.compile(r"[/@\s]|\A[^:]*:\d+\Z")


class _RoleTable(msgspec.Struct):
    agents: list[Pattern]
    tools: list[Pattern] = []
    credentials: list[Pattern] = []
    raw_secret_tools: list[Pattern] = []


class _ScopeTable(msgspec.Struct):
    tools: list[Pattern] | None = None
    hosts: list[Pattern] | None = None


class _SecretsTable(msgspec.Struct):
    password_arguments: list[Pattern] = msgspec.field(default_factory=lambda: list(PASSWORD_ARGUMENTS))


class _SignerTable(msgspec.Struct):
    agents: list[Pattern]
    keys: Annotated[list[str], msgspec.Meta(min_length=1)]
    required: bool = True


def load_policy(path: Path) -> Policy:
    text = read_text(path, "policy")
    try:
        return parse_policy(text, typed=True)
    except ConfigError as error:
        raise ConfigError(f"The policy {path} is wrong: {error.problem}", fix=error.fix) from None


def parse_policy(text: str, *, typed: bool = False) -> Policy:
    """`typed` is for a user's file, and refuses look-alike characters. A sealed policy must always open."""
    if len(text.encode()) > MAX_POLICY_BYTES:
        raise ConfigError(
            f"it is over {MAX_POLICY_BYTES:,} bytes.", fix="Use patterns in place of long lists."
        )
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise syntax_error(error, text) from None
    if typed and (problem := explain_disguise(text, tables, unchecked_keys=["register"])):
        raise ConfigError(problem)
    try:
        return _policy(text, tables)
    except PolicyError as error:
        raise ConfigError(f"line {Lines(text).of(error.place)}: {error}") from None


def _policy(text: str, tables: dict[str, Any]) -> Policy:
    refuse_unknown_keys(tables, _TABLES, ())
    role_tables = tables.get("roles")
    if not role_tables or not isinstance(role_tables, dict):
        raise PolicyError(f"it has no roles. Add one, such as {_EXAMPLE}.", "roles")
    roles = [_role(name, table) for name, table in role_tables.items()]
    privacy_rules(tables.get("privacy", {}))  # only checked here: producers read this table themselves
    secrets = convert(tables.get("secrets", {}), _SecretsTable, "secrets")
    signers = _signers(tables.get("signers", {}))
    return Policy(
        text,
        roles,
        convert(tables.get("rejections", {}), RejectionLimits, "rejections"),
        convert(tables.get("episodes", {}), EpisodeLimits, "episodes"),
        credential_scopes=_scopes(tables.get("credentials", {}), roles),
        password_arguments=Patterns(map(str.lower, secrets.password_arguments)),
        register=_register(tables.get("register", {})),
        signers=signers,
        approvals=approval_rules(tables.get("approvals", {}), signers),
        guard=guard_rules(tables.get("guard", {}), role_tables),
        max_silence_seconds=_silence_limits(tables.get("max_silence_seconds", {})),
        officers=_officers(tables.get("officers"), signers),
    )


@inside("officers")
def _officers(table: object, signers: list[AgentKeys]) -> Officers:
    officers, agents_keys = parse_officers(table), {key.raw for signer in signers for key in signer.keys}
    if shared := next((key for key in officers.keys if key.raw in agents_keys), None):
        raise ConfigError(f"the key {shared.name} signs for agents too. Give the officer a key of their own.")
    return officers


def _role(name: str, table: object) -> Role:
    if not 0 < len(name) <= MAX_ROLE_CHARS:
        raise PolicyError(f"a role's name takes 1 to {MAX_ROLE_CHARS} characters. Rename it.", "roles", name)
    if not isinstance(table, dict):
        raise PolicyError(f"`{name}` under [roles] is not a role. Write each like {_EXAMPLE}.", "roles", name)
    role = convert(table, _RoleTable, "roles", name)
    return Role(name, *map(Patterns, (role.agents, role.tools, role.credentials, role.raw_secret_tools)))


def _scopes(tables: object, roles: list[Role]) -> dict[str, CredentialScope]:
    if not are_tables(tables):
        raise PolicyError(
            "approve a credential inside a role. To tie it, write [credentials.HANDLE] with tools or hosts.",
            "credentials",
        )
    scopes = {}
    for handle, table in tables.items():
        place = ("credentials", handle)
        scope = convert(table, _ScopeTable, *place)
        if "*" in handle or "?" in handle:
            raise PolicyError(f"`{handle}` is a pattern. Tie each handle by its whole name.", *place)
        if not any(handle in role.credentials for role in roles):
            close = difflib.get_close_matches(
                handle, [n for role in roles for n in role.credentials.patterns], 1
            )
            fix = (
                f"Did you mean `{close[0]}`?"
                if close
                else "Add it to a role's `credentials`, or remove this."
            )
            raise PolicyError(f"no role approves the credential `{handle}`. {fix}", *place)
        for index, host in enumerate(scope.hosts or ()):
            if _NO_HOST.search(host):
                raise PolicyError(
                    "write a host alone, with no scheme, user, port or path.", *place, "hosts", index
                )
        scopes[handle] = CredentialScope(
            None if scope.tools is None else Patterns(scope.tools),
            None if scope.hosts is None else Patterns(host.lower().rstrip(".") for host in scope.hosts),
        )
    return scopes


def _signers(tables: object) -> list[AgentKeys]:
    if not are_tables(tables):
        raise PolicyError(
            'write each signer as [signers.NAME] with agents = ["..."] and keys = ["..."].', "signers"
        )
    signers = []
    for name, table in tables.items():
        signer = convert(table, _SignerTable, "signers", name)
        try:
            keys = tuple(map(parse_public_key, signer.keys))
        except FormatError as error:
            raise PolicyError(f"in `keys` of [signers.{name}]: {error}.", "signers", name, "keys") from None
        signers.append(AgentKeys(name, Patterns(signer.agents), keys, signer.required))
    return signers


@inside("max_silence_seconds")
def _silence_limits(table: object) -> dict[str, int]:
    example = 'Under [max_silence_seconds], write each agent like "billing-01" = 900.'
    if not isinstance(table, dict):
        raise ConfigError(f"`max_silence_seconds` is a table. {example}")
    for agent, seconds in table.items():
        if "*" in agent or "?" in agent:
            raise PolicyError(
                f"`{agent}` is a pattern, and an expected agent needs its whole id. {example}",
                "max_silence_seconds",
                agent,
            )
        if type(seconds) is not int or not 1 <= seconds <= MAX_SILENCE_SECONDS:
            raise PolicyError(
                f"`{agent}` needs 1 to {MAX_SILENCE_SECONDS:,} whole seconds. {example}",
                "max_silence_seconds",
                agent,
            )
    return table


def _register(table: Any) -> Register:
    purposes = table.get("purposes") if isinstance(table, dict) else None
    for name, purpose in purposes.items() if isinstance(purposes, dict) else ():
        convert(purpose, Purpose, "register", "purposes", name)
    return convert(table, Register, "register")
