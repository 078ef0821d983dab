"""The paths inside a workspace that an agent may not read, or may not write."""

import fnmatch
import re
from collections.abc import Iterable, Sequence

NO_READ = (
    *(".env", ".env.*", "!.env.example", "!.env.sample", "!.env.template", "!.env.dist"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"),
    *(".ssh", ".aws", ".gnupg", ".kube", ".netrc", ".pgpass", ".pypirc", ".git-credentials"),
    *(".sealtrail", "sealtrail.toml"),
)
# Whoever writes one of these chooses what runs later, outside the guard.
NO_WRITE = (
    *(".git/hooks", ".git/config", ".git/config.worktree", ".git/commondir", ".git/modules", ".husky"),
    *(".claude/settings.json", ".claude/settings.local.json", ".claude/hooks", ".mcp.json"),
    *(".codex", ".gemini/settings.json", ".cursor/hooks.json", ".cursor/mcp.json", ".vscode/tasks.json"),
    *(".envrc", ".bashrc", ".bash_profile", ".profile", ".zshrc", ".gitconfig"),
)
# git writes here without being told to, so the sandbox has to allow that. No call has a reason to name it.
NO_WRITE_BY_NAME = (".git", "!.git/index.lock")
# These hold other people's files by the thousand, and Python's certificates among them end in `.pem`.
NOT_SEARCHED = frozenset({"node_modules", "site-packages", "__pycache__"})


class PathPatterns:
    """Shell-style patterns for paths relative to the workspace, in any letter case.

    A pattern matches at any depth, or only at the top if it starts with `/`. It covers all that lies under
    what it matches. One that starts with `!` makes an exception, and the last that matches decides.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(patterns)
        self._rules = [_Rule(pattern) for pattern in reversed(self.patterns)]
        last_parts = "|".join(rule.parts[-1].pattern for rule in self._rules if rule.protects)
        # A quick first test of a file's name, for those who walk a whole workspace.
        self.may_end_in = re.compile(last_parts or "(?!)", re.IGNORECASE).match

    def __contains__(self, path: str) -> bool:
        names = path.split("/")
        if not any(map(self.may_end_in, names)):
            return False
        return next((rule.protects for rule in self._rules if rule.matches(names)), False)

    def leads_to(self, folder: str) -> bool:
        """Whether a pattern names this folder on its way, as `.claude/hooks` does `.claude`."""
        names = folder.split("/")
        return bool(folder) and any(rule.protects and rule.passes(names) for rule in self._rules)


class _Rule:
    def __init__(self, pattern: str) -> None:
        self.protects = not pattern.startswith("!")
        path = pattern.removeprefix("!").removeprefix("./")
        self._at_top = path.startswith("/")
        parts = path.removeprefix("**/").removesuffix("/**").strip("/").split("/")
        self.parts = [re.compile(fnmatch.translate(part), re.IGNORECASE) for part in parts]

    def matches(self, names: Sequence[str]) -> bool:
        starts = range(len(names) - len(self.parts) + 1)
        return any(
            all(part.match(names[start + n]) for n, part in enumerate(self.parts))
            for start in (starts[:1] if self._at_top else starts)
        )

    def passes(self, names: Sequence[str]) -> bool:
        return any(
            all(part.match(name) for part, name in zip(self.parts, names[-length:], strict=False))
            for length in range(1, len(self.parts))
            if length == len(names) or (length < len(names) and not self._at_top)
        )
