import datasets
import pyarrow as pa
import pytest

import greenflag


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
def test_every_rank_gets_the_same_number_and_every_row_is_covered(world_size):
    for count in range(20):
        shares = [greenflag.training.shard(range(count), rank, world_size) for rank in range(world_size)]
        assert {len(share) for share in shares} == {-(-count // world_size)}
        assert {row for share in shares for row in share} == set(range(count))


def test_a_dataset_stays_memory_mapped_and_says_how_it_is_padded(capsys):
    datasets.Dataset.from_dict({"n": range(100_001)}).save_to_disk("rows")
    rows = datasets.load_from_disk("rows").with_format("numpy")
    before = pa.total_allocated_bytes()
    first, second = (greenflag.training.shard(rows, rank, 2) for rank in (0, 1))
    assert pa.total_allocated_bytes() - before < 10_000
    assert (len(first), len(second), second.format["type"]) == (50_001, 50_001, "numpy")
    assert [first[-1]["n"], second[0]["n"], second[-2]["n"], second[-1]["n"]] == [
        50_000,
        50_001,
        100_000,
        50_001,
    ]
    assert "shard: rank 1 of 2 pads its share with a repeat of row 50001." in capsys.readouterr().err


def test_a_shuffled_dataset_is_shared_in_its_own_order():
    rows = datasets.Dataset.from_dict({"n": range(7)}).shuffle(seed=0)
    order = rows.to_dict()["n"]
    assert greenflag.training.shard(rows, 2, 3).to_dict()["n"] == [order[5], order[6], order[5]]


def test_wrong_use_is_named():
    with pytest.raises(ValueError, match="not 2 of 2"):
        greenflag.training.shard([1], 2, 2)
    with pytest.raises(TypeError, match="length is known"):
        greenflag.training.shard(iter([1]), 0, 2)


def test_a_table_and_ranks_from_the_environment_are_taken():
    table = greenflag.create_table("table", {"n": [0, 1, 2, 3]})
    assert list(greenflag.training.shard(table, "1", "2")["n"]) == [2, 3]
