"""The options that pick alerts, for the list, for triage and for forwarding."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from sealtrail.base.text import closest
from sealtrail.cli.options import range_options
from sealtrail.cli.reading import span_of
from sealtrail.service.alerts import STATUSES, AlertFilter, Selection
from sealtrail.settings.sections import ALERT_SEVERITIES
from sealtrail.settings.topics import PIPELINE, RULES, SIGMA


class Words(click.Choice):  # type: ignore[type-arg]
    """Takes `False Positive` and `false_positive` for `false-positive`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(re.sub(r"[\s_]+", "-", str(value).strip().lower()), param, ctx)


class RuleName(click.Choice):  # type: ignore[type-arg]
    """Users name their own rules, so any text is taken, except a slip for a built-in rule's name."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        name = str(value).strip()
        if not name:
            self.fail("it cannot be blank", param, ctx)
        if name.isalpha() and name.lower() not in self.choices and (meant := closest(name, self.choices)):
            self.fail(f"did you mean {meant}? For a rule of your own named so, write '{name}*'.", param, ctx)
        return name


rule_option = click.option(
    "--rule",
    "rules",
    type=RuleName((*RULES, PIPELINE, SIGMA)),
    metavar="RULE",
    multiple=True,
    help=f"{', '.join(RULES)}, {PIPELINE}, a Sigma rule's title, or {SIGMA} for them all. May be repeated.",
)
agent_option = click.option(
    "--agent", "agents", metavar="ID", multiple=True, help="An id or a pattern. May be repeated."
)
severity_option = click.option(
    "--severity",
    "--min-severity",
    "min_severity",
    type=Words(ALERT_SEVERITIES),
    help="Only alerts of this severity or a higher one.",
)


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the argument `selection`, which is None if no filter was given."""

    @rule_option
    @agent_option
    @severity_option
    @click.option("--status", "statuses", type=Words(STATUSES), multiple=True, help="May be repeated.")
    @click.option("--assignee", "assignees", metavar="NAME", multiple=True, help="A name, or nobody.")
    @range_options
    @wraps(command)
    def with_selection(*arguments: Any, **options: Any) -> None:
        names = ("rules", "agents", "min_severity", "statuses", "assignees", "since_ns", "until_ns")
        given = [options.pop(name) for name in names]
        rules, agents, min_severity, statuses, assignees, since_ns, until_ns = given
        alerts = AlertFilter(rules, agents, span_of(since_ns, until_ns), min_severity)
        chosen = any(value not in (None, ()) for value in given)
        command(*arguments, selection=Selection(alerts, statuses, assignees) if chosen else None, **options)

    return with_selection
