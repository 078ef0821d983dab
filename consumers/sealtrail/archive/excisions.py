"""Finds the excisions in a store. Whether each can be believed is for `chain.excision.standing` to say."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from hashlib import sha256

from sealtrail.archive.store import History, Store
from sealtrail.base.partition import Partition
from sealtrail.chain.excision import (
    EXCISIONS,
    MAX_EXCISION_BYTES,
    ExcisionFile,
    NewerExcisionError,
    Offsets,
    parse_excision,
    parse_excision_key,
)
from sealtrail.errors import FormatError, newer_format

HIDDEN = "it has a delete marker"


class Excisions:
    """Excisions never change, so `refresh` costs one listing and a read of each that is new.

    An excision is locked before any content goes. So a reader that finds content missing refreshes, and only
    then calls it tampering.
    """

    def __init__(self, files: Iterable[ExcisionFile] = ()) -> None:
        self._files: dict[str, ExcisionFile] = {}
        self._targets: dict[tuple[Partition, int], list[tuple[ExcisionFile, str]]] = defaultdict(list)
        self.faults: dict[str, str] = {}  # what is wrong under `excisions/`, by key
        self.locked_until: dict[str, datetime] = {}  # by key, of those that have a COMPLIANCE lock
        for file in files:
            self.add(file)

    @property
    def files(self) -> list[ExcisionFile]:
        """Oldest first."""
        return sorted(self._files.values(), key=lambda file: (file.excision.at, file.sha256))

    def naming(self, partition: Partition, sequence: int) -> list[tuple[ExcisionFile, Offsets]]:
        """The excisions that name records of one manifest, each with the offsets that it names."""
        return [(file, Offsets.parse(text)) for file, text in self._targets.get((partition, sequence), ())]

    def offsets(self, partition: Partition, sequence: int) -> Offsets:
        """All the excised offsets of one manifest."""
        return Offsets(run for _, offsets in self.naming(partition, sequence) for run in offsets.runs)

    def add(self, file: ExcisionFile) -> None:
        if file.key not in self._files:
            self._files[file.key] = file
            for target in file.excision.targets:
                self._targets[target.place].append((file, target.offsets))

    def refresh(self, store: Store) -> "Excisions":
        for history in store.histories(EXCISIONS):
            if history.key not in self._files:
                self._read(store, history)
        return self

    def _read(self, store: Store, history: History) -> None:
        """Takes the version with the right hash, even if it was overwritten or is behind a delete marker."""
        stated = parse_excision_key(history.key)
        if stated is None or not history.versions:  # a stray file, or a marker that expiry left
            return
        if history.delete_markers:
            self.faults[history.key] = HIDDEN
        for version in history.versions:
            if version.size > MAX_EXCISION_BYTES:
                self.faults[history.key] = "a version is too large to be an excision"
            elif stored := store.get(history.key, version):
                try:
                    if sha256(stored.data).hexdigest() != stated:
                        raise FormatError("a version does not have the hash in its name")
                    self.add(parse_excision(stored.data))
                    if until := stored.locked_until:
                        self.locked_until[history.key] = max(until, self.locked_until.get(history.key, until))
                except NewerExcisionError:
                    raise newer_format(history.key) from None
                except FormatError as error:
                    self.faults[history.key] = error.problem


def list_excisions(store: Store) -> Excisions:
    return Excisions().refresh(store)
