"""A workspace comes back exactly, and the store keeps to its limit and survives a kill."""

import os
import random
import shutil
import stat
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from sealtrail.errors import FormatError, NotFoundError
from sealtrail.snapshots import NO_ROOM, CallRecord, SnapshotStore, scan
from sealtrail.stack.programs import from_conda_forge

NAMES = ["a", "A", "b c", ".env", ".gitignore", "%details", "%", "git~1", "é\udcff", "-r\n", "x.y", "x"]


def state(root):
    """All that a snapshot promises to keep, read without any of its code."""
    found, first_paths = {".": root.lstat().st_mode}, {}
    for path in sorted(Path(folder, name) for folder, a, b in os.walk(root) for name in a + b):
        info, name = path.lstat(), str(path.relative_to(root))
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[name] = (info.st_mode, content, first_paths.setdefault(info.st_ino, name))
    return found


def disturb(root, rng, steps):
    for _ in range(steps):
        folders = sorted(Path(folder) for folder, _, _ in os.walk(root))
        files = sorted(p for f in folders for p in f.iterdir() if stat.S_ISREG(p.lstat().st_mode))
        path, choice = rng.choice(folders) / rng.choice(NAMES), rng.randrange(9)
        if choice == 0 and files:
            rng.choice(files).chmod(rng.choice([0o600, 0o755, 0o4711, 0o664]))
        elif choice == 1 and files:
            with rng.choice(files).open("r+b") as file:  # in place, and often with the same size
                file.write(rng.randbytes(2))
        elif choice == 2:
            rng.choice(folders).chmod(rng.choice([0o700, 0o2775, 0o755]))
        elif os.path.lexists(path):
            shutil.rmtree(path) if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()
        elif choice in (3, 4):
            path.mkdir()
        elif choice == 5:
            path.symlink_to(rng.choice(["..", "nowhere", root.parent / "outside"]))
        elif choice == 6:
            path.hardlink_to(rng.choice(files)) if files and rng.randrange(4) else os.mkfifo(path)
        else:
            path.write_bytes(rng.choice([b"", b"one\r\ntwo\r\n", rng.randbytes(20)]))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "a").write_text("not the agent's")
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def store_of(root, max_bytes=1 << 30, left_out=()):
    return SnapshotStore(root.parent / "state", root, left_out, max_bytes)


def take(root, session="s", **options):
    with store_of(root, **options).locked() as store:
        snapshot = store.take(keep=store.first_snapshot("agent", session))
        store.begin(CallRecord(os.urandom(8).hex(), "agent", session, "tool", snapshot.id))
        return snapshot


def go_back(root, snapshot, **options):
    with store_of(root, **options).locked() as store:
        now = store.take(keep=[snapshot.id])
        store.plan(now.id, snapshot.id)
        store.restore(now.id, snapshot.id)
        return now


def git(folder, *args):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args]
    return subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def has_git(monkeypatch):
    if not shutil.which("git"):
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{from_conda_forge('git', '2') / 'bin'}")


@pytest.mark.parametrize("seed", range(12))
def test_any_snapshot_comes_back_exactly_and_nothing_outside_changes(root, seed):
    rng, outside, history = random.Random(seed), state(root.parent / "outside"), []
    for _ in range(4):
        disturb(root, rng, 25)
        history.append((take(root), state(root)))
    for snapshot, expected in rng.sample(history, 4):
        go_back(root, snapshot)
        assert (state(root), take(root).id) == (expected, snapshot.id)
    assert state(root.parent / "outside") == outside


def test_a_file_rewritten_with_its_old_size_and_time_is_noticed(root, monkeypatch):
    monkeypatch.setattr(scan, "is_settled", lambda *_: True)  # as if the file were old
    (file := root / "a").write_text("one")
    first, before = take(root), file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("two")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    go_back(root, first)
    assert file.read_text() == "one"


def test_a_hard_link_to_a_file_outside_is_not_written_through(root):
    (root / "a").write_text("mine")
    first = take(root)
    (root / "a").unlink()
    (root / "a").hardlink_to(root.parent / "outside" / "a")
    go_back(root, first)
    assert [(root / "a").read_text(), (root.parent / "outside" / "a").read_text()] == [
        "mine",
        "not the agent's",
    ]


def test_a_deleted_workspace_comes_back_with_its_repositories_and_git_reads_the_store(root, has_git):
    for folder in (root, root / "vendor"):
        git(root.parent, "init", "-q", folder)
        (folder / "a").write_text("one\r\n")
    git(root, "add", "a")
    git(root, "commit", "-qm", "first")
    first, expected = take(root), state(root)
    shutil.rmtree(root)
    emptied = go_back(root, first)
    assert state(root) == expected
    git(store_of(root).folder, "fsck", "--strict")
    assert "+one" in git(store_of(root).folder, "diff", emptied.id[:12], first.id[:12])


def test_the_users_index_and_commits_stay_while_hooks_and_lost_objects_go_back(root, has_git):
    git(root, "init", "-q")
    (root / "a").write_text("one")
    git(root, "add", "a")
    git(root, "commit", "-qm", "first")
    first, lost = take(root), git(root, "rev-parse", "HEAD:a").strip()
    (root / "a").write_text("two")
    git(root, "commit", "-qam", "second")
    (root / ".git/objects" / lost[:2] / lost[2:]).unlink()
    (root / ".git/hooks/pre-commit").write_text("planted")
    index = (root / ".git/index").stat()
    go_back(root, first)
    assert (root / ".git/index").stat().st_ctime_ns == index.st_ctime_ns
    assert not (root / ".git/hooks/pre-commit").exists()
    assert [git(root, "show", f"{commit}:a") for commit in ("HEAD~", "HEAD")] == ["one", "two"]
    assert (root / "a").read_text() == "one"


def test_files_that_are_left_out_are_neither_saved_nor_removed(root):
    options = {"left_out": [root / "new" / "approvals.db"]}
    first = take(root, **options)
    (root / "new").mkdir()
    (root / "new" / "approvals.db").write_text("consumed")
    (root / "new" / "other").write_text("x")
    go_back(root, first, **options)
    assert sorted(state(root)) == [".", "new", "new/approvals.db"]


def test_an_ordinary_user_gets_back_what_was_made_unreadable():
    with tempfile.TemporaryDirectory() as name:
        root = Path(name, "work")
        if os.geteuid() == 0:
            os.chown(name, 65534, 65534)

        def story():
            if os.geteuid() == 0:
                os.setuid(65534)
            (root / "d").mkdir(parents=True)
            (root / "d" / "a").write_text("one")
            (root / "d").chmod(0o555)
            first, expected = take(root), state(root)
            (root / "d" / "a").write_text("two")
            (root / "new" / "deep").mkdir(parents=True)
            for path in ("d/a", "d", "new/deep", "new", "."):
                (root / path).chmod(0)
            assert go_back(root, first).unsaved == {}
            assert state(root) == expected
            (root / "d").chmod(0o755)

        assert in_child(story) == 0


def in_child(work):
    if (pid := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def test_the_store_keeps_to_its_limit_and_gives_up_a_sessions_first_snapshot_last(root):
    rng, limit, taken = random.Random(0), {"max_bytes": 100_000}, []
    for _ in range(20):
        (root / "a").write_bytes(rng.randbytes(20_000))
        taken.append((take(root, **limit), state(root)))
        stored = (store_of(root).folder / "objects").glob("*/*")
        assert sum(path.stat().st_size for path in stored) < 101_000
    with pytest.raises(NotFoundError, match="max_snapshot_bytes"):
        go_back(root, taken[1][0], **limit)
    go_back(root, taken[0][0], **limit)
    assert state(root) == taken[0][1]


def test_what_is_too_large_or_too_deep_to_save_is_named_and_can_still_be_removed(root):
    first = take(root, max_bytes=100_000)
    (root / "huge").write_bytes(bytes(200_000))
    root.joinpath(*"d" * (scan.MAX_DEPTH + 5)).mkdir(parents=True)
    unsaved = go_back(root, first, max_bytes=100_000).unsaved
    assert (unsaved["huge"], len(unsaved), list(root.iterdir())) == (NO_ROOM, 2, [])


def test_a_damaged_snapshot_is_refused_before_anything_changes(root):
    (root / "a").write_bytes(random.Random(0).randbytes(5000))
    first = take(root)
    (root / "a").write_text("two")
    largest = max((store_of(root).folder / "objects").glob("*/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-100])
    with pytest.raises(FormatError, match="damaged"):
        go_back(root, first)
    assert (root / "a").read_text() == "two"


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_a_store_that_still_restores(root):
    """The child dies just before its nth change to a file, while it makes room, snapshots and restores."""
    rng, limit = random.Random(1), {"max_bytes": 16_000}
    disturb(root, rng, 12)
    first, expected = take(root, **limit), state(root)

    def dies_at(step):
        def count(event, args):
            nonlocal step
            writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
            changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.link")
            if (writes or changes) and (step := step - 1) < 0:
                os._exit(9)

        sys.addaudithook(count)
        go_back(root, first, **limit)

    for step in range(200):
        disturb(root, random.Random(2), 12)
        (root / "big").write_bytes(rng.randbytes(6000))
        code = in_child(lambda step=step: dies_at(step))
        go_back(root, first, **limit)
        assert (state(root), code in (0, 9)) == (expected, True)
        if code == 0:
            break
    assert 20 < step < 199


def test_a_store_of_version_1_is_found_and_restores(root):
    assert SnapshotStore(Path(), Path("/srv/project"), (), 1).folder == Path("snapshots-v1/4f3f91f6b0b47e3b")
    with tarfile.open(Path(__file__).parents[1] / "samples/snapshots-v1.tar.gz") as sample:
        sample.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        sample.extractall(store_of(root).folder)
    with store_of(root).locked() as store:
        first, second = store.calls_of("coder-01", "sess-42")
        assert (first.call_id, first.folder) == ("call-1", "/srv/project")
        assert [change.path for change in store.changes(first.snapshot, second.snapshot)] == ["link"]
        store.restore(store.take().id, first.snapshot)
    found = state(root)
    assert found["src/run.sh"][:2] == (0o100750, b"echo hello\r\n")
    assert found["same"] == (0o100600, b"first", "notes")
    assert (found["link"][1], found["empty"][0]) == ("src/run.sh", 0o40700)
    assert found["src/.git/HEAD"][1] == b"ref: refs/heads/main\n"
