"""Goes through an archive's partitions, several at a time: the work is all waiting for S3."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from sealtrail.archive.manifests import Manifests, partitions_in
from sealtrail.archive.store import Store
from sealtrail.chain.keys import Keyring
from sealtrail.errors import ConfigError

THREADS = 8  # below boto3's ten connections
T = TypeVar("T")


class Sweep:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store, self._keyring = store, keyring
        self._stopped = threading.Event()

    def run(self, work: Callable[[Manifests, int], None]) -> None:
        """Give `work` each chain and its newest sequence number. One that fails holds up no other."""
        waiting, errors = iter(partitions_in(self._store)), list[Exception]()

        def serve() -> None:
            while not self._stopped.is_set() and (partition := next(waiting, None)):
                try:
                    chain = Manifests(self._store, partition, self._keyring)
                    work(chain, _newest(chain))
                except Exception as error:  # raised below, in the caller's thread
                    errors.append(error)

        # Not an executor's: a process waits for those, and a sealer must be able to stop in mid-sweep.
        threads = [threading.Thread(target=serve, daemon=True) for _ in range(THREADS)]
        self._stopped.clear()
        for thread in threads:
            thread.start()
        try:
            for thread in threads:
                thread.join()
        finally:
            self._stopped.set()
            for thread in threads:
                thread.join()
        if errors:
            raise errors[0]

    def until_stopped(self, items: Iterable[T]) -> Iterator[T]:
        """After Ctrl-C, ends the work on a partition at its next item."""
        for item in items:
            if self._stopped.is_set():
                raise InterruptedError
            yield item


def _newest(chain: Manifests) -> int:
    if head := chain.head():
        return head.manifest.sequence
    if chain.first(0, 1 << 62, lambda slot: any(candidate.signed for candidate in slot.candidates)):
        raise ConfigError(
            f"No manifest of {chain.partition} is signed by a trusted key, so what a hold covers there "
            "is not known.",
            fix="Give the sealers' public keys with --key or archive.public_key_file, then run `sealtrail "
            "hold apply`.",
        )
    return -1
