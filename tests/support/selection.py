"""A pytest plugin that decides which tests each `make` target runs, and in what order.

A test gets the marks `server` and `system` from the fixtures that it takes. `--fast` leaves out the tests
that have any of the marks below, and fails any other test that asks for a server.
"""

import pytest

from sealtrail.stack.local import LocalStack

SERVER_FIXTURES = {"stack", "own_stack", "make_deployment", "postgres", "secured"}
# These fixtures need a program that conda-forge lacks, so their tests are left to `make test-system`.
SYSTEM_FIXTURES = {"browser", "promtool", "softhsm"}
MARKS = {
    "long": "waits out outages or runs many commands in a row, so it is left to `make test-long`",
    "server": "needs Kafka, MinIO or PostgreSQL",
    "slow": "takes seconds, so `make test-fast` leaves it out",
    "system": "needs a program that the tests cannot fetch",
}


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Run only the quick tests that need no server.")


def pytest_configure(config):
    for name, meaning in MARKS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if config.option.fast:
        chosen = [f"({config.option.markexpr})"] if config.option.markexpr else []
        config.option.markexpr = " and ".join(chosen + [f"not {name}" for name in MARKS])
        patches = pytest.MonkeyPatch()
        patches.setattr(LocalStack, "up", _refuse_server)
        config.add_cleanup(patches.undo)


def pytest_itemcollected(item):
    if not SERVER_FIXTURES.isdisjoint(item.fixturenames):
        item.add_marker("server")
    if not SYSTEM_FIXTURES.isdisjoint(item.fixturenames):
        item.add_marker("system")


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef, request):
    """Catches a fixture that a test asks for only as it runs, with `getfixturevalue`."""
    if request.config.option.fast and fixturedef.argname in SERVER_FIXTURES:
        fixturedef.func = _refuse_server


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Order the tests for xdist's `--dist loadgroup`, which hands them out one at a time."""
    if not hasattr(config, "workerinput"):
        return
    for item in items:
        if group := _group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=_is_long, reverse=True)  # or one worker would still be busy when the others have ended


def _group_of(item):
    """Tests that share a fixture of their package or file go to one worker, which sets it up only once."""
    definitions = item._fixtureinfo.name2fixturedefs.values()
    scopes = {fixture.scope for overrides in definitions for fixture in overrides}
    if "package" in scopes:
        return item.path.parent.name
    return item.path.stem if "module" in scopes else None


def _is_long(item):
    return "own_stack" in item.fixturenames or item.get_closest_marker("slow") is not None


def _refuse_server(*_, **__):
    pytest.fail("This test needs a server, which --fast forbids. Mark it with @pytest.mark.server.")
