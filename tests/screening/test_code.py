import sys

import pytest

from tests.screening.flags import flag_events, flags

UNSAFE = "import pickle\npickle.loads(data)  # noqa\n"


def run(recorder, tool, **arguments):
    return recorder.tool(lambda **_: None, name=tool)(**arguments)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Write", {"file_path": "new.PY", "content": UNSAFE}),
        ("Write", {"file_path": "link.txt", "content": UNSAFE}),
        ("run_python", {"code": UNSAFE}),
        ("Edit", {"file_path": "old.py", "old_string": "return data", "new_string": "return p.loads(data)"}),
        ("edit_file", {"path": "old.py", "edits": [{"oldText": "n data", "newText": "n p.loads(data)"}]}),
    ],
)
def test_unsafe_code_is_blocked_whatever_the_project_ignores(screened, tmp_path, tool, arguments):
    (tmp_path / "ruff.toml").write_text('lint.per-file-ignores = {"*" = ["S"]}')
    (tmp_path / "old.py").write_text("import pickle as p\n\ndef read(data):\n    return data\n")
    (tmp_path / "link.txt").symlink_to("old.py")
    recorder = screened('code = "block"')
    assert "S301" in run(recorder, tool, **arguments)
    assert flags(recorder) == [("code", "unsafe_code", "block")]
    assert [call["execution_status"] for call in recorder.calls] == ["rejected"]


def test_only_new_faults_in_python_count(screened, tmp_path):
    (tmp_path / "old.py").write_text(f"{UNSAFE}size = 1\n")
    recorder = screened('code = "block"')
    run(recorder, "Edit", file_path="old.py", old_string="size = 1", new_string="size = 2\nassert size")
    run(recorder, "Write", file_path="notes.md", content=UNSAFE)
    assert flags(recorder) == []


def test_flagged_code_runs_and_its_flag_quotes_no_password(screened):
    recorder = screened('code = "flag"')
    assert run(recorder, "run_python", code='password = "hunter-two"') is None
    [flag] = flag_events(recorder)
    assert "S105" in flag["reason"] and "hunter" not in str(flag)


@pytest.mark.parametrize(
    "arguments", [{"content": "def ("}, {"diff": "+eval(x)"}, {"content": "#" * 10**6 + "#"}]
)
def test_code_that_cannot_be_checked_is_flagged(screened, arguments):
    run(recorder := screened('code = "flag"'), "write", paths=["new.py"], **arguments)
    assert flags(recorder) == [("code", "not_screened", "flag")]


def test_without_the_linter_code_does_not_pass(screened, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "ruff", None)
    assert "not screened" in run(screened('code = "block"'), "run_python", code="1")
    assert "[screen] extra" in caplog.text
