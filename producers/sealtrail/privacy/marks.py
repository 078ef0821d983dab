"""What is found in a text, and the mark that takes its place.

[secret:bq5xw3n2hk7tdm4a]   a secret's fingerprint
[email:k2m7qzr4vw3yh6fd]    a pseudonym, under the kind of personal data that it stands for
[email]                     a mask, which says only that something was there
"""

import re
from typing import Literal, NamedTuple, get_args

# These have one spelling each, which a check digit or a fixed shape confirms.
ShapedKind = Literal["email", "phone", "card", "iban", "my_number"]
NamedKind = Literal[
    "personal", "name", "address", "birth_date", "national_id", "passport", "account", "payment", "user_id"
]
Kind = Literal["secret", ShapedKind, NamedKind]

MARK = re.compile(rf"\[(?:{'|'.join(get_args(Kind))})(?::[a-z2-7]{{16}})?\]")
WITHHELD = "[withheld: redaction failed]"
_NAMED_KINDS = frozenset(get_args(NamedKind))


class Identifier(NamedTuple):
    """One normalised address, number or value. Each has a key of its own."""

    kind: Kind
    value: str

    def __repr__(self) -> str:
        return f"<{self.kind}>"


class Found(NamedTuple):
    start: int
    end: int
    kind: Kind | None  # None for what must stay, and so is out of every later rule's reach
    value: str = ""  # as it is keyed; empty for a fragment, which is masked

    @property
    def identifier(self) -> Identifier:
        """A value has one pseudonym, whether it stood under `customer_id`, `account` or a policy's name."""
        return Identifier("personal" if not self.kind or self.kind in _NAMED_KINDS else self.kind, self.value)


def mark(kind: Kind, code: str = "") -> str:
    return f"[{kind}:{code}]" if code else f"[{kind}]"
