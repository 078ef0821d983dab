"""Creates the archive's bucket."""

from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from sealtrail.archive.s3 import error_code, s3_client
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.settings.sections import ArchiveSettings, required


def create_bucket(archive: ArchiveSettings) -> None:
    """Create the bucket with Object Lock on. One that exists is accepted only if its lock is on.

    It gets no default retention: sealers lock each object as they write it, so a stray upload can be deleted.
    """
    bucket = required(archive.bucket, "archive.bucket")
    client = s3_client(archive)
    region = client.meta.region_name
    # S3 refuses a request that names its default region.
    placement: dict[str, Any] = (
        {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
    )
    try:
        try:
            client.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True, **placement)
        except ClientError as error:
            if error_code(error) != "BucketAlreadyOwnedByYou":
                raise
        client.get_object_lock_configuration(Bucket=bucket)
    except (BotoCoreError, ClientError) as error:
        if isinstance(error, ClientError) and error_code(error) == "ObjectLockConfigurationNotFoundError":
            raise ConfigError(
                f"The bucket {bucket} exists without Object Lock.",
                fix="Turn that on, or name a new bucket in archive.bucket.",
            ) from None
        raise UnavailableError(
            f"The store at {client.meta.endpoint_url} failed while creating the bucket {bucket} ({error}).",
            fix="Check that it is up and that the [archive] settings are right, then try again.",
        ) from None
