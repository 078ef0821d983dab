from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import click
import msgspec

from sealtrail.approvals.location import database_exists, database_location
from sealtrail.approvals.store import ApprovalStore
from sealtrail.cli.operator import by_option, reason_option, record_action
from sealtrail.cli.options import config_option, current_settings, json_option, policy_option, yes_option
from sealtrail.cli.output import print_json, progress, say, warn
from sealtrail.cli.people import identifiers_argument, identifiers_option, read_identifiers, refuse_naming
from sealtrail.cli.reading import EXIT_CODES, key_option, open_archive
from sealtrail.database.database import how_to_clear
from sealtrail.errors import ConfigError, SealtrailError, UnavailableError
from sealtrail.people.erasure import Erasure
from sealtrail.people.person import Person, look_up_person
from sealtrail.people.receipt import Receipt
from sealtrail.privacy.normal_forms import could_be_name

MAX_PRINTED_IDS = 10


@click.command("erase")
@config_option
@identifiers_argument
@identifiers_option
@by_option
@reason_option
@key_option
@policy_option
@yes_option
@json_option
def command(
    typed: tuple[str, ...],
    file: Path | None,
    by: str,
    reason: str,
    key_files: tuple[Path, ...],
    policy_file: Path | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Destroy the keys of one person's identifiers: give every address, number, name and id that they have.

    Their pseudonyms stay in the archive, which still verifies, but can never be linked to them again.
    Their values in the approvals database go too. A SQLite file is looked for beside the policy.

    It ends with a receipt, and exits 3 if the person can still be found, or something was not searched.
    """
    settings = current_settings(policy_file)
    if policy_file and not database_exists(settings):
        raise ConfigError(
            f"There is no approvals database at {database_location(settings)}, so nothing was erased.",
            fix="Check --policy and approvals.database, or leave --policy out.",
        )
    person = look_up_person(settings.privacy, read_identifiers(typed, file))
    refuse_naming(person.typed, {"--reason": reason, "--by": by})
    for hint in person.hints():
        warn(hint)
    with ExitStack() as stack:
        requests = (
            stack.enter_context(closing(ApprovalStore(settings))) if database_exists(settings) else None
        )
        erasure = Erasure(person, settings, partial(open_archive, None, key_files), requests)
        _survey(erasure)
        if erasure.receipt.removes_anything:
            _print_plan(erasure.receipt, person, as_json)
            if not yes:
                _confirm(erasure)
            record_action(settings, "erased", by, reason, _counts(erasure.receipt))
            erasure.carry_out()
        elif erasure.receipt.complete:
            raise SealtrailError(
                "No key, record or approval request names this person. Unless they are erased already, "
                "check the spelling and the [privacy] and [approvals] settings."
            )
    receipt = erasure.receipt
    details = msgspec.to_builtins(receipt)
    try:
        receipt_id = record_action(settings, "erasure_receipt", by, reason, details, exact_details=True)
    except SealtrailError as error:
        _print_receipt(receipt, None, as_json)
        raise UnavailableError(f"{error}\nThe receipt is not recorded, so keep this output.") from None
    _print_receipt(receipt, receipt_id, as_json)
    if tables := receipt.remaining.uncleared_tables:
        raise SealtrailError(how_to_clear(tables))
    if not receipt.complete:
        raise SystemExit(EXIT_CODES["incomplete"])


def _survey(erasure: Erasure) -> None:
    with progress("Searching segments") as advance:
        erasure.survey(advance)
    erasure.refuse_if_held()


def _confirm(erasure: Erasure) -> None:
    for sentence in erasure.receipt.reservations():
        warn(sentence)
    click.confirm("This cannot be undone. Erase?", abort=True, err=True)
    if erasure.holds():  # the question may have waited for hours
        _survey(erasure)


def _counts(receipt: Receipt) -> dict[str, int]:
    counts = {"keys": receipt.removed.keys, "sealed_events": receipt.unlinked.sealed_events}
    if receipt.removed.approval_requests:
        counts["approval_requests"] = receipt.removed.approval_requests
    return counts


def _print_plan(receipt: Receipt, person: Person, as_json: bool) -> None:
    tell, unlinked = warn if as_json else say, receipt.unlinked
    for number, value in enumerate(person.given, 1):
        if not person.has_key(value):
            warn(
                f"Identifier {number} has no key: it never got a pseudonym of its own, or is erased already."
            )
        elif could_be_name(value):
            warn(f"Identifier {number} may be a name. All who have that name share its key, and lose it too.")
    tell(
        f"Keys to destroy: {receipt.removed.keys:,}. Sealed events with them: {unlinked.sealed_events:,}. "
        f"Not sealed yet: {unlinked.unsealed_events:,}. Control events: {unlinked.control_events:,}. "
        f"Alerts: {unlinked.alerts:,}."
    )
    if receipt.removed.approval_requests:
        tell(f"Approval requests whose frozen values go too: {receipt.removed.approval_requests:,}.")


def _print_receipt(receipt: Receipt, receipt_id: str | None, as_json: bool) -> None:
    if as_json:
        print_json({"receipt_id": receipt_id, **msgspec.to_builtins(receipt)})
        return
    say(receipt.verdict())
    for sentence in receipt.reservations():
        say(sentence)
    if listed := receipt.remaining.in_clear_ids[:MAX_PRINTED_IDS]:
        more = receipt.remaining.in_clear - len(listed)
        say(f"In clear text: {', '.join(listed)}" + (f" and {more:,} more." if more else "."))
    if receipt.removed.keys:
        say("Running agents forget the keys within a minute; backups of the key store still hold them.")
    if receipt.removed.approval_requests:
        say("Backups of the approvals database still hold the frozen values.")
    if receipt_id:
        say(f"The receipt is event {receipt_id} on the control topic.")
