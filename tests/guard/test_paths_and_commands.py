"""Calls are only judged here. Nothing is opened or run."""

from dataclasses import dataclass, field
from pathlib import Path

import pytest

from sealtrail.errors import ConfigError, RefusedError

BOUNDS = """
workspace = "work"
[guard.roles.coder.commands]
ls = ["-l", "-a"]
cat = []
find = ["*"]
sort = ["*"]
"git log" = ["--oneline", "--format", "-[n0-9]"]
"git commit" = ["-m"]
[guard.tools.Glob]
path_arguments = ["path", "pattern"]
[guard.tools.fetch]
path_arguments = []
"""


@dataclass
class Edit:
    file_path: str = field(repr=False)


@pytest.fixture
def refusal(guarded):
    def judge(tool="read_file", bounds=BOUNDS, **arguments):
        try:
            guarded(bounds).call(tool, arguments).begin()
        except RefusedError as error:
            assert "could not check" not in str(error)
            return str(error)
        return None

    return judge


def test_paths_inside_pass(refusal, workspace):
    inside = ["", ".", "new/file", "src/../a", "inner/a", "..a", "a~", workspace / "src", b"src", None]
    assert refusal(paths=inside) is None
    assert refusal("fetch", path="/v1/users") is None


@pytest.mark.parametrize(
    "path",
    [
        *("..", "src/../../a", "/etc/hosts", "../work-other/a", "out/a", "dangling", "src/up/a", "out/../a"),
        *("inner/../../a", "missing/../out/a", "~", "~root/a", "$HOME/a", "a\0b", " /etc", "file:///etc"),
        *(
            ["a", "../b"],
            ("a", Path("/")),
            [["../a"]],
            b"../a",
            3,
            {"a": "b"},
            pytest.param("a" * 5000, id="long"),
        ),
    ],
)
def test_paths_that_may_lead_outside_are_refused(refusal, path):
    assert refusal(path=path)


def test_paths_are_found_at_any_depth_and_in_any_spelling(refusal):
    assert refusal(edits=[{"filePath": "../a"}])
    assert refusal(edit=Edit("../a"))
    assert "credential" in refusal(edit=Edit("$CRED{root_key}"))
    assert refusal("Glob", pattern="*/../../*")
    assert refusal("Glob", pattern="**/*.py") is None


def test_where_a_relative_path_starts(refusal, monkeypatch, tmp_path):
    assert refusal(path="up/a") is None
    assert refusal(path="up/a", cwd="src")
    monkeypatch.chdir(tmp_path)
    assert refusal(path="a")
    assert "working directory" in refusal("Bash", command="ls")
    assert refusal(path="a", bounds='workspace = "work"\nrelative_to = "workspace"') is None


def test_with_no_workspace_there_are_no_paths(refusal):
    assert "no workspace" in refusal(path="a", bounds="")


def test_the_policy_is_out_of_reach_inside_the_workspace(refusal):
    assert "guard's own" in refusal(path="../policy.toml", bounds='workspace = "."')


def test_arguments_that_cannot_be_read_to_their_end_are_refused(refusal):
    deep = {"key": "$CRED{root_key}"}
    for _ in range(150):
        deep = {"inner": deep}
    assert "too deep" in refusal(options=deep)


@pytest.mark.parametrize(
    "command",
    [
        *(
            "ls",
            " ls -la src\n",
            "ls -l -- 'a b'",
            "find . -name '*.py' -type f",
            "cat é.txt",
            ["cat", "a;b"],
        ),
        *("git log --oneline -n5 HEAD~2", "git log --format=%h", "git commit -m 'a; b $(c)\nd'"),
        *('git commit -m "see \\"https://example.com/a\\""', "sort -o out.txt a"),
    ],
)
def test_allowed_commands(refusal, command):
    assert refusal("Bash", command=command) is None


@pytest.mark.parametrize(
    "command",
    [
        *("", "lsblk", "/bin/ls", "./ls", "git", "git push", "git -c a=b log", "A=1 ls", "env ls", ["ls -l"]),
        *("ls; rm x", "ls\nrm x", "ls\rrm x", "ls && rm x", "ls & rm x", "ls | sh", "ls `id`", "ls $(id)"),
        *(
            'ls "$(id)"',
            'ls "`id`"',
            'ls "\\\\$(id)"',
            "ls $HOME",
            "ls ${HOME}",
            "ls $'\\x2f'",
            "ls > a",
            "ls <a",
        ),
        *("ls <(id)", "ls *", "ls .?", "ls [.].", "ls {.,.}.", "ls ~", "ls a=~", "ls =sh", "ls \\/", "ls 'a"),
        *("ls #'\nrm x #'", "ls 'a\0'", "ls -R", "ls -lR", "git log --output=a", "git log --onel", "ls '-R'"),
        *("find . -delete", "find . -exec rm '{}' +", "find . -dele''te", "find . -fprintf a b", "find /"),
        *("cat ../a", "cat .''./a", "cat out/a", "cat /etc/hosts", "sort --output=../a", "sort -o../a"),
        *("sort -ro/a", "sort -oout/a", "sort --files=a,/b", "cat @/a", "cat '~/a'", "cat file:///a"),
        *(
            ["find", ".", "-delete"],
            ["cat", "../a"],
            ["cat", 1],
            {"a": 1},
            pytest.param("ls " + "a" * 40_000, id="long"),
        ),
    ],
)
def test_refused_commands(refusal, command):
    assert refusal("Bash", command=command)


def test_a_refused_action_of_find_is_explained(refusal):
    assert "write files or run a program" in refusal("Bash", command="find . -delete")


def test_words_beside_a_command_are_its_words(refusal):
    assert refusal("Bash", command="find", args=[".", "-delete"])
    assert refusal("Bash", command="find", args=["."]) is None


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ('commands = ["ls"]', "with its options"),
        ('commands = { "ls *" = [] }', "no pattern"),
        ('commands = { git = ["status"] }', "not an option's name"),
        ("max_step = 3", "Did you mean `max_steps`"),
        ("[guard.roles.codr]", "Did you mean `coder`"),
        ("[guard.tool.a]", "Did you mean `tools`"),
    ],
)
def test_mistakes_in_the_policy(guarded, bounds, message):
    with pytest.raises(ConfigError, match=rf"line \d+: .*{message}"):
        guarded(bounds)
