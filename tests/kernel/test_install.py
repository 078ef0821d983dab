"""The kernel is used where it can be built, and sealtrail works and says so where it cannot."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from sealtrail.doctor.kernel import check_kernel
from sealtrail.kernel import WHY_ABSENT
from sealtrail.kernel.switch import plain_python_wanted
from tests.support.commands import SEALTRAIL, environment

ROOT = Path(__file__).parents[2]
HAS_RUST = shutil.which("cargo") is not None
# pip's build also looks where rustup installs. The Makefile does not.
PIP_FINDS_RUST = HAS_RUST or (Path.home() / ".cargo/bin/cargo").exists()


def version(**env):
    done = subprocess.run([*SEALTRAIL, "--version"], env=environment(env), capture_output=True, check=True)
    return done.stdout.decode()


def test_the_version_has_the_word_kernel_only_if_it_is_in_use():
    if HAS_RUST or not PIP_FINDS_RUST:
        assert ("kernel" in version(SEALTRAIL_PLAIN_PYTHON=None)) == HAS_RUST, "Run `make kernel`."
    assert ", version 0." in (plain := version(SEALTRAIL_PLAIN_PYTHON=1))
    assert "kernel" not in plain


def test_the_switch_takes_the_usual_spellings(monkeypatch):
    for wanted, values in ((True, ("1", "true", "Yes", "ON")), (False, ("", "0", "False", "no", "off "))):
        for value in values:
            monkeypatch.setenv("SEALTRAIL_PLAIN_PYTHON", value)
            assert plain_python_wanted() == wanted, value


def test_doctor_says_which_is_in_use():
    assert ("kernel is in use" in check_kernel().message) == (WHY_ABSENT is None)


@pytest.mark.skipif(WHY_ABSENT is not None, reason="there is no kernel")
def test_a_stale_or_broken_library_is_not_used(tmp_path):
    for folder in ("kernel", "sealtrail/kernel"):
        shutil.copytree(ROOT / "schemas" / folder, tmp_path / folder, ignore=shutil.ignore_patterns("target"))

    def why_absent():
        code = "from sealtrail.kernel import WHY_ABSENT; print(WHY_ABSENT)"
        return subprocess.check_output([sys.executable, "-S", "-c", code], cwd=tmp_path, text=True)

    assert why_absent() == "None\n"
    with (tmp_path / "kernel/src/lib.rs").open("a") as source:
        source.write("\n")
    assert "sources have changed" in why_absent()
    (tmp_path / "sealtrail/kernel/_native.abi3.so").write_bytes(b"of another machine")
    assert "does not load" in why_absent()


@pytest.mark.long
@pytest.mark.parametrize("cargo", ["as installed", "missing", "failing", "turned off"])
def test_pip_builds_a_wheel_that_has_the_kernel_only_if_rust_works(tmp_path, cargo):
    if cargo == "failing":
        (tmp_path / "cargo").write_text("#!/bin/sh\nexit 101\n")
        (tmp_path / "cargo").chmod(0o755)
    changes = {"SEALTRAIL_PLAIN_PYTHON": "true" if cargo == "turned off" else None}
    if cargo in ("missing", "failing"):
        changes |= {"PATH": tmp_path, "HOME": tmp_path}
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT]
    subprocess.run(pip, env=environment(changes), check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as files:
        libraries = [name for name in files.namelist() if name.endswith(".so")]
    if cargo == "as installed" and PIP_FINDS_RUST:
        assert ("-cp311-abi3-" in wheel.name, libraries) == (True, ["sealtrail/kernel/_native.abi3.so"])
    else:
        assert (wheel.name.endswith("-py3-none-any.whl"), libraries) == (True, [])
