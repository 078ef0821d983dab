"""The options by which a command that changes something says who is acting, and why."""

import getpass
import os

import click


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under a number that has no name
        return f"uid-{os.getuid()}"


by_option = click.option(
    "--by", metavar="NAME", default=_login_name, help="Who is doing this. Default: your login name."
)
reason_option = click.option("--reason", required=True, help="Why. It is sealed with the action.")
