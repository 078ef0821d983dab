"""Encodes and signs an event as a Kafka record: whole, or split into its envelope and its content."""

from collections.abc import Mapping

from sealtrail.chain.keys import Signer
from sealtrail.errors import FormatError
from sealtrail.events.codec import decode, encode
from sealtrail.events.content import CONTENT_HEADER, split
from sealtrail.events.schema import Event
from sealtrail.events.signing import SIGNATURE_HEADER, find_signer, sign_event, signatures_in
from sealtrail.policy.privacy import ContentRules
from sealtrail.writer.sink import Record


def to_record(event: Event, signing_key: Signer | None, *, locks: bool | None = None) -> Record:
    value = encode(event)
    headers = (sign_event(signing_key, value),) if signing_key else ()
    return Record(event["agent_id"].encode(), value, headers, False, locks)


def to_split_record(event: Event, signing_key: Signer | None, *, locks: bool) -> Record:
    """Set `locks` to leave the arguments in the value."""
    value, content = split(event, ("arguments",) if locks else ())
    headers = [] if content is None else [(CONTENT_HEADER, content)]
    if signing_key:
        headers.append(sign_event(signing_key, value, content))
    return Record(event["agent_id"].encode(), value, tuple(headers), split=True)


def split_record(whole: Record, keys: Mapping[bytes, Signer], rules: ContentRules) -> Record:
    """Split a record that was encoded before the switch was seen. `keys` are by their ids.

    A signature over the whole event would confirm a guess at its content, so the same key signs anew.
    """
    key = None
    for signature in signatures_in(whole.headers):
        key = keys.get(signature[1:5])
        # Checked, so that whoever can write to a spool cannot get an event signed.
        if key is None or not find_signer(signature, whole.value, [key.public]):
            raise FormatError(
                f"A spooled event was signed by the key with the id {signature[1:5].hex()} before content "
                "became erasable, and only that key can sign it again. It stays in the spool.",
                fix="Start its agent, or run `sealtrail spool send` with that recorder.signing_key_file.",
            )
    event = decode(whole.value)
    locks = rules.locks(event) if whole.locks is None else whole.locks
    record = to_split_record(event, key, locks=locks)
    others = [header for header in whole.headers if header[0] != SIGNATURE_HEADER]
    return record._replace(headers=(*record.headers, *others))
