"""A bucket with Object Lock, through plain S3."""

import base64
import hashlib
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError, SSLError

from sealtrail.archive.store import ColdError, History, OutageError, Stored, Version, history_of
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.settings.sections import ArchiveSettings, required

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

GONE = {"NoSuchKey", "NoSuchVersion"}
COLD = "InvalidObjectState"
CONFLICT_ATTEMPTS = 6
NO_LOCK = {"NoSuchObjectLockConfiguration", "ObjectLockConfigurationNotFoundError"}


def s3_client(archive: ArchiveSettings, addressing: Literal["virtual"] | None = None) -> "S3Client":
    """Without keys in the settings, boto3's own credential chain applies."""
    config = Config(
        signature_version="s3v4",  # presigned URLs would otherwise get the retired version 2
        connect_timeout=5,
        read_timeout=archive.timeout_seconds,
        retries={"mode": "standard", "total_max_attempts": 3},
        response_checksum_validation="when_required",  # readers check SHA-256 themselves
        s3={"addressing_style": addressing} if addressing else None,
    )
    try:
        client = boto3.Session().client(
            "s3",
            endpoint_url=archive.endpoint_url,
            region_name=archive.region,
            aws_access_key_id=archive.access_key,
            aws_secret_access_key=archive.secret_key,
            config=config,
        )
    except (BotoCoreError, ValueError) as error:
        raise ConfigError(
            f"The S3 settings are wrong: {error}.", fix="Correct them under [archive]."
        ) from None
    if archive.kms_key_id:

        def encrypt(params: dict[str, Any], **_: Any) -> None:
            params.update(ServerSideEncryption="aws:kms", SSEKMSKeyId=archive.kms_key_id)

        # On the client, so that no write can leave it out.
        for operation in ("PutObject", "CreateMultipartUpload", "CopyObject"):
            client.meta.events.register(f"provide-client-params.s3.{operation}", encrypt)
    return client


class S3Store:
    has_locks = True
    lock_mode: Literal["COMPLIANCE", "GOVERNANCE"] = "COMPLIANCE"
    setting = "bucket"  # under [archive]
    how_to_create = ""  # only for a bucket that holds no evidence, since a new one would hide a loss

    def __init__(self, archive: ArchiveSettings) -> None:
        self.settings = archive
        self.bucket: str = required(getattr(archive, self.setting), f"archive.{self.setting}")
        self.root = archive.root
        self.location = f"s3://{self.bucket}/{self.root}".rstrip("/")
        self.client = s3_client(archive)
        server = urlsplit(self.client.meta.endpoint_url)
        self.endpoint: str | None = f"{server.scheme}://{server.netloc.rpartition('@')[2]}{server.path}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (type(self), self.settings)

    def histories(self, prefix: str, *, after: str = "", page_size: int = 1000) -> Iterator[History]:
        for key, group in groupby(self._entries(prefix, after, page_size), lambda entry: entry["Key"]):
            versions, markers, hidden = [], [], False
            for entry in group:
                if "Size" in entry:
                    facts = (entry["VersionId"], entry["Size"], entry["ETag"], entry["LastModified"])
                    versions.append(Version(*facts, entry.get("StorageClass", "STANDARD")))
                else:
                    markers.append(entry["VersionId"])
                    hidden |= entry["IsLatest"]
            yield History(key.removeprefix(self.root), tuple(reversed(versions)), tuple(markers), hidden)

    def _entries(self, prefix: str, after: str, page_size: int) -> Iterator[Any]:
        start = {"KeyMarker": self.root + after} if after else {}
        for page in self._pages(prefix, MaxKeys=page_size, **start):
            entries = page.get("Versions", []) + page.get("DeleteMarkers", [])
            yield from sorted(entries, key=lambda entry: entry["Key"])  # stable: keeps the listing's order

    def folders(self, prefix: str) -> list[str]:
        found = {
            entry["Prefix"].removeprefix(self.root + prefix).removesuffix("/")
            for page in self._pages(prefix, Delimiter="/")
            for entry in page.get("CommonPrefixes", [])
        }
        return sorted(found)

    def _pages(self, prefix: str, **request: Any) -> Iterator[Any]:
        while True:
            with self.wrap_errors(f"listing {prefix}"):
                page = self.client.list_object_versions(
                    Bucket=self.bucket, Prefix=self.root + prefix, **request
                )
            yield page
            if not page["IsTruncated"]:
                return
            request["KeyMarker"] = page["NextKeyMarker"]
            request.pop("VersionIdMarker", None)
            if page.get("NextVersionIdMarker"):
                request["VersionIdMarker"] = page["NextVersionIdMarker"]

    def address(self, key: str, version: Version) -> Any:
        return {"Bucket": self.bucket, "Key": self.root + key, "VersionId": version.id}

    def has_gone(self, error: ClientError, key: str, version: Version) -> bool:
        """To a role without s3:ListBucket, AWS answers that access is denied. A new listing tells."""
        if error_code(error) == "AccessDenied":
            return version not in history_of(self, key).versions
        return error_code(error) in GONE

    def get(self, key: str, version: Version) -> Stored | None:
        with self.wrap_errors(f"reading {key}"):
            try:
                reply = self.client.get_object(**self.address(key, version))
            except ClientError as error:
                if error_code(error) == COLD:
                    raise ColdError.at(key) from None
                if self.has_gone(error, key, version):
                    return None
                raise
            with reply["Body"]:
                if reply["ContentLength"] != version.size:
                    return None
                data = reply["Body"].read()
            if "ObjectLockMode" in reply:
                lock: Any = {
                    "Mode": reply["ObjectLockMode"],
                    "RetainUntilDate": reply["ObjectLockRetainUntilDate"],
                }
            else:
                lock = self._retention(key, version)
        until = {lock.get("Mode"): lock.get("RetainUntilDate")}
        return Stored(data, until.get("COMPLIANCE"), until.get("GOVERNANCE"))

    def _retention(self, key: str, version: Version) -> Any:
        # A reply has no lock if there is none, or if the reader may not see it. Asking for it tells which.
        try:
            return self.client.get_object_retention(**self.address(key, version))["Retention"]
        except ClientError as error:
            if error_code(error) in {"InvalidRequest", *NO_LOCK} or self.has_gone(error, key, version):
                return {}
            raise

    def put(
        self,
        key: str,
        data: bytes,
        *,
        retain_until: datetime,
        over: Version | None,
        sha256: str | None = None,
    ) -> bool:
        """AWS answers 409 while another write to the key is under way, and boto3 does not try again."""
        for attempt in range(CONFLICT_ATTEMPTS - 1):
            try:
                return self._put(key, data, retain_until, over, sha256)
            except UnavailableError as error:
                if error.code != "ConditionalRequestConflict":
                    raise
            time.sleep(random.uniform(0, 0.05 * 2**attempt))
        return self._put(key, data, retain_until, over, sha256)

    def _put(
        self, key: str, data: bytes, retain_until: datetime, over: Version | None, sha256: str | None
    ) -> bool:
        condition: Any = {"IfMatch": over.etag} if over else {"IfNoneMatch": "*"}
        checksum = bytes.fromhex(sha256) if sha256 else hashlib.sha256(data).digest()
        with self.wrap_errors(f"writing {key}"):
            try:
                self.client.put_object(
                    Bucket=self.bucket,
                    Key=self.root + key,
                    Body=data,
                    ChecksumSHA256=base64.b64encode(checksum).decode(),
                    ObjectLockMode=self.lock_mode,
                    ObjectLockRetainUntilDate=retain_until,
                    **condition,
                )
            except ClientError as error:
                if error_code(error) in {"PreconditionFailed", *GONE} or (
                    over and self.has_gone(error, key, over)
                ):
                    return False
                if error_code(error) == "InvalidRequest" and "objectlock" in str(error).lower().replace(
                    " ", ""
                ):
                    raise ConfigError(
                        f"The bucket {self.bucket} has no Object Lock.",
                        fix=f"Name one that has, in archive.{self.setting}.",
                    ) from None
                raise
        return True

    @contextmanager
    def wrap_errors(self, action: str) -> Iterator[None]:
        """Turns boto3's errors into ours. `action` says what was tried, such as `reading KEY`."""
        store = f"The S3 store at {self.client.meta.endpoint_url}"
        try:
            yield
        except NoCredentialsError:
            raise ConfigError(
                "There are no S3 credentials.",
                fix="Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                "archive.access_key and archive.secret_key.",
            ) from None
        except ParamValidationError:
            raise ConfigError(
                f"{self.bucket!r} is not a bucket's name.", fix=f"Correct archive.{self.setting}."
            ) from None
        except ClientError as error:
            if error_code(error) == "NoSuchBucket":
                fix = f"Correct archive.{self.setting}. {self.how_to_create}".strip()
                raise ConfigError(f"{store} has no bucket {self.bucket}.", fix=fix) from None
            family = OutageError if _status(error) >= 500 else UnavailableError
            raise family(
                f"{store} answered {error_code(error)} while {action}.",
                fix=_advice(error),
                code=error_code(error),
            ) from None
        except SSLError:
            raise UnavailableError(
                f"{store} failed TLS while {action}: its certificate is not trusted, or it has none.",
                fix="Check archive.endpoint_url, and name a private authority's file in AWS_CA_BUNDLE.",
            ) from None
        except BotoCoreError as error:
            raise OutageError(
                f"{store} could not be reached while {action} ({type(error).__name__}).",
                fix="Check that it is up and that archive.endpoint_url is right, then try again.",
            ) from None


class ContentStore(S3Store):
    """The content bucket. Its locks are in GOVERNANCE mode, so that the one role that may excise can."""

    lock_mode = "GOVERNANCE"
    setting = "content_bucket"


@cache
def _in_worker(kind: type[S3Store], archive: ArchiveSettings) -> S3Store:
    """A worker process makes its own client, once."""
    return kind(archive)


def _advice(error: ClientError) -> str:
    if "kms" in f"{error_code(error)} {error.response.get('Error', {}).get('Message')}".lower():
        return "Check archive.kms_key_id, that the key is enabled, and that these credentials may use it."
    if _status(error) == 403:
        return "Check the S3 credentials and their permissions."
    return "Try again shortly."


def _status(error: ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def error_code(reply: Any) -> str:
    """S3's name for an error, such as NoSuchKey, from a ClientError or its `response`."""
    response = reply.response if isinstance(reply, ClientError) else reply
    return str(response.get("Error", {}).get("Code", ""))


class Locks:
    """Reads and changes the locks of stored versions. One that has gone has none, and is left alone."""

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
        """None unless the lock is in the store's mode."""
        reply = self._call("get_object_retention", "reading the retention of", key, version, NO_LOCK)
        lock = reply.get("Retention", {})
        return lock["RetainUntilDate"] if lock.get("Mode") == self._store.lock_mode else None

    def extend(self, key: str, version: Version, until: datetime) -> None:
        lock = {"Mode": self._store.lock_mode, "RetainUntilDate": until}
        self._call("put_object_retention", "extending the retention of", key, version, Retention=lock)

    def _call(
        self, method: str, action: str, key: str, version: Version, absent: set[str] = GONE, **request: Any
    ) -> Any:
        store = self._store
        with store.wrap_errors(f"{action} {key}"):
            try:
                return getattr(store.client, method)(**store.address(key, version), **request)
            except ClientError as error:
                if error_code(error) in absent or store.has_gone(error, key, version):
                    return {}
                raise
