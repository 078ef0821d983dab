"""The families of errors. A message says what to do next and never holds an event's contents."""

__all__ = ["ConfigError", "FormatError", "RefusedError", "SealtrailError", "UnavailableError"]


class SealtrailError(Exception):
    """Base of every error that sealtrail raises on purpose.

    `problem` says what is wrong, `fix` what to do about it, and `code` lets a program tell errors apart.
    """

    code = "failed"

    def __init__(self, *args: object, fix: str = "", code: str | None = None) -> None:
        super().__init__(*args)
        self.fix = fix
        self.code = code or self.code

    @property
    def problem(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}" if self.fix else self.problem


class NotFoundError(SealtrailError):
    """There is no event, alert, request or hold of that name."""

    code = "not_found"


class ConflictError(SealtrailError):
    """The state of things forbids the act, as a legal hold forbids an erasure."""

    code = "conflict"


class ConfigError(SealtrailError):
    """A setting, key, policy or argument is wrong. Trying again will not help."""

    code = "config"


class InvalidInputError(ConfigError):
    """What the caller asked for is wrong, such as its SQL or its range of time. The deployment is not."""

    code = "invalid_input"


class UnavailableError(SealtrailError):
    """Kafka or the store could not be reached, or refused. It says nothing about the data."""

    code = "unavailable"


class FormatError(SealtrailError):
    """Bytes or fields are not what their format requires."""

    code = "format"


class RefusedError(SealtrailError):
    """The guard stopped a call, and the tool must not run. The text is for the model to read."""

    code = "refused"


def newer_format(what: str) -> ConfigError:
    return ConfigError(f"{what} was written by a newer sealtrail.", fix="Upgrade this one.")


def unknown_cursor() -> InvalidInputError:
    return InvalidInputError("That is no cursor of this list.", fix="Use `next` of the page before.")
