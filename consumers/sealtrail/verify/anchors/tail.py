"""Asks the witnesses whether the archive's newest anchor is the newest that they have seen.

The cosignatures in an archive cannot tell, since they can be cut off together with its tail.
"""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import NamedTuple

from sealtrail.chain.note import Note
from sealtrail.chain.witness import Witness
from sealtrail.notaries.trust import AnchorTrust
from sealtrail.notaries.web import NotaryError
from sealtrail.notaries.witnesses import ForkError, OtherSizeError, request_cosignature, witness_address
from sealtrail.reader import Archive, Finding
from sealtrail.verify.anchors.log import LogReader

MAX_ANSWER_AGE = timedelta(hours=1)  # an older cosignature could be a replay
MAX_QUESTIONS = 4  # to one witness, while anchorers move it on


class Reply(NamedTuple):
    confirmed_at: datetime | None = None
    finding: Finding | None = None
    unchecked: str = ""


def ask_witnesses(archive: Archive, trust: AnchorTrust, reader: LogReader) -> dict[Witness, Reply]:
    def ask(witness: Witness) -> Reply:
        try:
            return _ask(witness, archive, trust, reader)
        except ForkError as error:
            message = f"The witness {witness.name} {error}, so this one is a fork."
            return Reply(finding=Finding("anchor-conflict", message, evidence=witness.name))
        except NotaryError as error:
            return Reply(unchecked=f"The witness {witness.name} could not be asked: it {error}.")

    with ThreadPoolExecutor(max(1, len(trust.witnesses))) as pool:
        return dict(zip(trust.witnesses, pool.map(ask, trust.witnesses), strict=True))


def _ask(witness: Witness, archive: Archive, trust: AnchorTrust, reader: LogReader) -> Reply:
    """Shows the witness the checkpoint of the size that it holds. That changes nothing there."""
    address, newest = witness_address(witness, trust.timeout_seconds), reader.entries[-1]
    size, note = newest.size, newest.note
    for _ in range(MAX_QUESTIONS):
        try:
            at = request_cosignature(witness, address, note, archive.keyring, size).at
        except OtherSizeError as error:
            if not error.size or (reader.lacks_start and error.size < reader.entries[0].size):
                raise NotaryError("has cosigned none of the anchors that are here") from None
            if found := _checkpoint_of_size(reader, error.size):
                size, note = error.size, found
                continue
            if error.size < newest.size:  # anchorers show a witness only the checkpoints of anchors
                raise ForkError from None
            message = (
                f"The witness {witness.name} {error}, and this one ends at {newest.size:,}. Its newest "
                "anchors were cut off, or this copy is older than they are."
            )
            return Reply(finding=Finding("witness-ahead", message, evidence=newest.note.text))
        if at < archive.retention.now - MAX_ANSWER_AGE:
            raise NotaryError("answered with an old cosignature")
        if size > newest.size:
            return Reply(at, unchecked="What was anchored while this ran.")
        return Reply(at)
    raise NotaryError("keeps naming another size of the anchor log")


def _checkpoint_of_size(reader: LogReader, size: int) -> Note | None:
    newest = reader.entries[-1]
    if size <= newest.size:
        return next((entry.note for entry in reader.entries if entry.size == size), None)
    last = reader.log.before(newest.sequence + 1)  # an anchorer may have moved on since the log was read
    while last and last.end.size < size:
        following = reader.log.slot(last.sequence + 1).winner(last)
        last = following if following and following.anchor.start.tree == last.end else None
    return last.note if last and last.end.size == size and last.anchor.origin == reader.origin else None
