"""Verifies and reads an archive, trusting only what the auditor brings."""
