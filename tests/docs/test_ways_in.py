"""The examples on the pages of ingest, the gateway, the guard, approvals, integrations and the policy."""

import json
import re
import shlex
import textwrap
from pathlib import Path

import click
import pytest

from sealtrail.cli.main import main
from sealtrail.ingest.forms import events_of
from sealtrail.policy.load import parse_policy
from sealtrail.recorder import MemoryRecorder
from tests.approvals.desk import REVIEWER, STRANGER

DOCS = Path(__file__).parents[2] / "docs"


def snippets(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)


def policy_on(page, key=REVIEWER):
    text = ""
    for snippet in snippets(page, "toml"):
        if snippet.startswith(("[", "#")):
            text += f"{snippet}\n"
        else:  # the pages show keys without a table only for a role's guard
            text = text.replace("[guard.roles.coder]\n", f"[guard.roles.coder]\n{snippet}")
    return re.sub(r"[\w-]+\+KEYID\+KEY", key.public.format(), text)


@pytest.fixture
def run_beside_its_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sealtrail.recorder.Recorder", MemoryRecorder)

    def run(page):
        Path("policy.toml").write_text(policy_on(page))
        exec(snippets(page, "python")[0], names := {})
        return names

    return run


@pytest.mark.parametrize("page", ["ingest", "gateway", "approvals", "integrations", "policy"])
def test_each_command_and_option_exists(page):
    lines = re.findall(r"\bsealtrail ([^#>)\n]*)", "".join(snippets(page, "sh|console|text")))
    assert lines
    for words in map(shlex.split, lines):
        command, context = main, click.Context(main)
        while words and isinstance(command, click.Group):
            command = command.get_command(context, words.pop(0))
        command.make_parser(click.Context(command, **command.context_settings)).parse_args(words)


def test_the_lines_to_import():
    found = [event for text in snippets("ingest", "json") for event in events_of(json.loads(text))]
    assert [event["kind"] for event in found] == ["tool_call", "model_call"]


def test_the_policys_tables_and_their_stated_defaults():
    shown, least = parse_policy(policy_on("policy", STRANGER)), parse_policy(snippets("policy", "toml")[0])
    assert (shown.rejections, shown.episodes) == (least.rejections, least.episodes)
    assert shown.password_arguments.patterns == least.password_arguments.patterns


def test_the_guard_refuses_a_path_and_serves_an_adapter(run_beside_its_policy, capsys):
    names = run_beside_its_policy("guard")
    assert capsys.readouterr().out.startswith("Refused: the path in `path` leads outside the workspace")
    body = textwrap.indent(snippets("guard", "python")[1], "    ")
    exec(f"def adapter(name, arguments, session_id='s', run=lambda *_: 'ran'):\n{body}", names)
    assert [names["adapter"](tool, {})[:7] for tool in ("Read", "Delete")] == ["ran", "Refused"]


def test_a_marked_call_is_held_in_the_words_of_the_page(run_beside_its_policy, capsys):
    run_beside_its_policy("approvals")
    quoted = " ".join(re.findall(r"(?m)^> (.*)", (DOCS / "approvals.md").read_text()))
    assert re.sub(r"[0-9a-f-]{36}", "ID", capsys.readouterr().out.strip()) == quoted
