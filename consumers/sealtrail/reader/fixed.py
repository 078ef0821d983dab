"""What the anchors prove: up to when a history is fixed, and by whom."""

from msgspec import Struct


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
            return ["No part of this history is fixed by the authorities or witnesses that you trust."]
        by = [f"dated by {'; '.join(self.authorities)}"] * bool(self.authorities)
        by += [f"cosigned by {', '.join(self.witnesses)}"] * bool(self.witnesses)
        lines = [
            f"What was sealed up to {self.fixed_until} is fixed: it existed by {self.attested_at}, as "
            f"{' and '.join(by)}. The anchor log is {self.origin}."
        ]
        if self.confirmed_by:
            lines.append(f"Asked just now, {', '.join(self.confirmed_by)} knew of no newer anchor.")
        return lines
