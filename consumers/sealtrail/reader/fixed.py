"""What the anchors prove: up to when a history is fixed, and by whom."""

from collections.abc import Callable, Iterable
from datetime import datetime

from msgspec import Struct

from sealtrail.base.times import format_time
from sealtrail.chain.anchor import Attested


class FixedHistory(Struct, frozen=True):
    """Times are RFC 3339. They are null, and the names are empty, if no trusted notary dates anything."""

    origin: str | None
    fixed_until: str | None  # all that was checked, and was sealed by this time, is anchored
    attested_at: str | None  # all of that existed by this time, by the notaries' clocks
    authorities: tuple[str, ...]
    witnesses: tuple[str, ...]
    confirmed_by: tuple[str, ...]  # the witnesses that said just now that they know of nothing newer
    anchored_manifests: int
    unanchored_manifests: int

    def sentences(self) -> list[str]:
        if not self.fixed_until:
            return ["No authority or witness that you trust has fixed this history from its start."]
        by = [f"dated by {'; '.join(self.authorities)}"] * bool(self.authorities)
        by += [f"cosigned by {', '.join(self.witnesses)}"] * bool(self.witnesses)
        lines = [
            f"What was sealed up to {self.fixed_until} is fixed: it existed by {self.attested_at}, as "
            f"{' and '.join(by)}. The anchor log is {self.origin}."
        ]
        if self.confirmed_by:
            lines.append(f"Asked just now, {', '.join(self.confirmed_by)} knew of no newer anchor.")
        return lines


def fixed_history(
    origin: str | None,
    manifests: Callable[[], Iterable[tuple[datetime, Attested | None]]],
    confirmed_by: tuple[str, ...] = (),
) -> FixedHistory:
    """`manifests` gives each one's `sealed_at` and what dates it. It is called twice, to save memory."""
    anchored, unanchored, limit = 0, 0, None
    for sealed_at, attested in manifests():
        if attested:
            anchored += 1
        else:
            unanchored, limit = unanchored + 1, min(limit or sealed_at, sealed_at)
    until, newest = None, None
    for sealed_at, attested in manifests():
        if attested and (limit is None or sealed_at < limit):
            until, newest = max(until or sealed_at, sealed_at), max(newest or attested, attested)
    return FixedHistory(
        origin=origin,
        fixed_until=format_time(until) if until else None,
        attested_at=format_time(newest.at) if newest else None,
        authorities=newest.authorities if newest else (),
        witnesses=newest.witnesses if newest else (),
        confirmed_by=confirmed_by,
        anchored_manifests=anchored,
        unanchored_manifests=unanchored,
    )
