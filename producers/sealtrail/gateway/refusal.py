"""A request that the gateway turns away."""

from sealtrail.errors import SealtrailError


class HttpError(SealtrailError):
    def __init__(self, status: int, message: str, *, retry_seconds: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_seconds = retry_seconds
