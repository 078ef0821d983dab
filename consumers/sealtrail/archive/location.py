"""Opens the store at a location: a bucket or a folder."""

from pathlib import Path

import msgspec

from sealtrail.archive.folder import FolderStore
from sealtrail.archive.store import Store
from sealtrail.errors import ConfigError
from sealtrail.settings.sections import ArchiveSettings


def open_store(location: str | None, archive: ArchiveSettings) -> Store:
    """`location` is s3://BUCKET[/PREFIX], a folder, or None for the bucket in the settings."""
    if location is not None:
        if not location.lower().startswith("s3://"):
            return FolderStore(Path(location))
        bucket, _, prefix = location[len("s3://") :].partition("/")
        archive = msgspec.structs.replace(archive, bucket=bucket, prefix=prefix)
    elif not archive.bucket:
        raise ConfigError(
            "There is no archive to read.",
            fix="Name a folder or s3://BUCKET, or set archive.bucket in sealtrail.toml (or the file that "
            "--config or SEALTRAIL_CONFIG names).",
        )
    from sealtrail.archive.s3 import S3Store  # boto3 is slow to import, and a folder needs none

    return S3Store(archive)
