import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import greenflag
from greenflag.storage.store import open_store
from support.tables import KINDS, create_at_once, in_environment, processes, race


@pytest.mark.timeout(900)
def test_racing_writers_lose_nothing_while_readers_compact_and_clean_run(anywhere):
    race(anywhere, workers=8, commits=len(KINDS) + 1)


def test_threads_that_append_the_same_row_from_the_same_version_all_land(table):
    with ThreadPoolExecutor(8) as pool:
        versions = pool.map(lambda _: table.append({"text": ["same"]}).version, range(16))
    assert sorted(versions) == list(range(2, 18))
    assert table.latest().num_rows == 20


def test_one_of_racing_creators_wins(anywhere):
    context = processes()
    with context.Manager() as manager, context.Pool(8) as pool:
        start = manager.Barrier(8)
        tasks = [(dict(os.environ), create_at_once, anywhere, worker, start) for worker in range(8)]
        won = pool.starmap(in_environment, tasks, chunksize=1)
    assert won.count(True) == 1
    assert greenflag.open_table(anywhere).to_arrow().to_pydict() == {"creator": [won.index(True)]}
    assert len(list(open_store(anywhere).list("data"))) == 1
