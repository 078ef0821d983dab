"""One workspace's snapshots, the calls that they belong to, and the limit on their size."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from sealtrail.base.files import file_lock, write_atomically
from sealtrail.errors import ConflictError, NotFoundError, UnavailableError
from sealtrail.snapshots.objects import Objects
from sealtrail.snapshots.restore import restore, sparing_history
from sealtrail.snapshots.scan import NO_ROOM, Cache, Scan
from sealtrail.snapshots.trees import (
    FOLDER_MODE,
    Change,
    Entry,
    differences,
    reachable,
    read_tree,
    write_tree,
)

KEEP_SECONDS = 90 * 86_400  # for the record of a call, after its session's last
_ROOT = "workspace"  # a snapshot is a tree with this one entry, so that the folder's own mode is kept
_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS calls (
    call_id TEXT PRIMARY KEY, agent_id, session_id, tool_name, snapshot, folder, undo_on_failure, began, ended
);
CREATE INDEX IF NOT EXISTS by_session ON calls (agent_id, session_id);
"""
# When room is needed these are given up last: each session's first snapshot, newest session first.
_BY_WORTH = """
SELECT snapshot FROM calls
ORDER BY rowid > min(rowid) OVER (PARTITION BY agent_id, session_id), rowid DESC
"""


class CallRecord(NamedTuple):
    call_id: str
    agent_id: str
    session_id: str
    tool_name: str
    snapshot: str = ""  # taken before the call
    folder: str = ""  # where the workspace's path led then
    undo_on_failure: bool = False
    began: float = 0
    ended: float | None = None


class Snapshot(NamedTuple):
    id: str
    unsaved: dict[str, str]  # why, by path


class _Summary(msgspec.Struct, array_like=True):
    """It is removed while a scan runs. If it is missing, the store is counted and all is read again."""

    used_bytes: int
    cache: Cache


class SnapshotStore:
    """Use it inside `with store.locked()`."""

    def __init__(self, state_dir: Path, workspace: Path, left_out: Collection[Path], max_bytes: int) -> None:
        name = os.path.join(os.path.realpath(workspace.parent), workspace.name)
        self.folder = state_dir / "snapshots-v1" / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
        self.workspace = os.path.realpath(name)
        self._left_out = {os.path.relpath(os.path.realpath(path), self.workspace) for path in left_out}
        self._max_bytes = max_bytes

    @contextmanager
    def locked(self) -> Iterator["SnapshotStore"]:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (
                file_lock(self.folder / "lock", "another snapshot of this workspace"),
                closing(sqlite3.connect(self.folder / "calls.sqlite", isolation_level=None)) as self._calls,
            ):
                self._calls.executescript(_SCHEMA)
                self._objects = Objects(self.folder)
                yield self
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise UnavailableError(
                f"The snapshots of {self.workspace} cannot be used ({cause}).",
                fix=f"Check the permissions and free space there and in {self.folder}.",
            ) from None

    def take(self, keep: Collection[str] = ()) -> Snapshot:
        """If room is needed it gives up old snapshots, but none of `keep`."""
        snapshot = self._scan()
        if NO_ROOM in snapshot.unsaved.values():
            self._make_room([snapshot.id, *keep])
            snapshot = self._scan()
        return snapshot

    def begin(self, call: CallRecord) -> None:
        """Notes that `call.snapshot` was taken before this call."""
        row = call._replace(folder=self.workspace, began=time.time())
        self._calls.execute("INSERT OR REPLACE INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", _storable(row))

    def end(self, call_id: str) -> CallRecord | None:
        self._calls.execute("UPDATE calls SET ended = ? WHERE call_id = ?", (time.time(), call_id))
        return next(iter(self._select("call_id = ?", call_id)), None)

    def ran_beside_another(self, call: CallRecord) -> bool:
        """A call that never ended, as after a crash, counts only if it began later."""
        return bool(self._select("call_id != ? AND coalesce(ended, began) > ?", call.call_id, call.began))

    def calls_of(self, agent_id: str, session_id: str | None = None) -> list[CallRecord]:
        """Oldest first."""
        if session_id is None:
            return self._select("agent_id = ?", agent_id)
        return self._select("agent_id = ? AND session_id = ?", agent_id, session_id)

    def first_snapshot(self, agent_id: str, session_id: str) -> list[str]:
        query = "SELECT snapshot FROM calls WHERE agent_id = ? AND session_id = ? ORDER BY rowid LIMIT 1"
        return [row[0] for row in self._calls.execute(query, _storable((agent_id, session_id)))]

    def has(self, snapshot: str) -> bool:
        return self._ref(snapshot).exists()

    def changes(self, before: str, after: str) -> list[Change]:
        return [change for change, _ in differences(self._objects, self._root(before), self._root(after))]

    def plan(self, now: str, wanted: str) -> list[Change]:
        """What `restore` would change. It raises if the store has lost any of what that needs."""
        current = self._root(now)
        planned = list(differences(self._objects, current, self._target(current, wanted)))
        for _, entry in planned:
            for _ in self._objects.chunks(entry.oid) if entry and entry.oid else ():
                pass
        return [change for change, entry in planned if entry is None or entry.oid]

    def restore(self, now: str, wanted: str) -> None:
        """`now` must have been taken under this lock."""
        os.makedirs(self.workspace, exist_ok=True)
        current = self._root(now)
        restore(self._objects, self.workspace, current, self._target(current, wanted))

    def check_folder(self, call: CallRecord) -> None:
        if call.folder != _storable([self.workspace])[0]:
            raise ConflictError(
                f"The workspace was {call.folder}, and its path now leads to {self.workspace}.",
                fix="Remove the symbolic link that is in its place.",
            )

    def _target(self, now: Entry, wanted: str) -> Entry:
        return sparing_history(self._objects, now, self._root(wanted))

    def _root(self, snapshot: str) -> Entry:
        if not self.has(snapshot):
            raise NotFoundError(
                f"The snapshot {snapshot[:12]} was given up to stay under guard.max_snapshot_bytes.",
                fix="Choose a later call, and raise that setting.",
            )
        return read_tree(self._objects, Entry(FOLDER_MODE, snapshot))[_ROOT]

    def _scan(self) -> Snapshot:
        objects = self._objects
        with self._summary() as summary:
            scan = Scan(objects, summary.cache, self._left_out, self._max_bytes - summary.used_bytes)
            exists = os.path.isdir(self.workspace)
            root = scan.run(self.workspace) if exists else Entry(FOLDER_MODE, write_tree(objects, {}))
            snapshot, summary.cache = write_tree(objects, {_ROOT: root}), scan.cache
            if not self.has(snapshot):
                write_atomically(self._ref(snapshot), f"{snapshot}\n".encode())
        return Snapshot(snapshot, scan.unsaved)

    def _make_room(self, keep: Collection[str]) -> None:
        """Keeps `keep`, and of the others what fits into half the limit. The last scan must be in `keep`."""
        objects, kept, marked = self._objects, set[str](), set[str]()
        with self._summary() as summary:
            summary.used_bytes = 0
            for snapshot in dict.fromkeys([*keep, *(row[0] for row in self._calls.execute(_BY_WORTH))]):
                added = list(reachable(objects, snapshot, marked)) if self.has(snapshot) else []
                size = sum(map(objects.size_of, added))
                if snapshot not in keep and summary.used_bytes + size > self._max_bytes / 2:
                    marked.difference_update(added)
                    break
                kept.add(snapshot)
                summary.used_bytes += size
            # Refs go before objects, so that a kill never leaves a snapshot that lacks some.
            for ref in self._ref("any").parent.iterdir():
                if ref.name not in kept:
                    ref.unlink()
            for oid in set(objects.all()) - marked:
                objects.remove(oid)
        self._calls.execute(
            "DELETE FROM calls WHERE (agent_id, session_id) IN "
            "(SELECT agent_id, session_id FROM calls GROUP BY 1, 2 HAVING max(began) < ?)",
            (time.time() - KEEP_SECONDS,),
        )

    @contextmanager
    def _summary(self) -> Iterator[_Summary]:
        objects, file, summary = self._objects, self.folder / "summary", None
        with suppress(FileNotFoundError, msgspec.DecodeError):
            summary = msgspec.msgpack.decode(file.read_bytes(), type=_Summary)
        file.unlink(missing_ok=True)
        summary = summary or _Summary(sum(map(objects.size_of, objects.all())), {})
        objects.added_bytes = 0
        yield summary
        summary.used_bytes += objects.added_bytes
        file.write_bytes(msgspec.msgpack.encode(summary))  # one that a kill cuts short does not decode

    def _select(self, condition: str, *values: object) -> list[CallRecord]:
        rows = self._calls.execute(f"SELECT * FROM calls WHERE {condition} ORDER BY rowid", _storable(values))
        return [CallRecord(*row) for row in rows]

    def _ref(self, snapshot: str) -> Path:
        return self.folder / "refs" / "snapshots" / snapshot


def _storable(values: Collection[object]) -> list[object]:
    """SQLite refuses a lone surrogate, which an agent's id or a file's name may hold."""
    return [v.encode(errors="backslashreplace").decode() if isinstance(v, str) else v for v in values]
