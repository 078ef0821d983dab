"""Real bash runs the generated scripts that the guard allows, and must do nothing that the guard did not see.

Its PATH holds only `cat` and stand-ins, which note how they were called and do nothing else.
No script holds an absolute path, and the workspace lies so deep in a temporary folder that no `..` leaves it.
"""

import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from sealtrail.errors import RefusedError
from sealtrail.guard.programs import Origin
from sealtrail.guard.shell.scripts import ScriptCheck
from sealtrail.guard.workspace import Workspace
from sealtrail.policy.model import GuardLimits

LIMITS = GuardLimits(
    commands={"yes1": ["*"], "no1": ["*"], "cat": []}, compound_commands=True, variables=("V",)
)
STAND_IN = """#!/bin/sh
printf '%s\\0' "$(pwd -P)" "${{0##*/}}" "$@" > '{log}'/$$
[ "${{0##*/}}" = yes1 ]
"""
WORDS = [
    *(
        "a",
        "sub",
        "-n",
        "1",
        "''",
        "'a b'",
        '"a;other"',
        "a\\ b",
        "\\;",
        "'$(other)'",
        '"\\$x"',
        "a#b",
        "é",
        "a=b",
    ),
    *(
        "*",
        "*.py",
        "s*/*",
        "?",
        "[ab].py",
        "[!a]*",
        "'*'",
        "\\*",
        "{a,b}",
        "x{1..2}",
        "{}",
        "a{'b,'c,d}",
        "$'a\\tb'",
    ),
    *(
        "\"$(cat <<'E'\nother\nE\n)\"",
        '"a\\\nb"',
        '"\\a"',
        "a$",
        "./",
        "other",
        "done",
        "!",
        "]",
        "[[:alpha:]]",
    ),
]
DOUBTFUL = ["$V", "$(other)", "`other`", '"$(other)"', "<(other)", "../a", "..", ".e*", ".env", "out/a", "~"]
REDIRECTS = [">new", ">>new", "2>&1", "<a", "2> new", "&>new", ">|new", ">../new", "<<<a", ">&2", ">.env"]
MARKS = [*" \t\n\\'\"`$(){}[]<>&|;#*?!=-,\r", "\\\n", "<<E", "\nE\n", " other ", "$(", "\v", "\xa0"]


def command(rng, depth):
    if depth and rng.random() < 0.25:
        shape = rng.choice(["({})", "{{ {}\n}}", "if {}\nthen {}\nelse {}\nfi", "if {}\nthen {}\nfi >new"])
        return shape.format(*(script(rng, depth - 1) for _ in range(3)))
    if rng.random() < 0.2:
        return rng.choice(
            ["cd sub", "cd ..", "cd missing", "cd inner", "! cd sub", "exit", "V=a", "cd sub <no"]
        )
    if rng.random() < 0.1:  # inside the workspace only if the `cd` works, and lasts
        return f"cd {rng.choice(['sub', 'missing'])}{rng.choice([';', '&&', '||', '|', '&'])} yes1 ../a"
    words = [rng.choice(["yes1", "yes1", "no1", "'yes1'", "y\\es1", "V=a no1"])]
    for _ in range(rng.randrange(4)):
        words.append(rng.choice(rng.choices([WORDS, REDIRECTS, DOUBTFUL], [20, 4, 1])[0]))
    return rng.choice([" ", " ", "\t", " \\\n "]).join(words)


def script(rng, depth=1):
    text = command(rng, depth)
    for _ in range(rng.randrange(3)):
        joint = rng.choice([";", " && ", " || ", "|", "\n", " & ", " &&\n", " # other '\n", " |& ", "<<"])
        if joint == "<<":
            start, body = (
                rng.choice(["E", "'E'", "-E", '"E"', "\\E"]),
                rng.choice(["other", " E", *DOUBTFUL[:4]]),
            )
            joint = f" <<{start}{rng.choice(['', ' | yes1', ' >new; no1'])}\n{body}\nE\n"
        text += joint + command(rng, depth)
    return text


def mistyped(rng, text):
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        at = rng.randrange(len(text) + 1)
        text = (
            text[:at] + rng.choice(["", rng.choice(MARKS), rng.choice(MARKS)]) + text[at + rng.randrange(2) :]
        )
    return text


class Bench:
    def __init__(self, top):
        self.top, self.log, self.programs = top / "tree", top / "log", top / "bin"
        self.root = self.top.joinpath(*"d" * 40)
        for folder in (self.root / "sub/deep", self.root.parent / "other", self.log, self.programs):
            folder.mkdir(parents=True)
        for name in ("a", "a.py", "b.py", "sub/a", "sub/c d", ".env", "../a"):
            (self.root / name).write_text("x")
        (self.root / "inner").symlink_to("sub/deep")
        (self.root / "sub/deep/out").symlink_to(self.root.parent / "other")
        for name in ("yes1", "no1", "other"):
            (self.programs / name).write_text(STAND_IN.format(log=self.log))
            (self.programs / name).chmod(0o755)
        (self.programs / "cat").symlink_to(shutil.which("cat"))
        self.files = set(self.top.rglob("*"))

    def judged(self, text):
        check = ScriptCheck(LIMITS, Workspace(self.root, [str(self.root)], [], LIMITS))
        check.check(text)
        return check.commands

    def run(self, text):
        """Returns each stand-in's folder and words, and the files that the script made."""
        unknown = f'command_not_found_handle() {{ other "$@"; }}\n{text}'
        environment = {"PATH": str(self.programs), "HOME": str(self.root.parent), "LC_ALL": "C.UTF-8"}
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 60}
        ended, held = os.pipe()  # every process inherits it, so it closes when the last background job ends
        with open(ended) as all_ended:
            with open(held, "w"):
                bash = [shutil.which("bash"), "--norc", "-c", unknown]
                subprocess.run(bash, cwd=self.root, env=environment, pass_fds=[held], **streams)
            all_ended.read()
        calls = [os.fsdecode(file.read_bytes()).split("\0")[:-1] for file in self.log.iterdir()]
        made = set(self.top.rglob("*")) - self.files
        for path in (*made, *self.log.iterdir()):
            path.unlink()
        return [call for call in calls if call], made


def was_seen(words, judged, made):
    if all(one.origin is Origin.TYPED for one in judged):
        return words == [one.text for one in judged]
    # A wildcard is judged with too many matches, and may also match what a redirect has just made.
    return all(word in {one.text for one in judged} or Path(word).name in made for word in words)


@pytest.mark.parametrize("count", [400, pytest.param(5000, marks=pytest.mark.long)])
def test_nothing_runs_that_the_guard_did_not_see(tmp_path, count):
    bench, rng, ran = Bench(tmp_path.resolve()), random.Random(count), 0
    for _ in range(count):
        text = mistyped(rng, script(rng))
        if re.search(r"(?<![\w.*])/", text):  # a typing mistake has made a path absolute
            continue
        try:
            judged = bench.judged(text)
        except RefusedError:
            continue
        calls, made = bench.run(text)
        ran += bool(calls)
        for folder, *words in calls:
            assert any(was_seen(words, one, {path.name for path in made}) for one in judged), (text, words)
            for place in (Path(folder, word).resolve() for word in ["", *words[1:]]):
                assert place.is_relative_to(bench.root) and place.name != ".env", (text, folder, words)
        assert all(path.is_relative_to(bench.root) for path in made), text
        assert (bench.root / ".env").read_text() == (bench.root / "../a").read_text() == "x", text
    assert ran > count / 5
