"""The newest checkpoint that any trusted sealer has published for each log."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from sealtrail.chain.checkpoint import Checkpoint, Log, parse_checkpoint
from sealtrail.chain.keys import Keyring
from sealtrail.chain.note import Note, parse_note
from sealtrail.errors import FormatError

MAX_WAITING = 10_000  # checkpoints held in memory before their signatures are checked


class Published(NamedTuple):
    checkpoint: Checkpoint
    note: Note

    @property
    def rank(self) -> tuple[int, int]:
        sequence = self.checkpoint.sequence
        return self.checkpoint.size, -1 if sequence is None else sequence


class PublishedCheckpoints:
    def __init__(self) -> None:
        self.newest: dict[Log, Published] = {}

    def take(self, values: Iterable[bytes], keyring: Keyring) -> None:
        """Junk is ignored. Signatures are checked from the largest down, so most never need to be."""
        waiting: dict[Log, list[Published]] = defaultdict(list)
        try:
            for count, value in enumerate(values, 1):
                with suppress(FormatError, UnicodeDecodeError):
                    note = parse_note(value.decode())
                    checkpoint = parse_checkpoint(note.text)
                    waiting[checkpoint.log].append(Published(checkpoint, note))
                if count % MAX_WAITING == 0:
                    self._keep_newest(waiting, keyring)
        finally:  # values that were read will not come again
            self._keep_newest(waiting, keyring)

    def _keep_newest(self, waiting: dict[Log, list[Published]], keyring: Keyring) -> None:
        while waiting:
            log, candidates = waiting.popitem()
            for candidate in sorted(candidates, key=lambda published: published.rank, reverse=True):
                if log in self.newest and candidate.rank <= self.newest[log].rank:
                    break
                with suppress(FormatError):
                    if candidate.note.signers(keyring):
                        self.newest[log] = candidate
