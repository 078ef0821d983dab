"""What one check found, and ways to make one."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from sealtrail.errors import SealtrailError


class CheckResult(Struct, frozen=True):
    check: str
    status: Literal["ok", "warning", "failed"]
    message: str
    fix: str | None = None


def failed(check: str, message: str, fix: str) -> CheckResult:
    return CheckResult(check, "failed", message, fix)


def warning(check: str, message: str, fix: str) -> CheckResult:
    return CheckResult(check, "warning", message, fix)


def from_error(check: str, error: SealtrailError) -> CheckResult:
    return failed(check, error.problem, error.fix or "Correct it.")


def or_ok(check: str, problems: Iterable[CheckResult], all_well: str) -> Iterator[CheckResult]:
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
        yield CheckResult(check, "ok", all_well)
