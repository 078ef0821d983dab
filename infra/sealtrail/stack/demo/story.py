"""Runs the real commands in turn, tries to tamper, and stops if a step does not do what the story says."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fastavro
from botocore.exceptions import ClientError

from sealtrail.archive.s3 import S3Store
from sealtrail.chain.names import SEGMENTS
from sealtrail.errors import SealtrailError
from sealtrail.settings.topics import RULES, Topics
from sealtrail.stack import starter
from sealtrail.stack.demo import fleet
from sealtrail.stack.local import LocalStack

COMMAND_SECONDS = 300


class Story:
    def __init__(self, stack: LocalStack, say: Callable[[str], None]) -> None:
        self._stack = stack
        self._say = say

    def tell(self) -> None:
        say, stack, settings = self._say, self._stack, self._stack.settings
        store = S3Store(settings.archive)

        say(f"1. {len(fleet.AGENTS)} agents work. Each call is on Kafka before its tool runs.")
        (stack.folder / starter.POLICY_FILE).write_text(fleet.POLICY)
        fleet.run_fleet(settings)

        self._heading("2. The detectors apply the policy.")
        self._run("detect", "--once")
        alerts = [json.loads(line) for line in self._run("alerts", "--json").splitlines()]
        for alert in alerts:
            say(f"   {alert['finding_info']['analytic']['name']}: {alert['message']}")
        if silent := set(RULES) - {alert["finding_info"]["analytic"]["name"] for alert in alerts}:
            raise SealtrailError(
                f"No alert came from {', '.join(sorted(silent))}. Please report this as a bug."
            )

        self._heading("3. The sealer chains the events and locks them in S3.")
        self._run("seal", "--once")
        kinds = Counter(json.loads(line)["kind"] for line in self._run("cat").splitlines())
        say("   " + ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()))

        self._heading("4. An auditor keeps a pin, and verifies the bucket.")
        (stack.folder / "pin.txt").write_text(self._run("checkpoint", shown="> pin.txt"), encoding="utf-8")
        self._show(self._run("verify", "--pin", "pin.txt"))

        self._heading("5. The store's root user tries to delete a segment.")
        key, refusal = try_to_delete(store, f"{SEGMENTS}{Topics(settings.kafka.topic_prefix).events}/")
        say(f"   {key}")
        say(f"   refused: {refusal}")

        self._heading("6. In a downloaded copy, somebody turns the run_shell call into read_page.")
        copy = stack.folder / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        count = download(store, copy)
        offset = rewrite_record(
            copy / SEGMENTS / Topics(settings.kafka.topic_prefix).events, b"run_shell", b"read_page"
        )
        say(f"   Copied {count} objects, and changed the record at offset {offset}.")
        self._show(self._run("verify", "copy", "--key", starter.PUBLIC_KEY_FILE, expect=1))

    def _heading(self, text: str) -> None:
        self._say("")
        self._say(text)

    def _show(self, output: str) -> None:
        for line in output.splitlines():
            self._say(f"   {line}")

    def _run(self, *arguments: str, expect: int = 0, shown: str = "") -> str:
        self._say(f"   $ sealtrail {' '.join(arguments)} {shown}".rstrip())
        # The user's own variables could point a command at a real deployment.
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("SEALTRAIL_", "AWS_"))}
        done = subprocess.run(
            [sys.executable, "-m", "sealtrail.cli", "--config", str(self._stack.config), *arguments],
            cwd=self._stack.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=COMMAND_SECONDS,
        )
        if done.returncode != expect:
            raise SealtrailError(
                f"That exited with {done.returncode}, not {expect}:\n{done.stdout}{done.stderr}"
            )
        return done.stdout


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
