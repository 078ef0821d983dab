"""Reads and changes the locks of object versions that are already stored."""

from datetime import datetime
from typing import Any

from botocore.exceptions import ClientError

from sealtrail.archive.s3 import GONE, NO_LOCK, S3Store, error_code
from sealtrail.archive.store import Version


class Locks:
    """A version that has gone since it was listed has no locks, and changing them does nothing."""

    def __init__(self, store: S3Store) -> None:
        self._store = store

    def is_held(self, key: str, version: Version) -> bool:
        reply = self._call("get_object_legal_hold", "reading the legal hold of", key, version, NO_LOCK)
        return bool(reply.get("LegalHold", {}).get("Status") == "ON")

    def hold(self, key: str, version: Version) -> None:
        # A separate call, because some stores drop the bucket's default retention if an upload sets a hold.
        status = {"Status": "ON"}
        self._call("put_object_legal_hold", "placing a legal hold on", key, version, LegalHold=status)

    def lift(self, key: str, version: Version) -> None:
        status = {"Status": "OFF"}
        self._call("put_object_legal_hold", "lifting the legal hold of", key, version, LegalHold=status)

    def locked_until(self, key: str, version: Version) -> datetime | None:
        """None unless the lock is in COMPLIANCE mode."""
        reply = self._call("get_object_retention", "reading the retention of", key, version, NO_LOCK)
        lock = reply.get("Retention", {})
        return lock["RetainUntilDate"] if lock.get("Mode") == "COMPLIANCE" else None

    def extend(self, key: str, version: Version, until: datetime) -> None:
        lock = {"Mode": "COMPLIANCE", "RetainUntilDate": until}
        self._call("put_object_retention", "extending the retention of", key, version, Retention=lock)

    def _call(
        self, method: str, action: str, key: str, version: Version, absent: set[str] = GONE, **request: Any
    ) -> Any:
        store = self._store
        with store.wrap_errors(f"{action} {key}"):
            try:
                return getattr(store.client, method)(
                    Bucket=store.bucket, Key=store.root + key, VersionId=version.id, **request
                )
            except ClientError as error:
                if error_code(error) in absent | GONE:
                    return {}
                raise
