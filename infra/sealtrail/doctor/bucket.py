"""The bucket's lock, and whether the store does what the sealer's commit relies on."""

import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from itertools import islice
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from sealtrail.archive import Version, history_of
from sealtrail.archive.s3 import Locks, S3Store, error_code
from sealtrail.doctor.result import CheckResult, failed, from_error, or_ok, warning
from sealtrail.errors import UnavailableError

PROBES = "doctor/"  # no reader of the archive looks here
PROBE_LOCK_SECONDS = 120
MAX_SWEPT_PROBES = 20
_NO_LOCK = "ObjectLockConfigurationNotFoundError"
_NOT_SHOWN = ("AccessDenied", "RequestTimeTooSkewed")
_NO_SUCH_ETAG = '"' + "0" * 32 + '"'
_OTHER_STORE = "Use AWS S3 or a store that does, with no proxy that drops headers. Do not seal into this one."


class Lock(NamedTuple):
    """The store's answer about a bucket's Object Lock."""

    bucket_exists: bool
    configuration: dict[str, Any] | None  # None if these credentials may not read it
    clock_ahead_seconds: float | None


def seconds_ahead(theirs: float, asked_at: float, answered_at: float) -> float:
    """How far a server's clock is ahead of ours, or behind if negative. A slow answer does not count."""
    return theirs - min(max(theirs, asked_at), answered_at)


def read_lock(store: S3Store) -> Lock:
    asked_at = time.time()
    with store.wrap_errors("reading the bucket's Object Lock"):
        try:
            reply: Any = store.client.get_object_lock_configuration(Bucket=store.bucket)
        except ClientError as error:
            reply = error.response
            if error_code(reply) not in ("NoSuchBucket", _NO_LOCK, *_NOT_SHOWN):
                raise
        is_absent = error_code(reply) == "NoSuchBucket" or (
            error_code(reply) == _NO_LOCK and not _exists(store)
        )
    ahead = None
    with suppress(KeyError, ValueError):
        theirs = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()
        ahead = seconds_ahead(theirs, asked_at - 1, time.time())  # the header has whole seconds
    configuration = None if error_code(reply) in _NOT_SHOWN else reply.get("ObjectLockConfiguration", {})
    return Lock(not is_absent, configuration, ahead)


def _exists(store: S3Store) -> bool:
    """MinIO says that a bucket has no lock even when there is no such bucket."""
    try:
        store.client.list_object_versions(Bucket=store.bucket, MaxKeys=1)
    except ClientError as error:
        return error_code(error.response) != "NoSuchBucket"
    return True


def table_problems(store: S3Store, lock: Lock) -> Iterator[CheckResult]:
    check = "table_bucket"
    if not lock.bucket_exists:
        fix = "Run `sealtrail init`, or correct archive.table_bucket."
        yield failed(check, f"There is no bucket {store.bucket}.", fix)
    elif lock.configuration is None:
        problem = f"Not checked: the store would not show whether {store.bucket} has Object Lock."
        yield warning(check, problem, "Use credentials with s3:GetBucketObjectLockConfiguration.")
    elif lock.configuration.get("ObjectLockEnabled") == "Enabled":
        problem = f"The bucket {store.bucket} has Object Lock, which would keep excised content in the table."
        yield failed(check, problem, "Name a bucket without it in archive.table_bucket.")


def lock_problems(store: S3Store, lock: Lock) -> Iterator[CheckResult]:
    if not lock.bucket_exists:
        fix = "Run `sealtrail init`, or correct archive.bucket."
        yield failed("lock", f"There is no bucket {store.bucket}.", fix)
    elif lock.configuration is None:
        problem = f"Not checked: the store would not show the Object Lock of {store.bucket}."
        yield warning("lock", problem, "Use credentials with s3:GetBucketObjectLockConfiguration.")
    elif lock.configuration.get("ObjectLockEnabled") != "Enabled":
        fix = "Turn on versioning and Object Lock, or have `sealtrail init` make a new archive.bucket."
        yield failed("lock", f"The bucket {store.bucket} has no Object Lock.", fix)
    elif lock.configuration.get("Rule", {}).get("DefaultRetention", {}).get("Mode") == "GOVERNANCE":
        yield warning(
            "lock",
            f"The default lock of {store.bucket} is GOVERNANCE, which an administrator can lift. sealtrail's "
            "own writes name COMPLIANCE.",
            "Remove the bucket's default retention, or make it COMPLIANCE.",
        )


def probe(store: S3Store, lock: Lock) -> Iterator[CheckResult]:
    """Write a few bytes as a sealer does, under a lock of two minutes. A later probe deletes them."""
    key = f"{PROBES}{secrets.token_hex(8)}"
    until = datetime.now(UTC) + timedelta(seconds=PROBE_LOCK_SECONDS + (lock.clock_ahead_seconds or 0))
    until = until.replace(microsecond=0)
    try:
        store.put(key, b"first", retain_until=until, over=None)
    except UnavailableError as error:
        if error.code != "AccessDenied":
            yield from_error("conditional_writes", error)
            return
        yield warning(
            "conditional_writes",
            f"Not checked, nor that locks hold: these credentials may not write under {store.root}{PROBES}.",
            "Run `sealtrail doctor` once with the credentials that made the bucket.",
        )
        return
    yield from or_ok(
        "conditional_writes", _conditions(store, key, until), "The store honours If-None-Match and If-Match."
    )
    yield from or_ok(
        "lock_mode", _enforcement(store, key, until), "A write is locked in COMPLIANCE mode, and stays."
    )
    with suppress(UnavailableError):
        for history in islice(store.histories(PROBES), MAX_SWEPT_PROBES):
            for version in history.versions if history.key != key else ():
                _delete(store, history.key, version)


def _conditions(store: S3Store, key: str, until: datetime) -> Iterator[CheckResult]:
    if (first := history_of(store, key).current) is None:
        problem = "The store does not list an object that was just written."
        yield failed("conditional_writes", problem, "Use a store whose listings are strongly consistent.")
        return
    if store.put(key, b"second", retain_until=until, over=None):
        yield failed("conditional_writes", "The store does not honour If-None-Match.", _OTHER_STORE)
    elif store.put(key, b"third", retain_until=until, over=Version(first.id, first.size, _NO_SUCH_ETAG)):
        yield failed("conditional_writes", "The store does not honour If-Match.", _OTHER_STORE)
    elif not store.put(key, b"fourth", retain_until=until, over=first):
        yield failed("conditional_writes", "The store does not take a true If-Match.", _OTHER_STORE)


def _enforcement(store: S3Store, key: str, until: datetime) -> Iterator[CheckResult]:
    for version in history_of(store, key).versions[:1]:
        if (locked_until := Locks(store).locked_until(key, version)) is None or locked_until < until:
            yield failed("lock_mode", "The store does not keep the COMPLIANCE lock of a write.", _OTHER_STORE)
            return
        _delete(store, key, version)
        # A lock that ran out during a slow probe proves nothing.
        if version not in history_of(store, key).versions and datetime.now(UTC) < until:
            yield failed("lock_mode", "The store does not refuse to delete a locked object.", _OTHER_STORE)


def _delete(store: S3Store, key: str, version: Version) -> None:
    with store.wrap_errors(f"deleting {key}"), suppress(ClientError):
        store.client.delete_object(**store.address(key, version))
