import json
import os
import subprocess

import psutil
import pytest

from sealtrail.stack.server import Server
from tests.support import wait_until


class Sleeper(Server):
    def launch(self):
        self._spawn(["sleep", "300"], os.environ)

    def is_ready(self):
        return True


@pytest.fixture
def sleeper(tmp_path):
    server = Sleeper(tmp_path)
    server.start()
    yield server
    server.kill()


def test_another_object_freezes_thaws_and_stops_it(sleeper):
    found = Sleeper(sleeper.folder)
    process = psutil.Process(wait_until(lambda: found.pid))

    found.freeze()
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
    found.thaw()
    wait_until(lambda: process.status() != psutil.STATUS_STOPPED)
    found.stop()

    assert sleeper.pid is None


@pytest.mark.parametrize(("seconds", "folder"), [("300", "elsewhere"), ("301", ".")])
def test_a_reused_process_id_is_not_signalled(sleeper, seconds, folder):
    sleeper.kill()
    (sleeper.folder / "elsewhere").mkdir()
    with subprocess.Popen(["sleep", seconds], cwd=sleeper.folder / folder) as stranger:
        try:
            wait_until(psutil.Process(stranger.pid).cmdline)
            pid_file = sleeper.folder / "process.json"
            pid_file.write_text(json.dumps(json.loads(pid_file.read_text()) | {"pid": stranger.pid}))

            Sleeper(sleeper.folder).stop()

            assert stranger.poll() is None
        finally:
            stranger.kill()
