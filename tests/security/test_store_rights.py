"""What each role may do in the store, and that all it writes there is encrypted."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from sealtrail.archive.s3 import S3Store, s3_client
from sealtrail.errors import UnavailableError
from sealtrail.evidence.share import Share
from tests.security.secured import KMS_KEY, PREFIX, READERS, denied

# The first test also starts the servers and runs the pipeline.
pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]
FOLDERS = ["anchors", "excisions", "holds", "manifests", "schemas", "segments"]


def versions(secured, folder=""):
    listing = secured.root.s3.list_object_versions(Bucket=secured.root.bucket, Prefix=f"{PREFIX}/{folder}")
    return [
        {"Bucket": secured.root.bucket, "Key": entry["Key"], "VersionId": entry["VersionId"]}
        for entry in listing["Versions"]
    ]


@pytest.mark.parametrize("role", sorted(READERS))
def test_cannot_delete_hide_or_reach_beyond_the_prefix(sealed, role):
    client, bucket = s3_client(sealed.settings(role).archive), sealed.root.bucket
    manifest = versions(sealed, "manifests/")[0]
    denied(client.delete_object, **manifest)
    denied(client.delete_object, Bucket=bucket, Key=manifest["Key"])
    denied(client.put_object, Bucket=bucket, Key="manifests/elsewhere.json", Body=b"")
    expiry = {"Rules": [{"Status": "Enabled", "Filter": {"Prefix": ""}, "Expiration": {"Days": 1}}]}
    denied(client.put_bucket_lifecycle_configuration, Bucket=bucket, LifecycleConfiguration=expiry)


@pytest.mark.parametrize(
    ("role", "folders"),
    [
        ("sealer", ["excisions", "holds"]),
        ("hold-officer", ["anchors", "excisions", "manifests", "schemas", "segments"]),
        ("exciser", ["anchors", "holds", "manifests", "schemas", "segments"]),
        *((role, FOLDERS) for role in ("auditor", "analyst", "table-writer", "operator")),
    ],
)
def test_cannot_write_to_the_folders_of_others(secured, role, folders):
    client = s3_client(secured.settings(role).archive)
    for folder in folders:
        denied(client.put_object, Bucket=secured.root.bucket, Key=f"{PREFIX}/{folder}/x", Body=b"")


def test_only_the_officer_lifts_a_hold(sealed):
    segment = versions(sealed, "segments/")[0]
    sealed.call("hold-officer", "hold", "apply")
    for role in ("sealer", "auditor", "operator"):
        client = s3_client(sealed.settings(role).archive)
        denied(client.put_object_legal_hold, **segment, LegalHold={"Status": "OFF"})
    assert sealed.root.s3.get_object_legal_hold(**segment)["LegalHold"]["Status"] == "ON"
    until = f"{datetime.now(UTC) + timedelta(days=5):%Y-%m-%d}"
    sealed.call(
        "hold-officer", "hold", "extend", "CASE-1", "--retain-until", until, "--reason", "Order", "--yes"
    )
    sealed.call("hold-officer", "hold", "release", "CASE-1", "--reason", "Settled")
    assert sealed.root.s3.get_object_legal_hold(**segment)["LegalHold"]["Status"] == "OFF"
    assert sealed.call("hold-officer", "hold", "list") == ""  # the act is only in Kafka
    sealed.call("hold-officer", "hold", "place", "CASE-1", "--reason", "Reopened")


def test_every_write_is_under_the_kms_key(sealed, tmp_path):
    s3, archive = sealed.root.s3, replace(sealed.root.settings.archive, kms_key_id=KMS_KEY)
    s3.create_bucket(Bucket="shared")
    (tmp_path / "small").write_bytes(b"one part")
    (tmp_path / "large").write_bytes(bytes(9 << 20))  # in several parts
    Share(archive, "s3://shared").upload([tmp_path / "small", tmp_path / "large"], lambda _: None)
    shared = [
        {"Bucket": "shared", "Key": entry["Key"]} for entry in s3.list_objects_v2(Bucket="shared")["Contents"]
    ]
    stored = versions(sealed)
    assert {address["Key"].split("/")[2] for address in stored} == {
        "holds",
        "manifests",
        "schemas",
        "segments",
    }
    for address in (*stored, *shared):
        assert s3.head_object(**address).get("SSEKMSKeyId", "").endswith(KMS_KEY)


def test_encrypted_objects_are_written_conditionally_and_a_wrong_key_is_named(secured):
    archive = replace(secured.root.settings.archive, prefix="other", kms_key_id=KMS_KEY)
    store, until = S3Store(archive), datetime.now(UTC) + timedelta(days=1)
    assert store.put("a", b"junk", retain_until=until, over=None)
    assert not store.put("a", b"second", retain_until=until, over=None)
    [history] = store.histories("a")
    assert store.put("a", b"second", retain_until=until, over=history.current)
    with pytest.raises(UnavailableError, match=r"archive\.kms_key_id"):
        S3Store(replace(archive, kms_key_id="absent")).put("b", b"", retain_until=until, over=None)
