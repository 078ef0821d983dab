"""Claude Code's hooks, each of which is a process of its own. `sealtrail hook claude-code` runs them."""
