"""Scripts of bash are only judged here. `test_against_bash` runs them."""

import json

import pytest

from sealtrail.errors import ConfigError, RefusedError
from sealtrail.guard.gate import Sandboxed
from tests.approvals.desk import POLICY

COMPOUND = 'workspace = "work"\ncompound_commands = true\n'
SETS = COMPOUND + 'command_sets = ["read", "git", "python", "node"]\n'
PROGRAMS = ("rm", "mv", "cp", "ln", "mkdir", "touch", "tee", "sed", "xargs", "env", "timeout", "bash")
ROLE = f"""{SETS}
[guard.roles.coder.commands]
{"".join(f'{name} = ["*"]{chr(10)}' for name in PROGRAMS)}
"source .venv/bin/activate" = []
look = ["-A", "-n"]
"git push" = {{ options = ["-u"], operands = ["!+*", "!:*"] }}
clean = {{ operands = ["build/*"] }}
"""
ANY = COMPOUND + 'commands = "any"\n'
MESSAGE = "git commit -m \"$(cat <<'EOF'\nMend /api (at last)\n\nIt's `done`.\nEOF\n)\""


@pytest.fixture
def refusal(guarded, workspace):
    for name in ("a.py", "src/b.py", "app/.env", "app/tls.pem", ".git/config", "build/x", "odd/-delete"):
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).touch()

    def judge(command, bounds=ROLE, kind=dict):
        try:
            guarded(bounds).call("Bash", kind(command=command)).begin()
        except RefusedError as error:
            assert "could not check" not in str(error)
            return str(error)
        return ""

    return judge


@pytest.mark.parametrize(
    "command",
    [
        *("pytest -q 2>&1", "ls 2>/dev/null", "ls *.py", "look -A3 x", "look -nA3 x", "ls &>/dev/null"),
        *("cd src && python b.py 2>&1 | tail -20", "cd src && cat ../a.py", "cd src\ncat ../a.py"),
        *("mkdir new && cd new && ls ..", "ls; cd src || exit 1; cat ../a.py", "(cd src && ls); cat a.py"),
        *("find . -name '*.py' | xargs grep -l x | head", "find . -name '*.pem' -not -path '*/.git/*'"),
        *("grep -rn /api/ src", "grep -A 3 self.key a.py", "grep -r x --exclude-dir=.git --include='*.py' ."),
        *("echo .env >> .gitignore", "sed -n '/def/,/^$/p' a.py", 'grep "a$" a.py', "grep 'é' \"é ü\""),
        *("cat > n.py <<'EOF'\nprint(`$(x)`)\nEOF\npython n.py", 'cat <<EOF | wc -l\n"a" \\$b\nEOF', MESSAGE),
        *(
            "python - <<'E' 2>&1 | tail\nx\nE",
            "cat <<'E' >a; ls\n\\x\n E\nEE\nE\nls",
            "python -c 'print(1<<2)'",
        ),
        *("python - <<-'END'\n\tprint(1)\n\tEND\n", "wc <<< text", "wc -l < a.py >> out.txt", "echo a >&2"),
        *("if [ -f a.py ]; then cat a.py; else echo no; fi", "! grep -q a a.py", "{ ls; pwd; } > out.txt"),
        *(
            "ls \\\n  -l # why\n\nls &&\n  pwd",
            "ls & wait",
            "set -euo pipefail; ls || true",
            "cut -d $'\\t' -f1",
        ),
        *("mkdir -p src/{a,b}/x{1..3}", "git show HEAD@{1} HEAD~2", "ls src/[a-c]*.p?", "cat a\\ b"),
        *(
            "PYTHONPATH=src pytest",
            "export CI=1 && npm test",
            "env CI=1 timeout 60 pytest",
            'ls; echo "is $?"',
        ),
        *("bash -c 'cd src && ls'", "bash run.sh", "source .venv/bin/activate && pytest", "python -c 'a/=b'"),
        *(
            "git push -u origin main",
            "clean build/x ./build/y",
            "rm -rf build",
            "cat .git/config .env.example",
        ),
        *(
            "diff /dev/null a.py",
            "cp a.py .",
            "mv a.py app",
            "rm .git/index.lock",
            ["bash", "-lc", "ls | wc"],
        ),
    ],
)
def test_ordinary_work_passes(refusal, command):
    assert refusal(command) == ""


REFUSED = {
    "is not allowed": [
        *(f"ls {operator} curl x" for operator in (";", "&&", "||", "|", "|&", "&", "\n")),
        *("(curl x)", "{ curl x; }", "if ls; then ls; else curl x; fi", "while ls; do curl x; done"),
        *("cat <<'EOF' && curl x\na\nEOF", "cat <<EOF\na\nEOF\ncurl x", "ls #'\ncurl x #'", "2>x curl x"),
        *("ls | xargs curl", "timeout 5 curl x", "env curl x", "bash -c 'ls; curl x'", "cd src || curl x"),
        *("exit; curl x", "eval ls", "source other", "echo $(curl x)", "diff <(curl x) a.py", "git reset"),
    ],
    "outside": [
        *(
            "ls > ../x",
            "ls 2>> out/x",
            "cat < /etc/hosts",
            "ls > /dev/tcp/127.0.0.1/1",
            "ls >x ../y",
            "cd ..",
        ),
        *("cd src && cat ../../x", "cd missing; cat ../x", "(cd src); cat ../x", "cd src | ls; cat ../x"),
        *("cd src & cat ../x", "ls || cd src && cat ../x", "ls; ! cd missing && cat ../x", "cd src && ls up"),
        *(
            "ls; cd missing && ls 2>&1 | wc; cat ../x",
            "if ls; then cd src; fi; cat ../x",
            "ls o*",
            "ls .*",
        ),
        *("echo /*", "cat {a,..}/x", "echo /etc/hosts | xargs cat", "PYTHONPATH=/opt pytest", "grep -f /x a"),
    ],
    "protected": [
        *(
            "cat app/.env",
            "cat app/.e*",
            "cat app/*",
            "cat app/.[e]nv",
            "cat app/.{e,f}nv",
            "cd app; cat .e\\nv",
        ),
        *(
            "wc < app/.env",
            "grep -e x app/.env",
            "grep app/.env -e x",
            "git show HEAD:app/.env",
            "rm -rf .git",
        ),
        *(
            "echo x > .git/hooks/pre-commit",
            "cd .git && tee hooks/a",
            "sed -i s/a/b/ .git/config",
            "rm -r app",
        ),
        *("rm -rf .", "mv .git x", "mv src .claude", "cp settings.json .claude/", "ls >> .git/conf*"),
    ],
    "cannot be known": [
        *(
            "cat $F",
            'cat "${F}"',
            "cat $(ls)",
            "cat `ls`",
            "$X a",
            "l? a",
            "cat ~/x",
            "ls > $F",
            "cd",
            "cd -",
        ),
        *("cat <<EOF\n$(ls)\nEOF", "cat <<EOF\n`ls`\nEOF", "for f in a; do ls; done", "ls a{b,{c,d}}"),
        *(
            "ls | xargs rm",
            "ls | xargs -I{} bash -c 'cat {}'",
            "echo ls | bash",
            "env -S 'ls -l'",
            "echo $((1))",
        ),
        *("ln -s . x && cat x/../y", "touch ./-delete; find *.z", "printf -v 'a[0]' x", "test -v 'a[0]'"),
        "while ls; do cd src; done",
    ],
    "more simply": [
        *("ls 'a", "ls &&", "l\\\ns", "ls\n\\curl", "ls\r\nls\r\n", "ls a\0", "f() { ls; }", "[[ -f a ]]"),
        *(
            "((a))",
            "ls {a}>x",
            "ls &> x curl",
            "ls >& '$(x)'",
            "cat <<EOF\nno end",
            "coproc ls",
            "ls $'\\x2f'",
        ),
        *("cat <<EOF\nE\\\nOF\ncurl x\nEOF", "( " * 40 + "ls" + " )" * 40),
    ],
    "option": [
        "look -B3",
        "rg --pre=x a",
        "git diff --outp=x",
        "git commit -n",
        "grep -nR a",
        "cd odd && ls *",
    ],
    "operand": [
        *(
            "git push origin +main",
            "git push origin :main",
            "git push origin -- +main",
            "git push origin {a,+b}",
        ),
        *("git push origin a*", "clean src", "clean build/../src", "uniq a.py b"),
    ],
    "variable": ["PATH=. ls", "export PATH=.", "PATH=.; ls", "env PATH=. ls", "CI=1 IFS=a ls"],
    "run a program": ["find . -delete", "ls && find . -exec cat {} +"],
    "Split it up": ["ls;" * 1001, "echo" + " {1..200}" * 3000],
    "longer than": ["ls " + "a" * 40_000],
    "empty": ["", " \n"],
}


@pytest.mark.parametrize(
    ("reason", "command"),
    [pytest.param(why, one, id=one[:40]) for why, commands in REFUSED.items() for one in commands],
)
def test_each_part_is_judged(refusal, reason, command):
    assert reason in refusal(command)


@pytest.mark.parametrize(
    "command",
    [
        *("git --no-pager diff", "git stash && pytest; git stash pop", "git remote -v", "git stash show -p"),
        *("git commit -F - <<'EOF'\nMend\nEOF", ".venv/bin/python -m pytest", "command -v node", "sleep 2"),
        *("source .venv/bin/activate && pytest", "timeout 60 pytest -q", "time pytest -q"),
        *(
            "nl -ba a.py | sed -n '1,20p;40,$p'",
            "sed -n '/^def [a-z]/,+5p' src/*.py",
            "grep -e /a -e /b a.py",
        ),
        "mkdir -p x && touch x/a && cp a.py x/b && mv x/b x/c && ls | tee x/d && rm -rf build",
    ],
)
def test_the_sets_alone_allow_everyday_commands(refusal, command):
    assert refusal(command, SETS.replace('"read"', '"read", "files"')) == ""


@pytest.mark.parametrize(
    "command",
    [
        *("git stash drop", "git stash -a", "git remote -v add a b", "git tag v1", "git --no-pager push"),
        *("timeout 5 curl x", "time curl x", "command curl", "git commit -F app/.env", "source a.py"),
        *("sed -n '1e ls' a.py", "sed -n '1p;w b' a.py", "sed -n 1p -e 'w b' a.py", "sed -i 1p a.py", "sed"),
        *(
            "sed -n '/a/w b/p' a.py",
            "sed -n '/[/]/w b/p' a.py",
            "sed -n 1p app/.env",
            "sed -n '1p\nr b' a.py",
        ),
        *(
            "grep -e -e app/.env",
            "grep -e a -- -e app/.env",
            "jq -e . app/.env",
            "rm -rf .git",
            "cp -r app b",
        ),
    ],
)
def test_the_sets_go_no_further(refusal, command):
    assert refusal(command, SETS.replace('"read"', '"read", "files"'))


def test_a_set_gives_no_launcher_to_a_role_whose_commands_are_not_looked_into(refusal):
    assert "not allowed" in refusal("timeout 5 curl x", 'workspace = "work"\ncommand_sets = ["read"]')


def test_a_protected_file_may_be_looked_at_but_not_opened(refusal, workspace):
    (workspace / ".ssh").mkdir()
    for command in ("ls -la app/.env", "du -sh app/*", "[ -f app/.env ] && git check-ignore -v app/.env"):
        assert refusal(command) == ""
    for command in ("ls app/.env | xargs cat", "du -X app/.env", "ls .ssh", "ls > app/.env", "echo app/*"):
        assert "protected" in refusal(command)
    assert "outside" in refusal("ls ../x")


def test_a_refusal_says_what_would_pass(refusal):
    assert "git switch" in (said := refusal("git checkout main")) and "pytest" not in said
    assert all(f" {name}," in refusal("curl x").replace(".", ",") for name in ("cat", "git", "node", "clean"))
    assert "any but --output, " in refusal("git diff --no-index a b")
    assert "a wildcard of `cat`" in refusal("cat app/.e*")
    assert "in place of `[`" in refusal("[[ -f a.py ]] && ls")
    assert not refusal("sed -i -e 's/a/b/' -e '/^#/d' a.py")


@pytest.mark.parametrize("compound", ["true", "false"])
def test_splitting_a_marked_option_does_not_spare_the_approval(refusal, compound):
    reviewers = next(line for line in POLICY.splitlines() if line.startswith("reviewers"))
    role = ANY.replace("true", compound) + f'[approvals.remove]\ncommands = ["rm -rf"]\n{reviewers}\n'
    assert "as one word" in refusal("rm -f build -r", role)
    assert "awaits a reviewer" in refusal("rm -v -fr build", role)
    assert not refusal("rm -v -r build", role)


def test_a_role_that_does_not_ask_for_it_gains_nothing(refusal):
    released = 'workspace = "work"\ncommands = { ls = ["*"], grep = ["-A"], echo = [] }'
    for command in (
        "ls | ls",
        "ls > x",
        "ls *.py",
        "grep -A3 a",
        "grep /api/ a",
        "cd src",
        "true",
        "ls /dev/null",
    ):
        assert refusal(command, released)
    assert not refusal("grep -A 3 self.key a.py", released)


def test_any_program_is_still_held_to_the_workspace(refusal):
    assert not refusal("./make -j4 && cargo test | tee log", ANY)
    for command in (
        "cat ../x",
        "cat app/.env",
        "eval ls",
        "source x",
        "pushd src",
        "command cd src",
        "cat $F",
    ):
        assert refusal(command, ANY)
    simple = 'workspace = "work"\ncommands = "any"'
    assert not refusal("make -j4", simple) and refusal("make | cat", simple)


def test_in_the_sandbox_what_cannot_be_known_may_run(refusal):
    for command in ('for f in *; do cat "$f"; done', "X=$(ls); cat ~/x /usr/a > /tmp/b", "ls | xargs rm"):
        assert not refusal(command, ROLE, Sandboxed)
    for command in ("echo $(curl x)", "cat <<E\n$(curl x)\nE", "$X", "git push origin $X", "f() { ls; }"):
        assert refusal(command, ROLE, Sandboxed)
        assert not refusal(command, ANY, Sandboxed)
    assert not refusal("rm -rf . ./* .[!.]*; find . -delete", ANY, Sandboxed)
    assert "protected" in refusal("rm -rf .git", ANY, Sandboxed)


def test_a_marked_command_needs_its_approval_inside_a_script(refusal, workspace):
    reviewers = next(line for line in POLICY.splitlines() if line.startswith("reviewers"))
    marks = {"push": "git push", "apply": "terraform apply"}
    role = ANY + "".join(f'[approvals.{k}]\ncommands = ["{v}"]\n{reviewers}\n' for k, v in marks.items())
    (workspace / "push").touch()
    for command in ("ls && git push", "(git pu''sh)|cat", "bash -c 'ls;git push'", "ls\n>x git 2>y push"):
        assert "awaits a reviewer" in refusal(command, role)
    for command in ("git pus?", "git {push,origin}", 'git "pu\\\nsh"', "touch apply; terraform appl?"):
        assert "Spell each command out" in refusal(command, role)
    for command in ("git $X", "$X", "eval $X", "echo push | xargs git", "git $'pu\\x73h'"):
        assert "Spell each command out" in refusal(command, role, Sandboxed)
    assert "different approvals" in refusal("git push && terraform apply", role)
    (workspace / "push").unlink()
    assert not refusal('git add * && git commit -m "$X"', role, Sandboxed)


@pytest.mark.parametrize("programs", [None, "find grep head xargs python rm sort pip"])
def test_real_commands_pass(refusal, workspace, shared_data, programs):
    calls = [
        json.loads(line)
        for line in (shared_data / "tool-calls.jsonl").read_text().splitlines()
        if '"bash"' in line
    ]
    commands = [call["arguments"]["command"].replace("/testbed", str(workspace)) for call in calls]
    listed = ", ".join(f'{name} = ["*"]' for name in (programs or "").split())
    role = f"{COMPOUND}commands = {{ {listed} }}" if programs else ANY
    assert [refusal(command, role) for command in commands] == [""] * 38


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ('commands = "all"', 'commands = "any"'),
        ('command_sets = ["pyton"]', "Did you mean `python`"),
        ('command_sets = "git"', r'Write command_sets = \["git"\]'),
        ('commands = "any"\ncommand_sets = ["git"]', "Remove one"),
        ('commands = { rm = { operand = ["a"] } }', "Did you mean `operands`"),
        ('commands = { rm = { options = ["f"] } }', "not an option's name"),
    ],
)
def test_mistakes_in_the_policy(guarded, bounds, message):
    with pytest.raises(ConfigError, match=rf"line \d+: .*{message}"):
        guarded(bounds)
