import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sealtrail.stack import programs


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_cache_root", lambda: tmp_path / "cache")


def test_an_interrupted_fetch_is_redone_from_nothing():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        programs.cached("tool", "a tool", interrupted)
    folder = programs.cached("tool", "a tool", lambda folder: (folder / "whole").touch())

    assert (folder / "whole").exists()
    assert not (folder / "half").exists()


def test_fetches_at_the_same_time_download_once():
    downloads = []

    def slow(folder):
        downloads.append(folder)
        time.sleep(0.2)
        (folder / "tool").touch()

    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda _: (programs.cached("tool", "a tool", slow) / "tool").exists(), range(4))

    assert all(found)
    assert len(downloads) == 1
