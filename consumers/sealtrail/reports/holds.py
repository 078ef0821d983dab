"""The legal holds that touch a report's period, with what S3 and the control topic say of each."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from sealtrail.base.times import Span
from sealtrail.errors import SealtrailError, UnavailableError
from sealtrail.holds import Hold, HoldRegister
from sealtrail.reader import Archive

if TYPE_CHECKING:
    from sealtrail.holds.flag_check import Flags


class ShownHold(NamedTuple):
    hold: Hold
    placing_is_signed: bool
    release_is_signed: bool
    flags: "Flags | None"  # None unless it is in force and they were checked


def read_holds(
    archive: Archive, register: HoldRegister, span: Span, advance: Callable[[int], None]
) -> list[ShownHold] | None:
    """None if they cannot be read. What is wrong with them goes into `archive.report`."""
    report = archive.report
    try:
        holds = [hold for hold in register.holds() if hold.touches(span)]
    except UnavailableError:
        raise
    except SealtrailError:  # verifying has put it under "Not checked"
        return None
    report.add(register.findings(span))
    in_force = [hold for hold in holds if not (hold.released or hold.release_is_open)]
    flags = _flags(archive, in_force, span, advance) if in_force else {}
    return [
        ShownHold(hold, register.is_signed(hold.id), register.is_signed(hold.release_id), flags.get(hold.id))
        for hold in holds
    ]


def _flags(
    archive: Archive, holds: list[Hold], span: Span, advance: Callable[[int], None]
) -> dict[str, "Flags"]:
    from sealtrail.archive.s3 import S3Store  # boto3 is slow to import
    from sealtrail.holds.flag_check import check_flags

    report = archive.report
    if not isinstance(archive.store, S3Store):
        report.unchecked.append("A folder has no legal-hold flags to check.")
        return {}
    try:
        flags = check_flags(archive.store, archive.keyring, holds, span, advance)
    except SealtrailError as error:
        report.unchecked.append(f"The legal-hold flags. Reading them takes s3:GetObjectLegalHold. {error}")
        return {}
    report.add(finding for hold in holds for finding in flags[hold.id].findings(hold))
    return flags
