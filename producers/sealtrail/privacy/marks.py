"""What is found in a text, and the mark that takes its place.

[secret:bq5xw3n2hk7tdm4a]   a secret's fingerprint
[email:k2m7qzr4vw3yh6fd]    a pseudonym; also phone, card, iban, my_number and personal
[email]                     a mask, which says only that something was there
"""

import re
from typing import Literal, NamedTuple, get_args

Kind = Literal["secret", "email", "phone", "card", "iban", "my_number", "personal"]

MARK = re.compile(rf"\[(?:{'|'.join(get_args(Kind))})(?::[a-z2-7]{{16}})?\]")
WITHHELD = "[withheld: redaction failed]"


class Found(NamedTuple):
    start: int
    end: int
    kind: Kind | None  # None for what must stay, and so is out of every later rule's reach
    value: str = ""  # as it is keyed; empty for a fragment, which is masked


class Identifier(NamedTuple):
    """One normalised address, number or value. Each has a key of its own."""

    kind: Kind
    value: str

    def __repr__(self) -> str:
        return f"<{self.kind}>"


def mark(kind: Kind, code: str = "") -> str:
    return f"[{kind}:{code}]" if code else f"[{kind}]"
