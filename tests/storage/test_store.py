import errno
import multiprocessing
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from greenflag.storage.errors import Missing, StorageError, Unsupported
from greenflag.storage.store import open_store, split_location


def exercise(store):
    odd = "a b/ü%20+#[x]*.csv"
    for key in ("b/2", "b/1", "b.txt", "bb/1", odd):
        store.write(key, key.encode())
    assert [entry.key for entry in store.list()] == [odd, "b.txt", "b/1", "b/2", "bb/1"]
    assert [(entry.key, entry.size) for entry in store.list("b")] == [("b/1", 3), ("b/2", 3)]
    assert [entry.key for entry in store.list("b", after="b/1")] == ["b/2"]
    assert list(store.list("nothing")) == []
    assert store.read(odd) == store.local_path(odd).read_bytes() == odd.encode()
    assert [store.read("b.txt", 1, 2), store.read("b.txt", 3), store.read("b.txt", 9, 2)] == [
        b".t",
        b"xt",
        b"",
    ]

    assert store.put_if_absent("once", b"first")
    assert not store.put_if_absent("once", b"second")
    assert store.read("once") == b"first"

    store.delete(["b/1", "never-there"])
    assert store.stat("b/1") is None
    assert store.stat("b") is None
    for read in (store.read, store.open, store.local_path):
        with pytest.raises(Missing, match="b/1"):
            read("b/1")

    block = random.Random(0).randbytes(1 << 20)
    with store.create("big") as file:
        for _ in range(18):
            file.write(block)
        assert store.stat("big") is None
    with store.open("big") as file:
        assert file.seek(-10, os.SEEK_END) == (18 << 20) - 10
        assert file.read() == block[-10:]
        file.seek(5)
        assert file.read(len(block)) == block[5:] + block[:5]
    with store.create("empty"):
        pass
    assert store.read("empty") == b""

    with pytest.raises(KeyError), store.create("broken") as file:
        file.write(block)
        raise KeyError
    assert "broken" not in [entry.key for entry in store.list()]


def test_every_store_behaves_alike(anywhere):
    exercise(pickle.loads(pickle.dumps(open_store(anywhere))))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_keep_working(anywhere):
    store = open_store(anywhere)
    assert store.stat("once") is None
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(exercise, (store,)).get(timeout=120)
    assert store.read("once") == b"first"


def test_one_of_many_racing_puts_wins(anywhere):
    store = open_store(anywhere)
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: store.put_if_absent("key", b"%d" % n), range(8)))
    assert won.count(True) == 1
    assert store.read("key") == b"%d" % won.index(True)


def test_a_changed_file_has_a_new_etag_and_a_new_copy(anywhere):
    store, key = split_location(f"{anywhere}/rows.csv.gz")
    store.write(key, b"old")
    before = store.stat(key).etag
    assert store.local_path(key).read_bytes() == b"old"
    store.write(key, b"newer")
    assert store.stat(key).etag != before
    assert store.local_path(key).read_bytes() == b"newer"
    assert store.local_path(key).name.endswith(".csv.gz")


@pytest.mark.parametrize("key", ["../x", "a/../../x", "/x", "", "a//b"])
def test_a_key_cannot_leave_the_root(tmp_path, key):
    with pytest.raises(StorageError, match="not a path inside"):
        open_store(tmp_path / "root").read(key)


@pytest.mark.parametrize(
    ("location", "words"),
    [("gs://b/k", "not supported"), ("s3://", "no valid bucket"), ("s3:/b/k", "pathlib")],
)
def test_a_bad_location_is_explained(location, words):
    with pytest.raises(StorageError, match=words):
        open_store(location)


def test_a_file_system_without_hard_links_is_refused_by_name(tmp_path, monkeypatch):
    def link(source, target):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(Unsupported, match="no hard links"):
        open_store(tmp_path).put_if_absent("key", b"")
    assert list(tmp_path.iterdir()) == []
