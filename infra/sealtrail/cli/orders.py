import click
import msgspec

from sealtrail.cli.options import config_option, current_deployment, json_option
from sealtrail.cli.output import print_json, print_table, warn
from sealtrail.service.actors import shown
from sealtrail.service.orders import OrderRow, standing_orders


@click.command("orders")
@config_option
@json_option
def command(as_json: bool) -> None:
    """List the stop orders that stand, the oldest first."""
    rows = standing_orders(current_deployment())
    if not rows:
        warn("No stop order stands.")
    elif as_json:
        for row in rows:
            print_json(msgspec.to_builtins(row))
    else:
        cells = [
            (row.id, _stops(row), row.since, row.until or "resume", shown(row.by, row.signed), row.reason)
            for row in rows
        ]
        print_table(("ID", "STOPS", "SINCE", "UNTIL", "BY", "REASON"), cells)


def _stops(row: OrderRow) -> str:
    named = {what: getattr(row, what) for what in ("agent", "session", "tool", "credential")}
    return ", ".join(f"{what} {name}" for what, name in named.items() if name)
