"""Checks the console's scripts: their JSDoc types with tsc, and the rest with Biome.

python -m tests.console.lint [--write]
"""

import os
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

from sealtrail.stack.programs import cached, from_conda_forge

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


def install(folder):
    for name in ("package.json", "package-lock.json"):
        shutil.copy(HERE / name, folder)
    subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)


def main():
    if not shutil.which("npm"):
        os.environ["PATH"] = f"{from_conda_forge('nodejs', '22') / 'bin'}{os.pathsep}{os.environ['PATH']}"
    version = sha256((HERE / "package-lock.json").read_bytes()).hexdigest()[:12]
    programs = cached(f"console-lint-{version}", "tsc and Biome from npm", install) / "node_modules" / ".bin"
    commands = [
        [programs / "biome", "check", "--error-on-warnings", *sys.argv[1:], "infra/sealtrail/console/static"],
        [programs / "tsc", "--project", HERE],
    ]
    sys.exit(max(subprocess.run(command, cwd=ROOT).returncode != 0 for command in commands))


if __name__ == "__main__":
    main()
