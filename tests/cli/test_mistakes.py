"""What the command line does about trouble that no command expects."""

import errno
from unittest import mock

from click.testing import CliRunner

from sealtrail.cli.main import main
from sealtrail.service.actors import own_actor
from sealtrail.service.deployment import Deployment
from sealtrail.settings.sections import Settings


def test_a_misspelt_command_is_guessed():
    result = CliRunner().invoke(main, ["verfy"])
    assert (result.exit_code, "Did you mean 'verify'?" in result.stderr) == (2, True)


def test_a_full_disk_is_named_and_is_not_the_exit_code_for_tampering():
    with mock.patch(
        "sealtrail.cli.permissions.current_deployment", side_effect=OSError(errno.ENOSPC, "Full")
    ):
        result = CliRunner().invoke(main, ["permissions", "agent"])
    assert (result.exit_code, "Full" in result.stderr) == (4, True)


def test_a_user_with_no_name_goes_by_its_number():
    with mock.patch("getpass.getuser", side_effect=KeyError):
        assert own_actor(Deployment(Settings())).name.startswith("uid-")
