"""The order of an excision. Whatever step it is killed at, the next one to run finishes the job.

1. It records an act that holds the excision's hash, and then locks the excision in the archive.
2. It removes the content that any unfinished excision names, its own or an earlier one's.
3. Its caller clears the query cache and records the receipt.
4. It locks an empty marker beside each excision that is finished, so that later runs pass over it.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Protocol

from sealtrail.archive import history_of
from sealtrail.chain.excision import (
    EXCISIONS,
    FORMAT,
    Excision,
    ExcisionFile,
    Offsets,
    format_excision,
    split_targets,
)
from sealtrail.errors import UnavailableError
from sealtrail.excising.removal import OpenContent, Removal
from sealtrail.excising.search import Found, Place
from sealtrail.excising.selectors import Selector
from sealtrail.holds import HoldRegister
from sealtrail.reader import Archive

FINISHED = ".done"


class Acts(Protocol):
    """The control topic."""

    def record(self, file: ExcisionFile) -> None:
        """Returns once Kafka has the excision's act."""

    def recorded(self, files: Collection[ExcisionFile]) -> list[ExcisionFile]:
        """Those of the excisions whose acts are on the topic, sealed or not, and count."""


@dataclass
class Exciser:
    archive: Archive
    open_content: OpenContent
    acts: Acts
    register: HoldRegister
    retain_days: int
    now: Callable[[], datetime] = lambda: datetime.now(UTC)

    def unfinished(self) -> tuple[list[ExcisionFile], list[ExcisionFile]]:
        """Those to finish, and those with no act: the right to write a file must not be one to delete."""
        store = self.archive.store
        self.archive.excisions.refresh()
        keys = {history.key for history in store.histories(EXCISIONS) if history.versions}
        waiting = [file for file in self.archive.excisions.found.files if _marker(file) not in keys]
        recorded = self.acts.recorded(waiting) if waiting else []
        return recorded, [file for file in waiting if file not in recorded]

    def lock(self, found: Found, by: str, reason: str, *, scheduled: bool) -> list[ExcisionFile]:
        files = []
        for targets in split_targets(found.records):
            file = format_excision(
                Excision(FORMAT, str(uuid.uuid4()), by, reason, self.now(), scheduled, targets)
            )
            self.acts.record(file)
            self._put(file.key, file.data, found.locked_until)
            files.append(file)
        return files

    def remove(
        self,
        files: Collection[ExcisionFile],
        found: Found,
        selector: Selector | None,
        advance: Callable[[int], None] = lambda _: None,
    ) -> tuple[list[ExcisionFile], list[int]]:
        """Returns the excisions that are now finished, and broker times that enclose their records."""
        removal = Removal(self.archive, self.open_content, self.register, found.receipt, self.now)
        records: dict[Place, Offsets] = defaultdict(Offsets)
        for file in files:
            for target in file.excision.targets:
                records[target.place] |= Offsets.parse(target.offsets)
        gone = set()
        for place in sorted(records):
            if removal.remove(*place, records[place]):
                gone.add(place)
            advance(1)
        if selector and selector.searches_orphans:
            for partition, searched in found.searched.items():
                removal.sweep(
                    partition, searched, lambda content: selector.takes_from_orphan(content.headers)
                )
        finished = [file for file in files if all(target.place in gone for target in file.excision.targets)]
        return finished, removal.times_ms

    def mark(self, finished: Collection[ExcisionFile]) -> None:
        for file in finished:
            self._put(_marker(file), b"", None)

    def _put(self, key: str, data: bytes, at_least_until: datetime | None) -> None:
        store, until = self.archive.store, self.now().replace(microsecond=0) + timedelta(self.retain_days, 1)
        if store.put(key, data, retain_until=max(until, at_least_until or until), over=None):
            return
        # Either an earlier try of this write got through, or somebody put something else there first.
        copies = (
            store.get(key, version)
            for version in history_of(store, key).versions
            if version.size == len(data)
        )
        if not any(copy and copy.data == data for copy in copies):
            raise UnavailableError(f"Something else wrote to {key}.", fix="Run this again.")


def _marker(file: ExcisionFile) -> str:
    return f"{EXCISIONS}{file.sha256}{FINISHED}"
