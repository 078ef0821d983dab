"""A policy, frozen and ready to answer."""

import fnmatch
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, NamedTuple

from msgspec import Meta, Struct

from sealtrail.chain.keys import PublicKey
from sealtrail.policy.register import Register

if TYPE_CHECKING:
    from sealtrail.policy.approvals import ApprovalRule
    from sealtrail.policy.guard import GuardRules

BUCKET_SECONDS = 10
# A password is what such a tool works on, as in `update_password`. Keys and tokens only give access.
PASSWORD_ARGUMENTS = ("*password", "password_confirmation")
_REMEMBERED_AGENTS = 1 << 17
_REMEMBERED_ID_CHARS = 256


class Patterns:
    """Shell-style patterns. fnmatch never backtracks past a `*`, so time is linear in the text."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(patterns)
        globs = [pattern for pattern in self.patterns if any(mark in pattern for mark in "*?[")]
        self._names = frozenset(self.patterns).difference(globs)
        self._globs = re.compile("|".join(map(fnmatch.translate, globs))) if globs else None

    def __contains__(self, text: str) -> bool:
        return text in self._names or (self._globs is not None and self._globs.match(text) is not None)


class Role(NamedTuple):
    name: str
    agents: Patterns
    tools: Patterns
    credentials: Patterns
    raw_secret_tools: Patterns


class CredentialScope(NamedTuple):
    """Where one credential may be used. None ties it to nothing in particular."""

    tools: Patterns | None
    hosts: Patterns | None


class AgentKeys(NamedTuple):
    name: str
    agents: Patterns
    keys: tuple[PublicKey, ...]
    required: bool


class RejectionLimits(Struct, frozen=True):
    max_percent: Annotated[float, Meta(ge=0, le=100)] = 20
    window_seconds: Annotated[int, Meta(ge=BUCKET_SECONDS, le=3600, multiple_of=BUCKET_SECONDS)] = 300
    min_calls: Annotated[int, Meta(ge=1)] = 20


class EpisodeLimits(Struct, frozen=True):
    quiet_seconds: Annotated[int, Meta(ge=1, le=86_400)] = 600
    max_per_agent: Annotated[int, Meta(ge=1, le=1000)] = 32
    max_open: Annotated[int, Meta(ge=1, le=10_000)] = 500


class Policy:
    def __init__(
        self,
        text: str,
        roles: Sequence[Role],
        rejections: RejectionLimits,
        episodes: EpisodeLimits,
        ties: Mapping[str, CredentialScope],
        password_arguments: Patterns,
        guard: "GuardRules",
        approvals: Sequence["ApprovalRule"],
        signers: Sequence[AgentKeys],
        max_silence_seconds: Mapping[str, int],
        register: Register,
    ) -> None:
        self.text = text
        self.register = register
        self.sha256 = hashlib.sha256(text.encode()).hexdigest()
        self.roles = tuple(roles)
        self.rejections = rejections
        self.episodes = episodes
        self.ties = dict(ties)  # by handle
        self.password_arguments = password_arguments
        self.guard = guard
        self.approvals = tuple(approvals)
        self.signers = tuple(signers)
        self.max_silence_seconds = dict(max_silence_seconds)  # by the id of an expected agent
        self._remembered_role = lru_cache(_REMEMBERED_AGENTS)(self._find_role)

    def role_of(self, agent_id: str) -> Role | None:
        """The first role in the file whose `agents` match. None for an unknown agent."""
        if len(agent_id) > _REMEMBERED_ID_CHARS:
            return self._find_role(agent_id)
        return self._remembered_role(agent_id)

    def _find_role(self, agent_id: str) -> Role | None:
        return next((role for role in self.roles if agent_id in role.agents), None)
