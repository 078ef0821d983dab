"""Runs the real commands in turn, and stops if one does not do what the story says."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable

from sealtrail.archive.s3 import S3Store
from sealtrail.chain.names import SEGMENTS
from sealtrail.errors import SealtrailError
from sealtrail.settings.topics import RULES, Topics
from sealtrail.stack import starter
from sealtrail.stack.demo import attacks, fleet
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
        findings = [json.loads(line) for line in self._run("alerts", "--json").splitlines()]
        for finding in findings:
            say(f"   {finding['finding_info']['analytic']['name']}: {finding['message']}")
        if silent := set(RULES) - {finding["finding_info"]["analytic"]["name"] for finding in findings}:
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
        key, refusal = attacks.try_to_delete(
            store, f"{SEGMENTS}{Topics(settings.kafka.topic_prefix).events}/"
        )
        say(f"   {key}")
        say(f"   refused: {refusal}")

        self._heading("6. In a downloaded copy, somebody turns the run_shell call into read_page.")
        copy = stack.folder / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        count = attacks.download(store, copy)
        offset = attacks.rewrite_record(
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
