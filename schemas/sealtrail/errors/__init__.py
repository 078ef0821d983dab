"""The families of errors. A message says what to do next and never holds an event's contents."""

__all__ = ["ConfigError", "FormatError", "RefusedError", "SealtrailError", "UnavailableError"]


class SealtrailError(Exception):
    """Base of every error that sealtrail raises on purpose."""


class ConfigError(SealtrailError):
    """A setting, key, policy or argument is wrong. Trying again will not help."""


class UnavailableError(SealtrailError):
    """Kafka or the store could not be reached, or refused. It says nothing about the data."""


class FormatError(SealtrailError):
    """Bytes or fields are not what their format requires."""


class RefusedError(SealtrailError):
    """The guard stopped a call, and the tool must not run. The text is for the model to read."""
