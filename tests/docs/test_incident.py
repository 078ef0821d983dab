"""docs/incident.md, by running the commands that it prints."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.investigating.archives import FolderArchive, event
from tests.support.commands import run_shell

PAGE = Path(__file__).parents[2] / "docs" / "incident.md"
RULES = ("allowlist", "credentials")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


@pytest.mark.long
def test_the_page_leads_from_an_alert_through_the_response_to_an_export_that_verifies(deployment, tmp_path):
    *at_home, abroad = blocks("sh")
    desk, elsewhere = tmp_path / "desk", tmp_path / "elsewhere"
    (desk / "rules").mkdir(parents=True)
    (desk / "agent.py").write_text(*blocks("python"))
    (desk / "rules" / "contracts.yml").write_text(*blocks("yaml"))

    # One shell runs all the steps, since later ones use the variables of earlier ones.
    script = "echo NEXT-STEP\n".join([*at_home, "sealtrail alerts --json"])
    env = {"SEALTRAIL_CONFIG": deployment.config, "XDG_CACHE_HOME": tmp_path / "cache"}
    done = run_shell(script, cwd=desk, env=env, timeout=600)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    staged, alerts, found, stopped, preserved, replayed, resumed, _, after = done.stdout.split("NEXT-STEP\n")

    assert staged.startswith("3 pages")
    listed = re.findall(r"(?m)^[0-9a-f]{32} +\S+ +(\w+) .*?\[(\w+)\]", alerts)
    assert sorted(listed) == [(rule, status) for rule in RULES for status in ("acknowledged", "new")]
    assert re.search(r"(?m)^> .* kafka +researcher-7 +upload .* s-42$", alerts)
    assert re.findall(r"SUCCESS +researcher-7 +(\w+)", found) == ["web_search", "read_file", "upload"]
    assert set(re.findall(r"(?m)^(\S+) +s-4\d +(\w+) .*drop\.example", found)) == {("researcher-7", "upload")}
    assert stopped.startswith("Refused: an operator has stopped this work")
    assert re.search(r"(?m)^intact", preserved)
    assert len(re.findall(r"(?m)^.*would_fire.*Contracts are read and then uploaded", replayed)) == 1
    assert "s-42" in replayed
    assert resumed.endswith("3 pages\n")
    triage = [json.loads(line)["unmapped"]["triage"] for line in after.splitlines()]
    assert [(one["status"], one["resolution"]) for one in triage] == [("closed", "true-positive")] * 2

    shutil.copytree(desk, elsewhere)
    shutil.copy(deployment.public_key_file, elsewhere / "sealer.pub")
    checked = run_shell(abroad, cwd=elsewhere)
    assert (checked.returncode, checked.stdout.split(":")[0]) == (0, "intact"), checked.stderr

    export = elsewhere / "inc-17"
    assert "INC-17" in str(json.loads((export / "manifest.json").read_text())["archive"]["holds"])
    events = (export / "events.jsonl").read_text()
    assert {json.loads(line)["session_id"] for line in events.splitlines()} >= {"s-42", "s-43", "s-44"}

    (export / "events.jsonl").write_text(events.replace("contracts.csv", "weather.csv"))
    checked = run_shell(abroad, cwd=elsewhere)
    assert (checked.returncode, checked.stdout.split(":")[0]) == (1, "tampered"), checked.stderr


def test_the_page_finds_a_credential_that_was_asked_for_outside_any_call(tmp_path):
    asked = {"session_id": "s-42", "credential_handles_used": ["prod_storage"], "granted": False}
    archive = FolderArchive(tmp_path).add(event("credential_access", **asked)).seal()
    [commands] = [
        block.replace(" --live", "") for block in blocks("sh") if block.startswith("sealtrail timeline")
    ]
    timeline, query = re.split(r"\n(?=sealtrail)", commands)
    assert "prod_storage was denied" in archive.run(*shlex.split(timeline)[1:]).stdout
    assert re.search(r"s-42 +credential_access +false", archive.run(*shlex.split(query)[1:]).stdout)
