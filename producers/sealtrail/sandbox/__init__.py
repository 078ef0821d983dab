"""Runs a command under bubblewrap, where it can write only its workspace and sees only what it needs."""

from sealtrail.sandbox.confinement import Confinement
from sealtrail.sandbox.running import Ending, SandboxError, run

__all__ = ["Confinement", "Ending", "SandboxError", "run"]
