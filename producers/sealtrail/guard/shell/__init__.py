"""Judges a script of bash, for roles with `compound_commands`."""
