"""Finds the query cache, and takes excised content out of it. This needs none of the query extra."""

from pathlib import Path

import platformdirs

from sealtrail.errors import UnavailableError
from sealtrail.reader import Archive
from sealtrail.reader.copies import drop_excised


def default_cache_root() -> Path:
    return platformdirs.user_cache_path("sealtrail") / "tables"


def purge_cache(archive: Archive, cache_root: Path | None = None) -> int:
    """Deletes the cache's files that hold content which an excision names, and counts them."""
    root = cache_root or default_cache_root()
    archive.excisions.refresh()
    try:
        return drop_excised(root, archive)
    except OSError as error:
        raise UnavailableError(
            f"Cannot take excised content out of the cache in {root}: {error.strerror}.",
            fix="Delete that folder.",
        ) from None
