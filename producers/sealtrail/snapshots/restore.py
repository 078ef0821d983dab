"""Turns a workspace from one snapshot into another."""

import os
import shutil
import stat
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from sealtrail.snapshots.folders import opened
from sealtrail.snapshots.objects import Objects
from sealtrail.snapshots.trees import Entry, Listing, read_tree, write_tree

_DRAFT = ".sealtrail-restoring"


def sparing_history(objects: Objects, now: Entry, wanted: Entry) -> Entry:
    """`wanted`, but the workspace's own repository keeps its index, branches and commits as they are now.

    Its hooks and settings go back, since they run programs, and so do objects that it has lost. A repository
    that has been destroyed comes back whole.
    """
    top = read_tree(objects, wanted)
    repository = read_tree(objects, now).get(".git")
    present, earlier = read_tree(objects, repository), read_tree(objects, top.get(".git"))
    if not (repository and earlier and {"HEAD", "objects", "refs"} <= present.keys()):
        return wanted
    for name in ("hooks", "config"):
        present.pop(name, None)
        if name in earlier:
            present[name] = earlier[name]
    present["objects"] = _with_lost_files(objects, present["objects"], earlier.get("objects"))
    top[".git"] = replace(repository, oid=write_tree(objects, present))
    return replace(wanted, oid=write_tree(objects, top))


def _with_lost_files(objects: Objects, now: Entry, earlier: Entry | None) -> Entry:
    if now == earlier or not (now.is_folder and now.oid):
        return now
    listing = read_tree(objects, now)
    for name, entry in read_tree(objects, earlier).items():
        if name not in ("info", "multi-pack-index"):  # these describe the other files, and may be out of date
            listing[name] = _with_lost_files(objects, listing[name], entry) if name in listing else entry
    return replace(now, oid=write_tree(objects, listing))


def restore(objects: Objects, workspace: str, now: Entry, wanted: Entry) -> None:
    """`now` is a snapshot that was just taken. After a kill, take another and restore again."""
    with opened(workspace, None, now.mode, stat.S_IRWXU) as root:
        _Restorer(objects, root).fill(root, read_tree(objects, now), read_tree(objects, wanted))
    os.chmod(workspace, stat.S_IMODE(wanted.mode))


class _Restorer:
    def __init__(self, objects: Objects, root: int) -> None:
        self._objects, self._root = objects, root

    def fill(self, folder: int, now: Listing, wanted: Listing) -> None:
        # Removals come first: on some file systems `a` and `A` are one name.
        for name, old in now.items():
            new = wanted.get(name)
            if new is None or (new.oid and old != new and not (old.is_folder and new.is_folder and old.oid)):
                self._remove(folder, name, old)
        for name, new in sorted(wanted.items()):
            if new.oid and new != now.get(name):
                if new.is_folder:
                    self._put_folder(folder, name, now.get(name), new)
                else:
                    self._put_file(folder, name, new)

    def _remove(self, folder: int, name: str, old: Entry) -> None:
        with suppress(FileNotFoundError):
            if not old.is_folder:
                os.unlink(name, dir_fd=folder)
            elif not old.oid:
                shutil.rmtree(name, dir_fd=folder)
            else:
                with opened(name, folder, old.mode, stat.S_IRWXU) as inner:
                    self.fill(inner, read_tree(self._objects, old), {})
                    left = os.listdir(inner)  # files that snapshots leave out, such as the guard's own
                if not left:
                    os.rmdir(name, dir_fd=folder)

    def _put_folder(self, folder: int, name: str, old: Entry | None, new: Entry) -> None:
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=folder)
        mode = stat.S_IFDIR | stat.S_IMODE(os.lstat(name, dir_fd=folder).st_mode)
        with opened(name, folder, mode, stat.S_IRWXU) as inner:
            self.fill(inner, read_tree(self._objects, old), read_tree(self._objects, new))
            kept_open = os.dup(inner)
        os.fchmod(kept_open, stat.S_IMODE(new.mode))
        os.close(kept_open)

    def _put_file(self, folder: int, name: str, new: Entry) -> None:
        """Always a new file: writing into the old one would also change its hard links outside."""
        if stat.S_ISLNK(new.mode):
            os.symlink(self._objects.read(new.oid), name, dir_fd=folder)
        elif not stat.S_ISREG(new.mode):
            os.mknod(name, new.mode, dir_fd=folder)
            os.chmod(name, stat.S_IMODE(new.mode), dir_fd=folder)
        elif not (new.same_as and self._link(os.fsdecode(new.same_as), folder, name)):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(_DRAFT, flags, 0o600, dir_fd=folder), "wb") as file:
                file.writelines(self._objects.chunks(new.oid))
                file.flush()
                os.fchmod(file.fileno(), stat.S_IMODE(new.mode))
            os.rename(_DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)

    def _link(self, first_path: str, folder: int, name: str) -> bool:
        *parents, first_name = first_path.split("/")
        with suppress(OSError), ExitStack() as stack:
            source = self._root
            for parent in parents:
                source = stack.enter_context(opened(parent, source, stat.S_IFDIR, 0))
            os.link(first_name, name, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
            return True
        return False
