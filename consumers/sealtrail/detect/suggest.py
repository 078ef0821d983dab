"""Drafts the narrowest policy under which past calls raise no alert."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import itemgetter

from sealtrail.base.scratch import open_scratch
from sealtrail.base.text import counted
from sealtrail.errors import ConfigError
from sealtrail.events.held_calls import awaits_approval
from sealtrail.events.marks import CUT_MARK
from sealtrail.events.schema import Event
from sealtrail.ocsf import bounded
from sealtrail.policy.load import MAX_POLICY_BYTES, MAX_ROLE_CHARS, parse_policy
from sealtrail.policy.model import (
    BUCKET_SECONDS,
    MAX_PATTERN_CHARS,
    PASSWORD_ARGUMENTS,
    Patterns,
    RejectionLimits,
)
from sealtrail.rules.processor import Source
from sealtrail.rules.registry import REJECTIONS
from sealtrail.rules.rejections.rates import RateAggregator
from sealtrail.rules.rejections.tallies import BUCKET_MS, MAX_TALLY_ROWS, Row
from sealtrail.rules.violations import has_raw_secret, was_denied

_NO_ROLE = "unassigned"
_MAX_USES = 1_000_000  # pairs of an agent and a name
_TOO_LARGE = (
    f"The draft would pass the {MAX_POLICY_BYTES:,} bytes that a policy may take. Try --any-digits, or a "
    "smaller source, and write patterns for the rest."
)
_HEADER = (
    "# Drafted from past calls. It allows all that they did, an attack included: read it before you use it.\n"
    "# Roles are those that the events claimed.\n"
)
_PASSWORDS = Patterns(PASSWORD_ARGUMENTS)
_LIMITS = RejectionLimits()
_DEFAULT_POLICY = '[roles.any]\nagents = ["*"]'  # only its limit on rejections is used
_MIN_AGENT_BYTES = 8  # what an agent's line takes in a policy, at the least


@dataclass
class _Uses:
    roles: set[str] = field(default_factory=set)
    tools: set[str] = field(default_factory=set)
    begun: Counter[str] = field(default_factory=Counter)  # calls, by tool
    ended: Counter[str] = field(default_factory=Counter)
    unrefused_tools: set[str] = field(default_factory=set)
    credentials: set[str] = field(default_factory=set)
    granted_credentials: set[str] = field(default_factory=set)
    raw_secret_tools: set[str] = field(default_factory=set)


class Draft:
    """With `any_digits`, each digit in an agent's id stands for any digit."""

    def __init__(self, *, any_digits: bool = False) -> None:
        self.calls = 0
        self.left_out = 0  # uses of a name that no policy can allow: empty, too long, or cut
        self._any_digits = any_digits
        self._agents: dict[str, _Uses] = defaultdict(_Uses)
        self._uses = 0
        self._db = open_scratch(
            """
            CREATE TABLE counts (
                agent TEXT, bucket INTEGER, pattern TEXT, calls INTEGER, rejected INTEGER,
                PRIMARY KEY (bucket, agent)
            ) WITHOUT ROWID;
            """
        )

    def close(self) -> None:
        self._db.close()

    def add(self, event: Event, time_ms: int) -> None:
        if event["kind"] not in ("tool_call", "credential_access"):
            return
        self.calls += 1
        if (pattern := self._literal(event["agent_id"])) is None:
            return
        if self._any_digits:
            pattern = re.sub("[0-9]", "[0-9]", pattern)
        if len(self._agents) > MAX_POLICY_BYTES // _MIN_AGENT_BYTES:
            raise ConfigError(_TOO_LARGE)
        uses = self._agents[pattern]
        self._note(uses.roles, bounded(event.get("agent_role", ""), MAX_ROLE_CHARS) or None)
        for handle in event.get("credential_handles_used", ()):
            self._note(uses.credentials, name := self._literal("" if CUT_MARK in handle else handle))
            if name is not None and not was_denied(event):
                uses.granted_credentials.add(name)
        if event["kind"] == "tool_call":
            self._add_call(event, pattern, time_ms)

    def text(self) -> str:
        if not self._agents:
            raise ConfigError(
                "There are no tool calls to draft a policy from.", fix="Check the source and the range."
            )
        # An agent has one role, so one that claimed several gets a role of its own.
        members = defaultdict(list)
        for pattern, uses in self._agents.items():
            members[bounded("+".join(sorted(uses.roles)), MAX_ROLE_CHARS) or _NO_ROLE].append(pattern)
        roles = {pattern: name for name, patterns in members.items() for pattern in patterns}
        limits = ""
        if (peak := self._peak_percent(roles)) > _LIMITS.max_percent:
            note = f"the most that these calls reached; the default is {_LIMITS.max_percent:g}"
            limits = f"\n[rejections]\nmax_percent = {min(100, math.floor(peak) + 1)}  # just over {note}\n"
        for with_counts in (True, False):  # the counts give way if only they make it too large
            tables = "".join(
                self._role(name, members[name], with_counts=with_counts) for name in sorted(members)
            )
            if len((text := _HEADER + tables + limits).encode()) <= MAX_POLICY_BYTES:
                return text
        raise ConfigError(_TOO_LARGE)

    def _add_call(self, event: Event, pattern: str, time_ms: int) -> None:
        uses, tool, status = (
            self._agents[pattern],
            self._literal(event["tool_name"]),
            event["execution_status"],
        )
        self._note(uses.tools, tool)
        if tool is not None:
            uses.begun[tool] += status == "started" or not event.get("intent_id")
            uses.ended[tool] += status != "started"
        if has_raw_secret(event, _PASSWORDS):
            self._note(uses.raw_secret_tools, tool)
        if status in ("success", "failure"):
            self._note(uses.unrefused_tools, tool)
        if status != "started" and not awaits_approval(event):
            self._db.execute(
                "INSERT INTO counts VALUES (?, ?, ?, 1, ?) "
                "ON CONFLICT DO UPDATE SET calls = calls + 1, rejected = rejected + excluded.rejected",
                (event["agent_id"], time_ms // BUCKET_MS, pattern, status == "rejected"),
            )

    def _note(self, names: set[str], name: str | None) -> None:
        if name is not None and name not in names:
            names.add(name)
            self._uses += 1
            if self._uses > _MAX_USES:
                raise ConfigError(_TOO_LARGE)

    def _literal(self, name: str) -> str | None:
        """A pattern that matches this name and no other."""
        pattern = re.sub(r"[*?[]", r"[\g<0>]", name)
        if 0 < len(pattern) <= MAX_PATTERN_CHARS:
            return pattern
        self.left_out += 1
        return None

    def _role(self, name: str, agents: list[str], *, with_counts: bool) -> str:
        def used(key: str) -> set[str]:
            return {name for agent in agents for name in getattr(self._agents[agent], key)}

        notes = dict.fromkeys(used("tools") - used("unrefused_tools"), "  # never seen to run")
        calls = Counter[str]()
        for agent in agents if with_counts else ():
            # A range may hold a call's outcome and not its intent, or the other way round.
            calls.update(self._agents[agent].begun | self._agents[agent].ended)
        for tool, count in calls.items():
            start = f"{notes[tool]}; " if tool in notes else "  # "
            notes[tool] = f"{start}{counted(count, 'call')}"
        text = f"\n[roles.{name if re.fullmatch('[A-Za-z0-9_-]+', name) else _quoted(name)}]\n"
        text += _list("agents", agents, {}) + _list("tools", used("tools"), notes)
        denied = dict.fromkeys(used("credentials") - used("granted_credentials"), "  # was denied every time")
        text += _list("credentials", used("credentials"), denied)
        leaked = used("raw_secret_tools")
        return text + _list("raw_secret_tools", leaked, dict.fromkeys(leaked, "  # was given a raw secret"))

    def _peak_percent(self, roles: dict[str, str]) -> float:
        """Run the rejections rule over the counts. Gives 0 if no rate passes the default limit."""
        aggregator = RateAggregator(REJECTIONS.name, parse_policy(_DEFAULT_POLICY), Source(""), {})
        bucket = 0
        counts = self._db.execute(
            "SELECT bucket, agent, pattern, calls, rejected FROM counts ORDER BY bucket"
        )
        for bucket, group in groupby(counts, itemgetter(0)):
            rows = (Row(bounded(agent), roles[pattern], *numbers) for _, agent, pattern, *numbers in group)
            while some := list(islice(rows, MAX_TALLY_ROWS)):
                aggregator.take_sorted(bucket, some)
                aggregator.drain()
        # A rate can still rise after the last call, while older successes leave the window.
        aggregator.take_sorted(bucket + _LIMITS.window_seconds // BUCKET_SECONDS + 1, [])
        return aggregator.peak_percent


def _list(key: str, patterns: Iterable[str], notes: dict[str, str]) -> str:
    lines = "".join(f"  {_quoted(pattern)},{notes.get(pattern, '')}\n" for pattern in sorted(patterns))
    return f"{key} = [\n{lines}]\n" if lines else ""


def _quoted(text: str) -> str:
    """A TOML string in plain ASCII, so that no name can pass for another, or control a terminal."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", text)
    return '"' + re.sub("[^ -~]", lambda char: f"\\U{ord(char[0]):08x}", escaped) + '"'
