"""The families of errors. A message says what to do next and never holds an event's contents."""

__all__ = ["ConfigError", "FormatError", "SealtrailError", "UnavailableError"]


class SealtrailError(Exception):
    """Base of every error that sealtrail raises on purpose."""


class ConfigError(SealtrailError):
    """A setting, key, policy or argument is wrong. Trying again will not help."""


class UnavailableError(SealtrailError):
    """Kafka or the store could not be reached, or refused. It says nothing about the data."""


class FormatError(SealtrailError):
    """Bytes or fields are not what their format requires."""
