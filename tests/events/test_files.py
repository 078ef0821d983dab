import threading

import pytest

from sealtrail.base.files import file_lock, write_atomically


def test_a_file_is_replaced_whole_with_the_mode_asked_for(tmp_path):
    (path := tmp_path / "state").write_bytes(b"old")
    with path.open("rb") as reader:
        write_atomically(path, b"new", 0o600)
        assert reader.read() == b"old"
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_failed_write_leaves_no_draft(tmp_path):
    (folder := tmp_path / "taken").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(folder, b"new")
    assert list(tmp_path.iterdir()) == [folder]


def test_a_lock_keeps_the_next_one_waiting(tmp_path):
    entered = threading.Event()

    def enter():
        with file_lock(tmp_path / "lock"):
            entered.set()

    with file_lock(tmp_path / "lock"):
        threading.Thread(target=enter).start()
        assert not entered.wait(0.1)
    assert entered.wait(10)
