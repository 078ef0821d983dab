"""The manual, held against the product."""

import re
from pathlib import Path

import click
import msgspec
from click.testing import CliRunner

from sealtrail.cli.main import COMMANDS, main
from sealtrail.provision.roles import ROLE_NAMES
from sealtrail.settings.sections import Settings
from tests.support.commands import run_shell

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


def test_every_threat_names_a_test_that_exists():
    page = ROOT / "docs" / "threats.md"
    tables = re.findall(r"(?m)^\|.* \| outcome \|.*\n.*\n((?:\|.*\n)+)", PAGES[page])
    assert len(tables) >= 4
    for row in "".join(tables).splitlines():
        named = re.findall(r"\[(test_\w+)\]\((\S+/test_\w+\.py)\)", row)
        assert [name for name, _ in named] == re.findall(r"(?<!/)\btest_\w+", row) != [], row
        for name, file in named:
            assert f"\ndef {name}(" in (page.parent / file).read_text(), f"{file} has no {name}"


def test_the_table_of_commands_has_each_with_its_extra():
    table = PAGES[ROOT / "docs" / "settings.md"].partition("## Commands")[2]
    rows = re.findall(r"(?m)^\| (`.*?) \| (?:`(\w+)` )?\|", table)
    extras = {name: extra or None for names, extra in rows for name in re.findall(r"\w+", names)}
    assert extras == {name: entry.extra for name, entry in COMMANDS.items()}


def test_every_command_that_the_manual_shows_exists_and_takes_its_flags():
    unknown = []
    for page, text in PAGES.items():
        for shown in re.findall(
            r"(?m)(?:^ *|`|\$ |\$\(|&& |\| )sealtrail ([a-z-][^`|#&;>)\n]*)", text.replace("\\\n", "")
        ):
            words, command = shown.partition(" -- ")[0].split(), main
            while words and isinstance(command, click.Group):
                if not (inner := command.get_command(None, words[0])):
                    break
                command, words = inner, words[1:]
            known = {"--help", *(name for p in command.params for name in (*p.opts, *p.secondary_opts))}
            unknown += [
                (page.name, shown) for word in words if re.match(r"--[a-z-]+$", word) and word not in known
            ]
            if command is main and not words[0].startswith("-") and f"`sealtrail {shown}" in text:
                unknown.append((page.name, shown))
    assert unknown == []


def test_the_deployments_settings_load_and_the_permissions_commands_run_under_them(tmp_path):
    page = PAGES[ROOT / "docs" / "deploying.md"]
    settings = re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "sealtrail.toml").write_text(settings.replace("/run/secrets/", ""))
    (tmp_path / "kafka-password").write_text("private")
    env = {"SEALTRAIL_CONFIG": str(tmp_path / "sealtrail.toml"), "KAFKA_USER": "admin"}
    assert re.search(r"for role in (.*); do", page)[1].split() == list(ROLE_NAMES)
    for shown in re.findall(r"(?m)^sealtrail (permissions [^#\n]*)", PAGES[ROOT / "docs" / "permissions.md"]):
        result = CliRunner().invoke(main, shown, env=env)
        assert (result.exit_code, "private" in result.output) == (0, False), result.output


def test_every_setting_is_in_the_manual():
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
    done = run_shell(steps, cwd=deployment.folder, env={"XDG_CACHE_HOME": deployment.folder / "cache"})
    assert (done.returncode, "intact" in done.stdout, "object lock" in done.stdout) == (0, True, True), (
        done.stderr
    )
