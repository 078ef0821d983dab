"""Prepares text for a person to read. An agent's text may be huge, or hold control characters."""

from collections.abc import Iterable, Sequence


def visible(text: str) -> str:
    """Spells out control, direction and other invisible characters, as Python's escapes."""
    if text.isprintable():
        return text
    return text.translate({ord(char): ascii(char)[1:-1] for char in set(text) if not char.isprintable()})


def cut(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[:max_chars]}... ({len(text):,} characters)"


def first_few(names: Sequence[str], most: int) -> str:
    """Such as `a, b and 3 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def is_utf8(text: str) -> bool:
    """False if it has a lone surrogate, which is how Python keeps an argument's bytes that are no UTF-8."""
    return text == text.encode(errors="replace").decode()


def closest(typed: str, known: Iterable[str]) -> str | None:
    """The name that a person most likely meant to type, if any is near enough."""
    from difflib import get_close_matches  # only after a mistake: every command imports this module

    return next(iter(get_close_matches(typed.lower(), list(known), n=1)), None)
