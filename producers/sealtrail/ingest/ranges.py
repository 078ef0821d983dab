"""Sets of line numbers, written like 3,10-20,500-."""

import math
import re
from bisect import bisect_right
from dataclasses import dataclass, field

from sealtrail.errors import FormatError

_RANGE = re.compile(r"(\d{1,18})(?:(-)(\d{1,18})?)?", re.ASCII)


@dataclass
class LineRanges:
    spans: list[tuple[int, float]] = field(default_factory=list)  # first and last, ascending and apart

    @classmethod
    def parse(cls, text: str) -> "LineRanges":
        spans = []
        for part in text.split(","):
            if not (match := _RANGE.fullmatch(part.strip())):
                raise FormatError("write line numbers like 3,10-20,500-")
            first, last = int(match[1]), int(match[3] or match[1]) if match[3] or not match[2] else math.inf
            if not 1 <= first <= last:
                raise FormatError("lines count from 1, and a range goes from low to high")
            spans.append((first, last))
        ranges = cls()
        for first, last in sorted(spans):
            ranges.add(first, last)
        return ranges

    def add(self, first: int, last: float) -> None:
        """Add in ascending order of `first`."""
        if self.spans and first <= self.spans[-1][1] + 1:
            first, earlier_last = self.spans.pop()
            last = max(last, earlier_last)
        self.spans.append((first, last))

    def after(self, number: int) -> "LineRanges":
        return LineRanges([(max(first, number + 1), last) for first, last in self.spans if last > number])

    def __or__(self, other: "LineRanges") -> "LineRanges":
        union = LineRanges()
        for first, last in sorted(self.spans + other.spans):
            union.add(first, last)
        return union

    def __contains__(self, number: int) -> bool:
        index = bisect_right(self.spans, (number, math.inf))
        return index > 0 and number <= self.spans[index - 1][1]

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __str__(self) -> str:
        return ",".join(
            str(first) if first == last else f"{first}-{'' if last == math.inf else last}"
            for first, last in self.spans
        )


def every_line() -> LineRanges:
    return LineRanges([(1, math.inf)])
