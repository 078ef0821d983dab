"""A check's result."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from sealtrail.errors import SealtrailError


class Result(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    message: str
    fix: str | None = None


def failed(check: str, message: str, fix: str) -> Result:
    return Result(check, "failed", message, fix)


def warning(check: str, message: str, fix: str) -> Result:
    return Result(check, "warning", message, fix)


def from_error(check: str, error: SealtrailError) -> Result:
    """An error's last sentence says what to do."""
    problem, _, fix = str(error).rpartition(". ")
    return failed(check, f"{problem}.", fix) if problem else failed(check, fix, "Correct it.")


def concluding(check: str, problems: Iterable[Result], all_well: str) -> Iterator[Result]:
    """The problems, or one result that says there are none. An error on the way is a problem too."""
    found = False
    try:
        for problem in problems:
            found = True
            yield problem
    except SealtrailError as error:
        yield from_error(check, error)
        return
    if not found:
        yield Result(check, "ok", all_well)
