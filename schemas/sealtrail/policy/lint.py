"""Warns of lines in a valid policy that probably do not say what their author meant."""

from collections.abc import Iterator

from sealtrail.base.times import now_ms
from sealtrail.policy.model import Policy, Role
from sealtrail.policy.validate import Lines, Place


def lint_policy(policy: Policy) -> list[str]:
    lines = Lines(policy.text)
    found = sorted((lines.of(place), message) for place, message in _warnings(policy))
    return [f"line {line}: {message}" for line, message in found]


def _warnings(policy: Policy) -> Iterator[tuple[Place, str]]:
    for role in policy.roles:
        for key in ("agents", "tools", "credentials"):
            for index, pattern in enumerate(getattr(role, key).patterns):
                warning = _about_pattern(pattern) or (
                    key == "agents" and _about_agents(policy, role, pattern)
                )
                if warning:
                    yield ("roles", role.name, key, index), warning
    for rule in policy.approvals:
        if rule.after_flag and not any(limits.screen for limits in policy.guard.limits.values()):
            warning = "no role has a screen, so this never applies. Add [guard.roles.NAME.screen]."
            yield ("approvals", rule.name, "after_flag"), warning
        for index, tool in enumerate(rule.tools.patterns):
            if not any(mark in tool for mark in "*?[") and not any(tool in one.tools for one in policy.roles):
                warning = f"no role may use `{tool}`. If it is misspelt, the real tool needs no approval."
                yield ("approvals", rule.name, "tools", index), warning
    if policy.officers.since_ms > now_ms():
        yield ("officers", "since"), "this is still to come, and until then no act needs a signature."
    if len(policy.officers.keys) == 1:
        yield ("officers", "keys"), "if this one key is lost, no policy can be published again. Add another."
    if 0 < (percent := policy.rejections.max_percent) < 1:
        yield (
            ("rejections", "max_percent"),
            f"{percent:g} means {percent:g}%. Did you mean {percent * 100:g}?",
        )


def _about_pattern(pattern: str) -> str | None:
    if pattern != pattern.strip():
        return f"`{pattern}` starts or ends with a space. Remove it."
    if pattern.startswith("$CRED{"):
        return f"`{pattern}` is how an agent writes a handle. Write the name alone."
    if pattern.startswith(("^", ".*")) or pattern.endswith(("$", "_.*", "-.*")):
        return f"`{pattern}` looks like a regular expression. Write `*` for any text."
    if "," in pattern and "[" not in pattern:
        return f"`{pattern}` is one name. Give each name its own quotes."
    return None


def _about_agents(policy: Policy, role: Role, pattern: str) -> str | None:
    # No policy spells out a NUL, so only another `*` matches what stands in for this one.
    first = policy.role_of(pattern.replace("*", "\0" * 64))
    if (
        first is None
        or policy.roles.index(first) >= policy.roles.index(role)
        or "[" in pattern
        or "?" in pattern
    ):
        return None
    return f"`{pattern}` gets the role {first.name}, which comes first. Move {role.name} above it."
