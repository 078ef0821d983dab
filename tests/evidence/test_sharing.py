import json
import re
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from sealtrail.archive.s3 import S3Store
from tests.evidence.archives import Sealing, call, run
from tests.support.commands import run_shell
from tests.support.recording import dead_broker, events_in
from tests.support.waiting import wait_until

pytestmark = pytest.mark.partitions(1)


PAGE = Path(__file__).parents[2] / "docs" / "evidence.md"


def download(url):
    """The status and the body."""
    try:
        with build_opener(ProxyHandler({})).open(url) as reply:
            return reply.status, reply.read()
    except HTTPError as error:
        with error:
            return error.code, error.read()


@pytest.fixture
def sealtrail(deployment):
    store = S3Store(deployment.settings.archive)
    Sealing(store, deployment.public_key_file, partitions=1).add(call(), call("other")).next_hour()
    deployment.s3.create_bucket(Bucket=f"{deployment.bucket}-share")
    return lambda *words: run("--config", deployment.config, *words)


def test_an_export_names_its_sources_is_recorded_and_travels_by_urls_that_expire(
    sealtrail, deployment, tmp_path, curl
):
    out = tmp_path / "export"
    assert sealtrail("hold", "place", "C-1", "--reason", "claim").exit_code == 0
    pin = sealtrail("export", "--out", out, "--agent", "alpha", "--by", "clerk").stdout.strip()
    sources = [json.loads(line) for line in (out / "sources.ndjson").read_text().splitlines()]
    assert [source["key"].split("/")[0] for source in sources] == ["manifests", "segments", "schemas"]
    for source in sources:
        head = deployment.s3.head_object(Bucket=deployment.bucket, Key=source["key"])
        assert (source["version_id"], source["legal_hold"]) == (head["VersionId"], True)
        assert source["locked_until"] == f"{head['ObjectLockRetainUntilDate']:%Y-%m-%dT%H:%M:%SZ}"
    assert json.loads((out / "manifest.json").read_text())["archive"]["holds"][0]["case"] == "C-1"

    share = ("share", out, "--to", f"s3://{deployment.bucket}-share/cases", "--reason", "to counsel")
    urls = json.loads(sealtrail(*share, "--json").stdout)["urls"]
    for url in urls.values():
        assert "X-Amz-Expires=86400" in url
        assert download(url.partition("?")[0])[0] == 403
    (tmp_path / "urls.txt").write_text("".join(f"{url}\n" for url in urls.values()))
    (tmp_path / "case-17.pin").write_text(pin)
    (tmp_path / "sealer.pub").write_text(deployment.public_key_file.read_text())
    receiving = re.search(r"```sh\n(mkdir received.*?)```", PAGE.read_text(), re.DOTALL)[1]
    received = run_shell(receiving, cwd=tmp_path, env={"no_proxy": "*"})
    assert (received.returncode, received.stdout.split(":")[0]) == (0, "intact"), received.stderr
    brief = sealtrail(*share, "--expires-in", "1s").stdout.split()[0]
    wait_until(lambda: b"expired" in download(brief)[1])
    assert (download(brief)[0], download(urls["events.jsonl"])[0]) == (403, 200)

    _, exported, *shared = events_in(deployment, topic=deployment.topics.control)
    assert (exported["action"], exported["agent_id"]) == ("exported", "clerk")
    assert [event["action"] for event in shared] == ["export_shared"] * 2
    assert {json.loads(event["details"])["pin"] for event in (exported, *shared)} == {pin}


def test_what_is_refused_and_what_goes_on_without_kafka(sealtrail, deployment, tmp_path, monkeypatch):
    out, bucket = tmp_path / "export", deployment.bucket
    deployment.s3.create_bucket(Bucket=f"{bucket}-locked", ObjectLockEnabledForBucket=True)

    def share(name, *options):
        result = sealtrail("share", out, "--to", f"s3://{bucket}{name}", "--reason", "why", *options)
        return result.exit_code, result.stderr

    with dead_broker() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        exported = sealtrail("export", "--out", out, "--json")
        assert (json.loads(exported.stdout)["recorded"], "not recorded" in exported.stderr) == (False, True)
        for name, cause in (
            ("/sub", "archive's bucket"),
            ("-locked", "has Object Lock"),
            ("-no", "no bucket"),
        ):
            code, message = share(name)
            assert (code, cause in message) == (2, True)
        assert (share("-share", "--expires-in", "8d")[0], share("-share")[0]) == (2, 4)
        (out / "events.jsonl").write_text("{}\n")
        assert share("-share")[0] == 1
    assert deployment.s3.list_objects_v2(Bucket=f"{bucket}-share")["KeyCount"] == 0
