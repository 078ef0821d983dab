"""What somebody who wants an event gone would try."""

from pathlib import Path
from typing import Any

import fastavro
from botocore.exceptions import ClientError

from sealtrail.archive.s3 import S3Store
from sealtrail.errors import SealtrailError


def try_to_delete(store: S3Store, prefix: str) -> tuple[str, str]:
    """Ask the store to destroy the first object under a prefix. Return its key and the refusal."""
    history = next(store.histories(prefix))
    try:
        store.client.delete_object(
            Bucket=store.bucket, Key=store.root + history.key, VersionId=history.versions[0].id
        )
    except ClientError as error:
        return history.key, error.response["Error"]["Message"]
    raise SealtrailError(f"The store deleted {history.key} although it is locked. Do not rely on this store.")


def download(store: S3Store, folder: Path) -> int:
    """Copy the current objects, as `aws s3 sync` does, and return how many there were."""
    count = 0
    for history in store.histories(""):
        if history.current and (stored := store.get(history.key, history.current)):
            (folder / history.key).parent.mkdir(parents=True, exist_ok=True)
            (folder / history.key).write_bytes(stored.data)
            count += 1
    return count


def rewrite_record(folder: Path, old: bytes, new: bytes) -> int:
    """Edit the first record that holds `old`, with an ordinary Avro library. Return its offset."""
    for path in sorted(folder.rglob("*.avro")):
        with path.open("rb") as file:
            reader = fastavro.reader(file)
            records: list[Any] = list(reader)
        if record := next((record for record in records if old in record["value"]), None):
            record["value"] = record["value"].replace(old, new)
            with path.open("wb") as file:
                fastavro.writer(file, reader.writer_schema, records, codec="zstandard")
            return int(record["offset"])
    raise SealtrailError("The call to be changed is not in the archive. Please report this as a bug.")
