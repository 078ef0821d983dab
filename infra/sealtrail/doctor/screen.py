"""Whether each role's screen works on this host."""

import time
from collections.abc import Iterator

from sealtrail.doctor.result import CheckResult, failed, warning
from sealtrail.errors import SealtrailError
from sealtrail.policy.model import Policy
from sealtrail.screens.code import lint
from sealtrail.screens.text import injection_model

_LINT_SECONDS = 30


def check_screens(policy: Policy, guards_agents: bool) -> Iterator[CheckResult]:
    """It downloads a model that is not here yet. On a host that may run no agent, a failure only warns."""
    for role, limits in policy.guard.limits.items():
        if (screen := limits.screen) is None:
            continue
        try:
            if screen.model and {screen.input, screen.results, screen.answers} != {"off"}:
                injection_model(screen.model, screen.labels).loader.get(retry=True)
            if screen.code != "off":
                lint("", screen.ignore_rules, time.monotonic() + _LINT_SECONDS)
        except SealtrailError as error:
            problem = f"The screen of the role {role} will flag all that it cannot check. {error.problem}"
            yield (failed if guards_agents else warning)("screen", problem, error.fix)
        else:
            yield CheckResult("screen", "ok", f"The screen of the role {role} loads.")
