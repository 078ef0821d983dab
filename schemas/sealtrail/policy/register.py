"""What the controller declares for the GDPR Art. 30 register. No rule reads it; the report does."""

from msgspec import Struct


class Purpose(Struct, frozen=True):
    description: str = ""
    agents: tuple[str, ...] = ()  # patterns: their calls serve this purpose unless they state another
    legal_basis: str = ""
    data_subjects: tuple[str, ...] = ()
    data: tuple[str, ...] = ()
    recipients: tuple[str, ...] | None = None  # an empty list declares that there are none
    transfers: str = ""
    retention: str = ""


class Register(Struct, frozen=True):
    controller: str = ""
    contact: str = ""
    data_protection_officer: str = ""
    security_measures: str = ""
    purposes: dict[str, Purpose] = {}
