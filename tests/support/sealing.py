"""Seals and reads a test deployment within the test's own process, which is quicker than a command."""

import time
from datetime import UTC, datetime, timedelta

import msgspec

from sealtrail.archive.s3 import ContentStore, S3Store
from sealtrail.base.partition import Partition
from sealtrail.reader.archive import Archive
from sealtrail.reader.content_terms import ContentOptions
from sealtrail.service.deployment import Deployment
from sealtrail.service.seal import run_sealer
from sealtrail.settings.key_files import read_keyring
from sealtrail.verify.archive import verify
from tests.support import wait_until


def seal_once(deployment, **archive):
    settings = deployment.settings
    archive = msgspec.structs.replace(settings.archive, **archive)
    run_sealer(Deployment(msgspec.structs.replace(settings, archive=archive)), once=True)


def open_archive(deployment):
    settings, keyring = deployment.settings.archive, read_keyring(deployment.public_key_file)
    content = ContentOptions(open_bucket=lambda _: ContentStore(settings))
    return Archive(S3Store(settings), keyring, retain_days=1, content=content)


def problems(deployment, pins=()):
    return sorted(problem.kind for problem in verify(open_archive(deployment), pins=pins).problems)


def events_partition(deployment, number=0):
    return Partition(deployment.topics.events, number)


def manifests(deployment):
    return [sealed.manifest for sealed in open_archive(deployment).manifests("events")]


def records(deployment):
    archive = open_archive(deployment)
    return [entry.record for sealed in archive.manifests("events") for entry in archive.records(sealed)]


def values(deployment):
    return [record.value for record in records(deployment)]


def wait_for_values(deployment, count):
    def enough():
        time.sleep(0.3)  # each look reads the whole archive
        return len(values(deployment)) >= count

    wait_until(enough, 120, what=f"{count} sealed records")


def put_locked(deployment, key, body):
    until = datetime.now(UTC) + timedelta(days=2)
    deployment.s3.put_object(
        Bucket=deployment.bucket,
        Key=key,
        Body=body,
        ObjectLockMode="COMPLIANCE",
        ObjectLockRetainUntilDate=until,
    )


def numbered(first, end):
    return [b"%d" % number for number in range(first, end)]
