"""Compiles the kernel, as a hook of pip's build. Where that fails, the install goes on without it.

In a checkout, `python schemas/kernel/build.py` compiles it again, beside the Python sources.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

CRATE = Path(__file__).resolve().parent
PACKAGE = CRATE.parent / "sealtrail" / "kernel"
LIBRARY = "_native.abi3.so"


class BuildError(Exception):
    pass


def compile_library() -> Path:
    cargo = shutil.which("cargo") or shutil.which("cargo", path=os.path.expanduser("~/.cargo/bin"))
    if cargo is None:
        raise BuildError("Rust is not installed")
    command = [cargo, "rustc", "--release", "--locked", "--message-format=json-render-diagnostics"]
    if sys.platform == "darwin":  # Python's own symbols are found when the library is loaded
        command += ["--", "-Clink-arg=-undefined", "-Clink-arg=dynamic_lookup"]
    digest = runpy.run_path(str(PACKAGE / "sources.py"))["sources_sha256"]()
    environment = {**os.environ, "SEALTRAIL_SOURCES_SHA256": digest}
    done = subprocess.run(command, cwd=CRATE, env=environment, stdout=subprocess.PIPE)
    if done.returncode == 0:
        for message in map(json.loads, done.stdout.splitlines()):
            if message.get("target", {}).get("name") == "_native" and message.get("filenames"):
                return Path(message["filenames"][0])
    raise BuildError("cargo failed")


def put_in_checkout(library: Path) -> None:
    """By renaming, since a running process would crash if its library were written over."""
    os.replace(shutil.copy(library, PACKAGE / f"new{LIBRARY}"), PACKAGE / LIBRARY)


def get_build_hook():
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class KernelHook(BuildHookInterface):
        def initialize(self, version, build_data):
            if runpy.run_path(str(PACKAGE / "switch.py"))["plain_python_wanted"]():
                self.app.display_info("sealtrail will run in plain Python: SEALTRAIL_PLAIN_PYTHON is set.")
                return
            try:
                library = compile_library()
            except (BuildError, OSError) as error:
                self.app.display_warning(f"sealtrail will run in plain Python, which is slower: {error}.")
                return
            if version == "editable":
                put_in_checkout(library)
                return
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
            build_data["force_include"][str(library)] = f"sealtrail/kernel/{LIBRARY}"

    return KernelHook


if __name__ == "__main__":
    try:
        put_in_checkout(compile_library())
    except BuildError as error:
        sys.exit(f"The kernel was not compiled: {error}.")
