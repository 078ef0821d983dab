"""Replaces what must not be sealed."""

from sealtrail.events.schema import Event
from sealtrail.settings.sections import Settings


class Redactor:
    """Safe across threads and fork."""

    def redact(self, event: Event) -> None:
        arguments = event.get("arguments")
        if isinstance(arguments, dict) and arguments.get("password"):
            arguments["password"] = "[secret]"


def open_redactor(settings: Settings) -> Redactor:
    return Redactor()
