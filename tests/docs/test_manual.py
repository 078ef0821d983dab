"""The manual, held against the product."""

import re
import subprocess
import sys
from pathlib import Path

import msgspec

from sealtrail.cli.main import COMMANDS
from sealtrail.settings.sections import Settings
from tests.support.commands import environment

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = {path: path.read_text() for path in [README, *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), f"{page.name} links to {target}"
            titles = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in anchors, f"{page.name} links to {target}#{anchor}"
        assert page == README or f"(docs/{page.name})" in PAGES[README]


def test_every_command_and_setting_is_in_the_manual():
    assert [name for name in COMMANDS if not re.search(rf"(sealtrail |`){name}\b", MANUAL)] == []
    keys = [
        (section.name, key)
        for section in msgspec.structs.fields(Settings)
        for key in section.type.__struct_fields__
    ]
    assert [
        (section, key)
        for section, key in keys
        if not re.search(rf"`({section}\.)?{key}\b|^{key} =", MANUAL, re.M)
    ] == []


def test_the_readmes_steps_record_seal_and_show_a_call(deployment):
    (deployment.folder / "agent.py").write_text(
        re.search(r"```python\n(.*?)```", PAGES[README], re.DOTALL)[1]
    )
    steps = re.search(
        r"^python agent.py$.*?(?=^sealtrail stack down)", PAGES[README], re.DOTALL | re.MULTILINE
    )[0]
    env = environment()
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    env["XDG_CACHE_HOME"] = str(deployment.folder / "cache")
    done = subprocess.run(
        ["sh", "-ec", steps], cwd=deployment.folder, env=env, capture_output=True, text=True
    )
    assert (done.returncode, "intact" in done.stdout, "object lock" in done.stdout) == (0, True, True), (
        done.stderr
    )
