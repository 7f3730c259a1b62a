"""A label's number means nothing without its names, which must not get lost on the way into a table."""

import datasets
import pytest
from datasets import ClassLabel, Dataset, Features, Value

from greenflag import TableError, convert, create_table

OURS, THEIRS = ClassLabel(names=["neg", "pos"]), ClassLabel(names=["pos", "neg"])


def dataset_of(values, feature):
    return Dataset.from_dict({"y": values}, features=Features({"y": feature}))


VIEWS = not isinstance(dataset_of([0], OURS)["y"], list)
needs_views = pytest.mark.skipif(not VIEWS, reason="a column is a plain list before datasets 4")


@needs_views
@pytest.mark.parametrize(
    "write",
    [
        lambda t, column: t.update([0, 1], {"y": column}),
        lambda t, column: t.append({"y": column}),
        lambda t, column: t.add_column("y", column, rows=[0, 1], replace=True),
        lambda t, column: t.add_column("z", column, feature=OURS),
    ],
)
def test_a_column_with_other_label_names_is_refused(tmp_path, write):
    table = create_table(tmp_path, dataset_of([0, 1], OURS))
    nested = dataset_of([{"a": "s", "b": 0}] * 2, {"a": Value("string"), "b": THEIRS})
    for column in (dataset_of([0, 1], THEIRS)["y"], nested.with_format("numpy")["y"]["b"]):
        with pytest.raises(TableError, match=r"(?s)their label names.*int2str"):
            write(table, column)
    assert table.latest() == table
    assert write(table, dataset_of([1, 0], OURS)["y"]).version == 2


@needs_views
def test_a_new_column_keeps_its_feature_and_order(tmp_path):
    column = dataset_of([0, 0, 1], THEIRS).select([2, 0])["y"]
    table = create_table(tmp_path / "t", {"a": column, "b": [5, 6]})
    table = table.add_column("b", column, replace=True).add_column("c", column)
    convert(dict.fromkeys("abc", column), tmp_path / "out")
    for found in (table.to_dataset(), datasets.load_from_disk(str(tmp_path / "out"))):
        assert found.features == dict.fromkeys("abc", THEIRS)
        assert found[:] == {name: [1, 0] for name in "abc"}


@needs_views
def test_a_column_is_still_transformed_and_encoded(tmp_path):
    from PIL import Image

    Image.new("L", (2, 3)).save(path := str(tmp_path / "a.png"))
    shifted = dataset_of([0], OURS).with_transform(lambda batch: {"y": [n + 5 for n in batch["y"]]})
    table = create_table(tmp_path / "t", {"n": shifted["y"]})
    table = table.add_column("a", dataset_of([path], Value("string"))["y"], feature=datasets.Image())
    table = table.add_column("b", dataset_of([path], datasets.Image())["y"])
    (tmp_path / "a.png").unlink()
    row = table.to_dataset()[0]
    assert (row["n"], row["a"].size, row["b"].size) == (5, (2, 3), (2, 3))


def test_a_files_numbers_that_could_be_label_names_are_mentioned(tmp_path, recwarn):
    (path := tmp_path / "more.csv").write_text("y\n1\n")
    create_table(tmp_path / "plain", dataset_of([0], ClassLabel(names=["0", "1"]))).append(path)
    assert not [warning for warning in recwarn if "label" in str(warning.message)]
    stars = create_table(tmp_path / "stars", dataset_of([0], ClassLabel(names=["1", "2", "3"])))
    with pytest.warns(UserWarning, match="1 means the label '2'"):
        stars.append(path)
