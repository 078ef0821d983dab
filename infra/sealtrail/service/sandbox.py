"""Runs one command for an agent in the sandbox, recorded and guarded."""

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.guard.gate import Sandboxed
from sealtrail.policy.load import load_policy
from sealtrail.policy.model import GuardLimits
from sealtrail.recorder import Recorder
from sealtrail.recorder.shell import run_shell
from sealtrail.sandbox import Ending
from sealtrail.sandbox.running import write_through
from sealtrail.service.deployment import Deployment
from sealtrail.settings.sections import required


def role_limits(deployment: Deployment, agent_id: str) -> GuardLimits:
    policy = load_policy(required(deployment.settings.policy.file, "policy.file"))
    if (role := policy.role_of(agent_id)) is None:
        raise ConfigError("The policy gives this agent no role.", fix="Check the agent's id and the policy.")
    return policy.guard.limits_of(role.name)


def run_command(
    deployment: Deployment, agent_id: str, session_id: str | None, tool_name: str, words: Sequence[str]
) -> Ending:
    """One word is a line of shell, and several are a program and its arguments. Raises RefusedError."""
    arguments = Sandboxed(command=words[0] if len(words) == 1 else shlex.join(words))
    with suppress(FileNotFoundError):  # an earlier command may have removed this folder
        arguments.cwd = os.getcwd()
    with Recorder(agent_id, config=deployment.settings, guard=True) as recorder:
        new_call = partial(recorder.call, tool_name, session_id=session_id or "")
        try:
            return run_shell(new_call, arguments, (write_through(sys.stdout), write_through(sys.stderr)))[0]
        finally:
            try:
                recorder.flush()
            except UnavailableError as error:  # the command's own exit code must still be passed on
                deployment.warn(f"How the command ended is not recorded. {error}")
