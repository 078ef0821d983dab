"""One broker with TLS, logins and ACLs, and one store with a user for each role."""

import pytest

from sealtrail.recorder import Recorder
from tests.security.secured import Secured, succeeded
from tests.support.stacks import temporary_stack


@pytest.fixture(scope="package")
def secured(tmp_path_factory):
    with temporary_stack(tmp_path_factory.mktemp("stack")) as stack:
        yield Secured(stack, tmp_path_factory.mktemp("roles"))


@pytest.fixture(scope="package")
def sealed(secured):
    """Two logins record a call each, one of which the policy forbids. All is judged, held and sealed."""
    with Recorder(agent_id="researcher-01", config=secured.config("agent")) as recorder:

        @recorder.tool
        def run_shell(command):
            return "done"

        run_shell("ls")
    with Recorder(agent_id="researcher-02", config=secured.config("gateway")) as recorder:

        @recorder.tool
        def web_search(query):
            return "3 pages"

        web_search("object lock")
    succeeded(secured.run("detector", "detect", "--once"))
    secured.call("hold-officer", "hold", "place", "CASE-1", "--reason", "Notice of claim")
    secured.call("sealer", "seal", "--once")
    secured.call("hold-officer", "hold", "apply")
    return secured
