"""Consecutive records of one partition, held as columns so that no Python runs for each of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sealtrail.chain.links import Headers, Record


@dataclass
class Records:
    offsets: list[int] = field(default_factory=list)
    times_ms: list[int] = field(default_factory=list)
    keys: list[bytes | None] = field(default_factory=list)
    headers: list[Headers] = field(default_factory=list)
    values: list[bytes | None] = field(default_factory=list)

    @classmethod
    def of(cls, records: Iterable[Record]) -> "Records":
        return cls(*map(list, zip(*records, strict=True)))

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[Record]:
        return map(Record, self.offsets, self.times_ms, self.keys, self.headers, self.values)

    def __getitem__(self, part: slice) -> "Records":
        return Records(
            self.offsets[part], self.times_ms[part], self.keys[part], self.headers[part], self.values[part]
        )
