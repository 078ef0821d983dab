"""Reads an archive, and hands back only what it has verified. What is wrong becomes a finding."""
