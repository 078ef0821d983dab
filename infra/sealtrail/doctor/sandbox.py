"""Whether the sandbox starts on this host."""

import os
import tempfile

from sealtrail.doctor.result import CheckResult, failed, warning
from sealtrail.policy.model import GuardLimits, Policy
from sealtrail.sandbox import Confinement, SandboxError, run


def check_sandbox(policy: Policy, guards_agents: bool) -> CheckResult | None:
    """None if no role asks for one. On a host that may run no agent, a failure is only a warning."""
    if not any(limits.sandbox for limits in policy.guard.limits.values()):
        return None
    with tempfile.TemporaryDirectory() as folder:
        workspace = os.path.realpath(folder)
        try:
            ending = run(Confinement(workspace, GuardLimits()), ["bash", "-c", ":"], workspace, len, len)
        except SandboxError as error:
            problem, fix = error.problem.removeprefix("Refused: "), error.fix
        else:
            if ending.exit_code == 0:
                return CheckResult("sandbox", "ok", "The sandbox starts.")
            problem, fix = "bash does not run in the sandbox.", "Install it under /usr or /bin."
    return (failed if guards_agents else warning)("sandbox", f"Commands will be refused: {problem}", fix)
