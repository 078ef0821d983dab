"""Stores a workspace as it is now. It reads only the files whose status has changed since the last scan."""

import os
import stat
import time
from collections.abc import Collection

from msgspec import Struct

from sealtrail.base.files import is_settled
from sealtrail.errors import ConflictError
from sealtrail.snapshots.folders import opened
from sealtrail.snapshots.objects import Objects
from sealtrail.snapshots.trees import Entry, Listing, write_tree

MAX_DEPTH = 100
MAX_ENTRIES = 2_000_000
NO_ROOM = "there is no room for it under guard.max_snapshot_bytes"


class Seen(Struct, array_like=True, gc=False):
    entry: Entry
    status: tuple[int, int, int, int] | None  # None if it must be read again


class SeenFolder(Struct, array_like=True, gc=False):
    tree: str
    names: dict[bytes, Seen]


Cache = dict[bytes, SeenFolder]  # by the folder's path


class Scan:
    def __init__(self, objects: Objects, earlier: Cache, left_out: Collection[str], room_bytes: int) -> None:
        """`left_out` are paths relative to the workspace."""
        self.cache: Cache = {}
        self.unsaved: dict[str, str] = {}  # why, by path
        self._objects, self._earlier, self._left_out = objects, earlier, left_out
        self._full_at = objects.added_bytes + room_bytes
        self._first_paths: dict[tuple[int, int], bytes] = {}
        self._entries = 0
        self._started_ns = time.time_ns()

    def run(self, workspace: str) -> Entry:
        mode = os.lstat(workspace).st_mode
        return Entry(mode, self._folder(workspace, None, mode, ""))

    def _folder(self, name: str, parent: int | None, mode: int, prefix: str) -> str:
        key = os.fsencode(prefix)
        earlier = self._earlier.get(key) or SeenFolder("", {})
        names: dict[bytes, Seen] = {}
        with opened(name, parent, mode, stat.S_IRUSR | stat.S_IXUSR) as folder:
            children = sorted(os.listdir(folder))
            self._count(len(children))
            for child in children:
                raw = os.fsencode(child)
                if prefix + child not in self._left_out and (
                    seen := self._look(child, folder, prefix, earlier.names.get(raw))
                ):
                    names[raw] = seen
        if earlier.tree and names == earlier.names:
            self.cache[key] = earlier
        else:
            listing: Listing = {os.fsdecode(raw): seen.entry for raw, seen in names.items()}
            self.cache[key] = SeenFolder(write_tree(self._objects, listing), names)
        return self.cache[key].tree

    def _look(self, name: str, folder: int, prefix: str, earlier: Seen | None) -> Seen | None:
        """None if it has gone meanwhile."""
        try:
            info = os.lstat(name, dir_fd=folder)
            mode, same_as = info.st_mode, b""
            if info.st_nlink > 1 and stat.S_ISREG(mode):
                path = os.fsencode(prefix + name)
                first = self._first_paths.setdefault((info.st_dev, info.st_ino), path)
                same_as = first if first != path else b""
            status = (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
            if earlier and earlier.status == status and earlier.entry.same_as == same_as:
                return earlier
            oid = self._save(name, folder, info, prefix + name)
        except FileNotFoundError:
            return None
        settled = oid and not stat.S_ISDIR(mode) and is_settled(info, self._started_ns)
        return Seen(Entry(mode, oid, same_as), status if settled else None)

    def _save(self, name: str, folder: int, info: os.stat_result, path: str) -> str:
        mode = info.st_mode
        try:
            if stat.S_ISDIR(mode):
                if path.count("/") < MAX_DEPTH:
                    return self._folder(name, folder, mode, f"{path}/")
                why = f"it lies more than {MAX_DEPTH} folders deep"
            elif stat.S_ISREG(mode):
                with opened(name, folder, mode, stat.S_IRUSR) as file:
                    room = self._full_at - self._objects.added_bytes
                    if oid := self._objects.add_file(file, info.st_size, room):
                        return oid
                why = NO_ROOM
            else:  # a pipe or a socket has no content
                target = os.readlink(name, dir_fd=folder) if stat.S_ISLNK(mode) else ""
                return self._objects.add(b"blob", os.fsencode(target))
        except PermissionError:
            why = "this user may not read it"
        self.unsaved[path] = why
        return ""

    def _count(self, entries: int) -> None:
        self._entries += entries
        if self._entries > MAX_ENTRIES:
            raise ConflictError(
                f"The workspace has more than {MAX_ENTRIES:,} files.", fix="Choose a smaller workspace."
            )
