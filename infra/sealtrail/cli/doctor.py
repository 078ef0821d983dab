from collections import Counter

import click
import msgspec

from sealtrail.cli.options import config_option, current_deployment, json_option, settings_file
from sealtrail.cli.output import print_json, say, warn
from sealtrail.service.provision import CheckResult, diagnose


@click.command("doctor")
@config_option
@json_option
def command(as_json: bool) -> None:
    """Check a live deployment, and say how to mend what is wrong. Exits 1 if a check fails.

    It writes a few bytes under doctor/ in the bucket, locked for two minutes, and tries to delete them.
    """
    results = []
    name_settings()
    for result in diagnose(current_deployment()):
        results.append(result)
        if not as_json:
            show(result)
    counts = Counter(result.status for result in results)
    if as_json:
        print_json({"ok": not counts["failed"], "checks": msgspec.to_builtins(results)})
    else:
        say()
        say(f"Passed: {counts['ok']}. Warnings: {counts['warning']}. Failed: {counts['failed']}.")
    if counts["failed"]:
        raise click.exceptions.Exit(1)


def name_settings() -> None:
    """Says which file is in use: a forgotten SEALTRAIL_CONFIG takes the place of ./sealtrail.toml."""
    if (path := settings_file()).exists():
        warn(f"Settings: {path.absolute()}")


def show(result: CheckResult) -> None:
    say(f"{'FAILED' if result.status == 'failed' else result.status:<8} {result.check}: {result.message}")
    if result.fix:
        say(f"{'':<8} Fix: {result.fix}")
