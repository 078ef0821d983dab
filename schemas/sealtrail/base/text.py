"""Prepares text for a person to read. An agent's text may be huge, or hold control characters."""

from collections.abc import Iterable


def visible(text: str) -> str:
    """Spells out control, direction and other invisible characters, as Python's escapes."""
    if text.isprintable():
        return text
    return text.translate({ord(char): ascii(char)[1:-1] for char in set(text) if not char.isprintable()})


def cut(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[:max_chars]}... ({len(text):,} characters)"


def closest(typed: str, known: Iterable[str]) -> str | None:
    """The name that a person most likely meant to type, if any is near enough."""
    from difflib import get_close_matches  # only after a mistake: every command imports this module

    return next(iter(get_close_matches(typed.lower(), list(known), n=1)), None)
