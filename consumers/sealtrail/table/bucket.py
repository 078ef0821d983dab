"""The table's bucket. Unlike the archive's, it has no locks, and its files are replaced and deleted."""

from typing import Any

from botocore.exceptions import ClientError

from sealtrail.archive import History, history_of
from sealtrail.archive.s3 import GONE, NO_LOCK, S3Store, error_code
from sealtrail.errors import ConfigError, UnavailableError

_LOST_RACE = {"PreconditionFailed", "ConditionalRequestConflict", *GONE}


class TableBucket(S3Store):
    has_locks = False
    setting = "table_bucket"
    how_to_create = "If the name is right, create the bucket with `sealtrail init`."

    def refuse_object_lock(self) -> None:
        with self.wrap_errors("asking whether the table's bucket has Object Lock"):
            try:
                self.client.get_object_lock_configuration(Bucket=self.bucket)
            except ClientError as error:
                if error_code(error) in NO_LOCK:
                    return
                raise
        raise ConfigError(
            f"The bucket {self.bucket} has Object Lock, which would keep excised content in the table.",
            fix="Name a bucket without it in archive.table_bucket.",
        )

    def read(self, key: str) -> tuple[bytes, str] | None:
        """The bytes and their ETag."""
        with self.wrap_errors(f"reading {key}"):
            try:
                reply = self.client.get_object(Bucket=self.bucket, Key=self.root + key)
            except ClientError as error:
                if error_code(error) in GONE:
                    return None
                raise
            with reply["Body"]:
                return reply["Body"].read(), reply["ETag"]

    def write(self, key: str, data: bytes, **condition: Any) -> str:
        """Gives the ETag. It is one PUT, so a reader gets the old file or the new, and never a part."""
        with self.wrap_errors(f"writing {key}"):
            try:
                reply = self.client.put_object(
                    Bucket=self.bucket, Key=self.root + key, Body=data, **condition
                )
            except ClientError as error:
                if condition and error_code(error) in _LOST_RACE:
                    raise changed_meanwhile() from None
                raise
        return reply["ETag"]

    def replace(self, key: str, data: bytes, etag: str | None) -> str:
        """Writes only over the file that has this ETag, or with None only where there is no file."""
        return self.write(key, data, **({"IfMatch": etag} if etag else {"IfNoneMatch": "*"}))

    def destroy(self, key: str) -> None:
        self.prune(history_of(self, key), keep_current=False)

    def prune(self, history: History, *, keep_current: bool) -> int:
        """Deletes versions for good, and counts them. The oldest go first, so that none comes back on top."""
        versions = [version.id for version in history.versions[: -1 if keep_current else None]]
        for version_id in (*versions, *history.delete_markers):
            with self.wrap_errors(f"deleting {history.key}"):
                try:
                    self.client.delete_object(
                        Bucket=self.bucket, Key=self.root + history.key, VersionId=version_id
                    )
                except ClientError as error:
                    if error_code(error) not in GONE:
                        raise
        return len(versions)


def changed_meanwhile() -> UnavailableError:
    return UnavailableError(
        "Somebody else changed the table during this run.",
        fix="Run it again, and run only one `sealtrail table` at a time.",
        code="conflict",
    )
