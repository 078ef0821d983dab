"""What the commands that read through the cache share."""

import functools
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click
import platformdirs

from sealtrail.base.times import Span, format_time
from sealtrail.cli.options import workers_option
from sealtrail.cli.output import progress, warn
from sealtrail.cli.reading import accept_option, key_option, location_argument, open_archive, read_accepted
from sealtrail.errors import ConfigError
from sealtrail.query.cache import Cache
from sealtrail.query.session import QuerySession
from sealtrail.reader.archive import Archive

MAX_NAMED_UNDECODABLE = 10

_OPTIONS = [
    location_argument,
    key_option,
    accept_option,
    click.option(
        "--cache",
        "cache_root",
        type=click.Path(file_okay=False, path_type=Path),
        help="Folder for the Parquet cache. Default: your user's cache folder.",
    ),
    click.option("--rebuild", is_flag=True, help="Discard the cache, and verify every segment again."),
    workers_option,
    click.option(
        "--memory-mb",
        type=click.IntRange(128, 1 << 24),
        metavar="MB",
        default=2048,
        show_default=True,
        help="Past this, a query spills to $TMPDIR.",
    ),
]
cached_option = click.option("--cached", is_flag=True, help="Answer from the cache alone, as last checked.")


@dataclass(frozen=True)
class Source:
    location: str | None
    key_files: tuple[Path, ...]
    accept_file: Path | None
    cache_root: Path | None
    rebuild: bool
    workers: int | None
    memory_mb: int

    def archive(self, retain_days: int | None = None) -> Archive:
        accepted = read_accepted(self.accept_file)
        return open_archive(self.location, self.key_files, retain_days=retain_days, accepted_ids=accepted)

    @contextmanager
    def tables(
        self, archive: Archive, span: Span, *, cached: bool = False, output: Path | None = None
    ) -> Iterator[QuerySession]:
        if cached and self.rebuild:
            raise click.UsageError("--rebuild reads the archive and --cached does not. Choose one.")
        root = self.cache_root or platformdirs.user_cache_path("sealtrail") / "tables"
        cache = Cache(root, archive, self.workers, self.memory_mb)
        if cached:
            snapshot = cache.as_it_is(span)
            warn(f"From the cache alone. The archive was last checked at {format_time(snapshot.checked_at)}.")
        else:
            with progress("Verifying new segments") as advance:
                snapshot = cache.refresh(span, advance, rebuild=self.rebuild)
        for named in snapshot.undecodable_named[:MAX_NAMED_UNDECODABLE]:
            warn(named)
        if snapshot.undecodable > MAX_NAMED_UNDECODABLE:
            warn(f"In all {snapshot.undecodable:,} records are undecodable. `sealtrail cat` names each.")
        if not snapshot.files:
            warn("No event is sealed in that range of the broker's time.")
        with QuerySession(snapshot, self.memory_mb, output=output) as tables:
            yield tables


def source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds LOCATION and the options for reading it, which reach the command as `source`."""

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        source = Source(**{field.name: given.pop(field.name) for field in fields(Source)})
        command(source=source, **given)

    decorated: Callable[..., None] = gathered
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def write_page(path: Path, html: Iterable[str]) -> None:
    """The page goes to `path` only once it is whole."""
    try:
        with tempfile.TemporaryFile() as draft:
            draft.writelines(part.encode() for part in html)
            draft.seek(0)
            with path.open("wb") as page:
                shutil.copyfileobj(draft, page)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}.", fix="Name a file in a folder that exists."
        ) from None
    warn(f"Wrote {path}.")
