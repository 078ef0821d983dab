from collections import Counter
from pathlib import Path

import click
import msgspec

from sealtrail.cli.options import config_option, current_settings, json_option
from sealtrail.cli.output import print_json, print_table, say, warn
from sealtrail.errors import ConfigError
from sealtrail.service.rules import check_rules, copy_shipped, list_shipped, run_examples

_EXIT_FAILED, _EXIT_REFUSED, _EXIT_NOTHING = 1, 2, 3
_COUNTED = ("alerts", "skipped", "refused")
_PATH = click.Path(path_type=Path)
_location_argument = click.argument("location", metavar="[DIR]", type=_PATH, required=False)
# The same spelling as `detect --rules DIR`.
_location_option = click.option("--rules", "named", type=_PATH, hidden=True)


@click.group("rules")
def command() -> None:
    """Check and test Sigma rules, or copy those that come with sealtrail. None of it needs a server."""


def _or_setting(location: Path | None) -> Path:
    if (location := location or current_settings().rules.dir) is None:
        raise ConfigError("There are no rules.", fix="Name their folder, or set `dir` under [rules].")
    return location


@command.command("check")
@config_option
@_location_argument
@_location_option
@json_option
def check(location: Path | None, named: Path | None, as_json: bool) -> None:
    """Say what the detectors would make of each rule in DIR, by default the setting rules.dir.

    DIR may also be one file. Exits 2 if a rule is refused, and 3 if there is none to run.
    """
    statuses = check_rules(location := _or_setting(location or named))
    for status in statuses:
        if as_json:
            print_json(msgspec.to_builtins(status))
            continue
        say(f"{status.state:<8}  {status}{f': {status.reason}' if status.reason else ''}")
        for warning in status.warnings:
            say(f"{'warning':<8}  {status}: {warning}")
    states: Counter[str] = Counter(status.state for status in statuses)
    warn("Rules that alert {:,}, skipped {:,}, refused {:,}.".format(*(states[one] for one in _COUNTED)))
    if states["refused"]:
        raise SystemExit(_EXIT_REFUSED)
    if not states["alerts"]:
        warn(f"No .yml or .yaml file in {location} has a rule with `product: sealtrail` in its logsource.")
        raise SystemExit(_EXIT_NOTHING)


@command.command("test")
@config_option
@_location_argument
@_location_option
@json_option
def test(location: Path | None, named: Path | None, as_json: bool) -> None:
    """Run the examples of the rules in DIR, by default the setting rules.dir.

    Exits 1 if an example fails, 2 if a rule is refused, and 3 if there is no example.
    """
    results = run_examples(_or_setting(location or named), current_settings())
    for result in results:
        rule = f'{result.file} "{result.title}"'
        if as_json:
            print_json(msgspec.to_builtins(result))
        elif result.passed is None:
            say(f"untested  {rule}: it has no examples")
        elif not result.passed:
            did = "did not fire" if result.example.startswith("match") else "fired"
            say(f"failed    {rule}: it {did} on the example `{result.example}`")
    counts = Counter(result.passed for result in results)
    warn(f"Examples passed {counts[True]:,}, failed {counts[False]:,}. Rules with none {counts[None]:,}.")
    if counts[False]:
        warn("Examples are recorded as real calls are: redacted, and split into an intent and an outcome.")
        warn("`sealtrail rules check` warns of rules that this keeps from matching.")
        raise SystemExit(_EXIT_FAILED)
    if not counts[True]:
        warn("Give a rule examples under `sealtrail:`, as lists called `match` and `no_match`.")
        raise SystemExit(_EXIT_NOTHING)


@command.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the rules that come with sealtrail."""
    rules = list_shipped()
    if as_json:
        for rule in rules:
            print_json(msgspec.to_builtins(rule))
    else:
        rows = [(rule.name, rule.level, " ".join(rule.tags), rule.title) for rule in rules]
        print_table(("name", "level", "tags", "title"), rows)


@command.command("copy")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", metavar="[NAME]...", nargs=-1)
def copy(folder: Path, names: tuple[str, ...]) -> None:
    """Copy rules that come with sealtrail into DIR: those that you name, or all."""
    for path in copy_shipped(folder, names):
        say(str(path))
    warn(f"`sealtrail detect --rules {folder}` runs them.")
