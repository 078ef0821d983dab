"""Reads messages' headers past a defect in Kafka's Python client."""

from collections.abc import Sequence
from typing import Any

from confluent_kafka import Message

ClientHeaders = list[tuple[str, bytes | None]] | None


def headers_of(messages: Sequence[Message], unreadable: ClientHeaders) -> list[ClientHeaders]:
    """Call this once for a message. `unreadable` stands for headers with a name that is not UTF-8.

    On such a name the client sets an error, and still keeps and returns a list with a hole in it. A call
    from Python code may miss the error, a second call raises none, and reading the hole ends the process.
    """
    found: list[Any] = []
    each = map(Message.headers, messages)
    while len(found) < len(messages):
        try:
            found.extend(each)  # keeps what came before an error
        except (SystemError, UnicodeError):
            found.append(unreadable)
    return found
