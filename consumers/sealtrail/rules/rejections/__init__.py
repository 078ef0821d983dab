"""The rule that alerts when too many of an agent's calls are rejected."""
