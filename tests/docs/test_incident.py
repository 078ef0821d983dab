"""docs/incident.md, by running the commands that it prints."""

import json
import re
import shlex
import shutil
from pathlib import Path

from tests.investigating.archives import FolderArchive, event
from tests.support.commands import run_shell

PAGE = Path(__file__).parents[2] / "docs" / "incident.md"


def test_the_page_leads_from_an_alert_to_an_export_that_verifies_with_no_settings(deployment, tmp_path):
    *at_home, abroad = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    desk, elsewhere = tmp_path / "desk", tmp_path / "elsewhere"
    desk.mkdir()

    def output_of(commands):
        env = {"SEALTRAIL_CONFIG": deployment.config, "XDG_CACHE_HOME": tmp_path / "cache"}
        done = run_shell(commands, cwd=desk, env=env)
        assert done.returncode == 0, f"{commands}\n{done.stderr}"
        return done.stdout

    _, alerts, preserved, found, _ = map(output_of, at_home)

    assert re.findall(r"(?m)^[0-9a-f]{32} +\S+ +(\w+)", alerts) in (
        ["allowlist", "credentials"],
        ["credentials", "allowlist"],
    )
    assert re.search(r"(?m)^> .* kafka +researcher-7 +upload .* s-42$", alerts)
    assert re.search(r"(?m)^intact", preserved)
    assert re.findall(r"SUCCESS +researcher-7 +(\w+)", found) == ["web_search", "read_file", "upload"]
    assert re.findall(r"(?m)^(\S+) +s-4\d +(\w+) .*drop\.example", found) == [("researcher-7", "upload")]

    shutil.copytree(desk, elsewhere)
    shutil.copy(deployment.public_key_file, elsewhere / "sealer.pub")
    checked = run_shell(abroad, cwd=elsewhere)
    assert (checked.returncode, checked.stdout.split(":")[0]) == (0, "intact"), checked.stderr

    export = elsewhere / "inc-17"
    assert "INC-17" in str(json.loads((export / "manifest.json").read_text())["archive"]["holds"])
    events = (export / "events.jsonl").read_text()
    assert [json.loads(line)["agent_id"] for line in events.splitlines()] == ["researcher-7"] * 3

    (export / "events.jsonl").write_text(events.replace("contracts.csv", "weather.csv"))
    checked = run_shell(abroad, cwd=elsewhere)
    assert (checked.returncode, checked.stdout.split(":")[0]) == (1, "tampered"), checked.stderr


def test_the_page_finds_a_credential_that_was_asked_for_outside_any_call(tmp_path):
    asked = {"session_id": "s-42", "credential_handles_used": ["prod_storage"], "granted": False}
    archive = FolderArchive(tmp_path).add(event("credential_access", **asked)).seal()
    [commands] = re.findall(r"```sh\n(sealtrail timeline.*?)```", PAGE.read_text(), re.DOTALL)
    timeline, query = re.split(r"\n(?=sealtrail)", commands)
    assert "prod_storage was denied" in archive.run(*shlex.split(timeline)[1:]).stdout
    assert re.search(r"s-42 +credential_access +false", archive.run(*shlex.split(query)[1:]).stdout)
