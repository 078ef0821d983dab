"""What a screen reports."""

from typing import Literal, NamedTuple

Check = Literal["injection", "hidden_characters", "unsafe_code", "not_screened"]


class Finding(NamedTuple):
    check: Check
    reason: str  # sealed, and shown to the model, so it never quotes what was screened
    score: float | None = None
    cause: str = ""  # why nothing was screened; only for the log, as it may name this machine's files


def not_screened(reason: str, cause: str = "") -> Finding:
    return Finding("not_screened", f"it was not screened, as {reason}", cause=cause)
