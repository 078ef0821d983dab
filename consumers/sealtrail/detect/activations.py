"""Which policy version judged which records. Sealed on the control topic, it lets a replay do the same."""

import msgspec

FORMAT_VERSION = 1
POLICY_ACTION = "policy"  # its details are a Version
TERMS_ACTION = "policy_in_force"  # its details are Terms


class Version(msgspec.Struct, frozen=True):
    sha256: str
    text: str


class PolicyActivation(msgspec.Struct, frozen=True):
    """A version is in force from `start` until the start of the term with the next `number`."""

    partition: int | None  # None: the judge of rates, whose `start` is a bucket and not an offset
    topic_id: str
    number: int
    start: int
    policy_sha256: str


class PolicyActivations(msgspec.Struct, frozen=True):
    rule: str
    terms: list[PolicyActivation]
    format: int = FORMAT_VERSION
