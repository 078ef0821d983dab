"""A folder as a git tree, and the difference between two of them.

Git keeps no permissions and refuses the name `.git`. So a name that git could object to gets a `%` before
it, and the file `%details` holds what the tree cannot.
"""

import os
import re
import stat
from collections.abc import Iterator
from typing import Literal

import msgspec

from sealtrail.snapshots.objects import Objects

FOLDER_MODE = stat.S_IFDIR | 0o755
_DETAILS = b"%details"
_ESCAPED = re.compile(rb"%|\.git|git~", re.IGNORECASE)
_TREE_ENTRY = re.compile(rb"([0-7]+) ([^\0]+)\0(.{32})", re.DOTALL)
_PLAIN_MODES = {0o40000: FOLDER_MODE, 0o120000: 0o120777, 0o100644: 0o100644, 0o100755: 0o100755}


class Entry(msgspec.Struct, array_like=True, frozen=True, gc=False):
    mode: int  # with the kind of file
    oid: str  # empty if the content could not be saved
    same_as: bytes = b""  # for a hard link, the file's first path in the workspace

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


Listing = dict[str, Entry]


class Change(msgspec.Struct, frozen=True):
    path: str
    kind: Literal["added", "removed", "changed"]


def write_tree(objects: Objects, listing: Listing) -> str:
    rows, details = [], {}
    for name, entry in listing.items():
        raw = os.fsencode(name)
        mode = _git_mode(entry)
        if entry.mode != _PLAIN_MODES[mode] or entry.same_as or not entry.oid:
            details[raw] = entry
        if entry.oid:
            rows.append((b"%" + raw if _ESCAPED.match(raw) else raw, mode, entry.oid))
    if details:
        rows.append((_DETAILS, 0o100644, objects.add(b"blob", msgspec.msgpack.encode(details))))
    rows.sort(key=lambda row: row[0] + b"/" * (row[1] == 0o40000))  # git's order
    return objects.add(b"tree", b"".join(b"%o %s\0%s" % (m, n, bytes.fromhex(oid)) for n, m, oid in rows))


def read_tree(objects: Objects, entry: Entry | None) -> Listing:
    """Empty for anything but a saved folder."""
    listing: dict[bytes, Entry] = {}
    details: dict[bytes, Entry] = {}
    for mode, name, oid in _rows(objects, entry.oid) if entry and entry.is_folder and entry.oid else ():
        if name == _DETAILS:
            details = msgspec.msgpack.decode(objects.read(oid), type=dict[bytes, Entry])
        else:
            listing[name.removeprefix(b"%")] = Entry(_PLAIN_MODES[mode], oid)
    return {os.fsdecode(name): one for name, one in (listing | details).items()}


def reachable(objects: Objects, tree: str, known: set[str]) -> Iterator[str]:
    """The objects of a tree that are not in `known`, to which it adds them."""
    if tree not in known:
        known.add(tree)
        yield tree
        for mode, _, oid in _rows(objects, tree):
            if mode == 0o40000:
                yield from reachable(objects, oid, known)
            elif oid not in known:
                known.add(oid)
                yield oid


def differences(
    objects: Objects, old: Entry | None, new: Entry | None, path: str = ""
) -> Iterator[tuple[Change, Entry | None]]:
    """Each change from `old` to `new`, with the new entry. A folder's path ends in a slash."""
    either = new or old
    if old == new or either is None:
        return
    if not (old and new and old.is_folder and old.mode == new.mode and old.oid and new.oid):
        shown = f"{path or '.'}/" if either.is_folder else path
        yield Change(shown, "removed" if new is None else "added" if old is None else "changed"), new
    if new and not new.oid:  # nothing is known of what it holds
        return
    before, after = read_tree(objects, old), read_tree(objects, new)
    for name in sorted(before.keys() | after.keys()):
        yield from differences(objects, before.get(name), after.get(name), os.path.join(path, name))


def _rows(objects: Objects, tree: str) -> list[tuple[int, bytes, str]]:
    return [(int(mode, 8), name, oid.hex()) for mode, name, oid in _TREE_ENTRY.findall(objects.read(tree))]


def _git_mode(entry: Entry) -> int:
    if entry.is_folder:
        return 0o40000
    if stat.S_ISLNK(entry.mode):
        return 0o120000
    return 0o100755 if entry.mode & stat.S_IXUSR else 0o100644
