from collections import Counter

import click

from sealtrail.cli.options import config_option, current_settings, json_option, settings_file
from sealtrail.cli.output import print_json, say, warn
from sealtrail.doctor.doctor import Doctor
from sealtrail.doctor.result import Result


@click.command("doctor")
@config_option
@json_option
def command(as_json: bool) -> None:
    """Check a live deployment, and say how to mend what is wrong. Exits 1 if a check fails.

    It writes a few bytes under doctor/ in the bucket, locked for two minutes, and tries to delete them.
    """
    results = []
    name_settings()
    for result in Doctor(current_settings()).results():
        results.append(result)
        if not as_json:
            show(result)
    counts = Counter(result.status for result in results)
    if as_json:
        print_json({"ok": not counts["failed"], "checks": [result._asdict() for result in results]})
    else:
        say()
        say(f"Passed: {counts['ok']}. Warnings: {counts['warning']}. Failed: {counts['failed']}.")
    if counts["failed"]:
        raise click.exceptions.Exit(1)


def name_settings() -> None:
    """A forgotten SEALTRAIL_CONFIG would otherwise pass for the file in this folder."""
    if (path := settings_file()).exists():
        warn(f"Settings: {path.absolute()}")


def show(result: Result) -> None:
    say(f"{'FAILED' if result.status == 'failed' else result.status:<8} {result.check}: {result.message}")
    if result.fix:
        say(f"{'':<8} Fix: {result.fix}")
