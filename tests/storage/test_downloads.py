import os

import pytest

from greenflag.storage import downloads


@pytest.fixture(autouse=True)
def small_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GREENFLAG_CACHE", str(tmp_path))
    monkeypatch.setenv("GREENFLAG_CACHE_GB", "0.0000025")


def fetch(name, size=1000):
    return downloads.fetch(name, lambda file: file.write(b"x" * size))


def test_the_least_recently_used_copy_goes_first():
    os.utime(fetch("a"), (1, 1))
    os.utime(fetch("b"), (2, 2))
    downloads.fetch("a", lambda file: pytest.fail("downloaded twice"))
    fetch("c")
    assert [name for name in "abc" if downloads.find(name)] == ["a", "c"]


def test_a_file_larger_than_the_cache_is_still_delivered():
    assert fetch("huge", 9000).stat().st_size == 9000


def test_a_failed_download_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        downloads.fetch("a", lambda file: file.write(b"half") / 0)
    assert list((tmp_path / "downloads").iterdir()) == []
