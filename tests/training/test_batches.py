import pickle
import random
import subprocess
import sys
from pathlib import Path

import datasets
import pyarrow as pa
import pytest
import torch
import transformers
from torch.utils.data import DataLoader, Subset

import greenflag
from greenflag.training import fast_batches
from support import ASSETS, program

MODEL = ASSETS / "model"


@pytest.fixture(params=["right", "left"])
def tokenizer(request):
    return transformers.AutoTokenizer.from_pretrained(MODEL, padding_side=request.param)


@pytest.fixture
def plain():
    return transformers.AutoTokenizer.from_pretrained(MODEL)


def columns(count=90):
    pick = random.Random(0)
    ids = [[pick.randrange(5, 40) for _ in range(pick.randrange(1, 20))] for _ in range(count)]
    return {
        "input_ids": ids,
        "token_type_ids": [[n % 2 for n in each] for each in ids],
        "attention_mask": [[1] * len(each) for each in ids],
        "label": [pick.randrange(2) for _ in ids],
    }


def on_disk(content, **options):
    datasets.Dataset.from_dict(content, **options).save_to_disk("rows", num_shards=7)
    return datasets.load_from_disk("rows")


def batches(dataset, collate, **options):
    order = torch.Generator().manual_seed(0)
    return list(DataLoader(dataset, 8, shuffle=True, generator=order, collate_fn=collate, **options))


def assert_same(ours, theirs):
    assert theirs
    for mine, expected in zip(ours, theirs, strict=True):
        assert isinstance(mine, transformers.BatchEncoding)
        torch.testing.assert_close(dict(mine), dict(expected), rtol=0, atol=0)


def stock(dataset, tokenizer):
    return batches(dataset, transformers.DataCollatorWithPadding(tokenizer))


BYTES = datasets.Sequence(datasets.Value("int8"))
NARROW = datasets.Features(
    input_ids=BYTES, token_type_ids=BYTES, attention_mask=BYTES, label=datasets.Value("int8")
)
VIEWS = {
    "whole": lambda rows: rows,
    "shuffled": lambda rows: rows.shuffle(seed=1),
    "selected": lambda rows: rows.select([50, 3, 3, 89, 0, 17, 44, 45, 46]),
    "sliced": lambda rows: rows.select(range(17, 71)),
    "filtered": lambda rows: rows.shuffle(seed=1).filter(lambda row: row["label"] == 1),
    "stacked": lambda rows: datasets.concatenate_datasets([rows.select(range(5, 40)), rows.shuffle(seed=2)]),
    "widened": lambda rows: rows.add_column("weight", [n / 7 for n in range(len(rows))]),
    "torch format": lambda rows: rows.with_format("torch", columns=["input_ids", "label"]),
    "mapped": lambda rows: rows.map(
        lambda row: {"token_type_ids": [2] * len(row["input_ids"])}, features=NARROW
    ),
    "narrow": lambda rows: rows.cast(NARROW),
    "no mask": lambda rows: rows.remove_columns("attention_mask"),
    "transformed": lambda rows: rows.with_transform(lambda b: {"input_ids": [r[:3] for r in b["input_ids"]]}),
    "renamed": lambda rows: rows.rename_column("label", "label_ids"),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_the_tensors_are_the_stock_collators_whenever_the_view_is_taken(view, tokenizer):
    rows = on_disk(columns())
    expected = stock(view(rows), tokenizer)
    assert_same(batches(*fast_batches(view(rows), tokenizer)), expected)
    fast, collate = fast_batches(rows, tokenizer)
    assert_same(batches(fast, collate), stock(rows, tokenizer))
    assert_same(batches(view(fast), collate), expected)


def test_every_numeric_type_becomes_the_stock_tensor(tokenizer):
    ids = columns(30)["input_ids"]
    table = pa.table(
        {
            "input_ids": pa.array(ids, pa.large_list(pa.uint16())),
            "special_tokens_mask": [[0] * len(each) for each in ids],
            "labels": [[n / 3, 0.0, 1.0] for n in range(30)],
            "fixed": pa.array([[n, -n] for n in range(30)], pa.list_(pa.int8(), 2)),
            "half": pa.array([n / 2 for n in range(30)], pa.float32()).cast(pa.float16()),
            "flag": [n % 3 == 0 for n in range(30)],
            "flags": [[True, n % 2 == 0] for n in range(30)],
            "grid": [[[n, 1], [2, 3]] for n in range(30)],
            "pixels": [[[n, 0.5], [2.0, 3.0]] for n in range(30)],
        }
    )
    rows = datasets.Dataset(table).cast_column("pixels", datasets.Array2D((2, 2), "float32"))
    rows = rows.select(range(3, 30))
    assert_same(batches(*fast_batches(rows, tokenizer)), stock(rows, tokenizer))


@pytest.mark.parametrize("kind", ["int64", "uint8"])
def test_token_labels_are_padded_with_minus_100(kind, tokenizer):
    content = columns()
    rows = on_disk({**content, "label": [[n % 3 for n in each] for each in content["input_ids"]]})
    rows = rows.cast_column("label", datasets.Sequence(datasets.Value(kind)))
    expected = batches(
        rows.rename_column("label", "labels"), transformers.DataCollatorForTokenClassification(tokenizer)
    )
    fast, collate = fast_batches(rows, tokenizer)
    assert_same(batches(fast, collate), expected)
    assert_same(batches(rows, collate), expected)


def test_it_stays_an_ordinary_dataset_and_leaves_the_original_alone(plain):
    rows = on_disk(columns())
    fast, collate = fast_batches(rows, plain)
    assert fast[3] == rows[3]
    assert_same(batches(fast, transformers.DataCollatorWithPadding(plain)), stock(rows, plain))
    assert_same(batches(Subset(fast, [4, -1, 9]), collate), stock(Subset(rows, [4, -1, 9]), plain))
    edited = fast.__getitems__([0, 1])
    edited[1]["label"] = 7
    assert collate(edited)["labels"][1] == 7
    fast.set_format(columns=["input_ids"])
    assert set(batches(fast, collate)[0]) == {"input_ids", "attention_mask"}
    assert type(rows) is datasets.Dataset
    assert "label" in rows[0]
    with pytest.raises(IndexError, match="no row 90"):
        collate(fast.__getitems__([1, 90]))


def test_nothing_is_copied_into_memory_or_into_a_pickle(plain):
    rows = on_disk({"input_ids": [[7] * 500] * 2000})
    before = pa.total_allocated_bytes()
    fast, collate = fast_batches(rows, plain)
    batches(fast, collate)
    assert pa.total_allocated_bytes() - before < rows.data.nbytes / 100
    assert len(pickle.dumps(fast)) < rows.data.nbytes / 100


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_give_the_same_batches_from_a_patched_table(start, plain):
    table = greenflag.create_table("table", columns()).update([5, 70], {"input_ids": [[9] * 4, [8]]})
    table = table.update([5, 70], {"attention_mask": [[1] * 4, [1]], "token_type_ids": [[0] * 4, [0]]})
    rows = table.delete([1]).to_dataset().shuffle(seed=0)
    fast, collate = fast_batches(rows, plain)
    assert_same(batches(fast, collate), stock(rows, plain))
    assert_same(batches(fast, collate, num_workers=1, multiprocessing_context=start), stock(rows, plain))


UNDER_TRAINER = f"""
import datasets, torch, transformers as t
from greenflag.training import fast_batches

tokenizer = t.AutoTokenizer.from_pretrained({str(MODEL)!r})
rows = datasets.load_from_disk("rows")

def trained(train, collate, **settings):
    t.set_seed(0)
    model = t.AutoModelForSequenceClassification.from_pretrained({str(MODEL)!r})
    args = t.TrainingArguments("work", max_steps=3, report_to="none", save_strategy="no", **settings)
    trainer = t.Trainer(model, args, collate, train, rows.select(range(9)))
    trainer.train()
    return model.state_dict(), trainer.evaluate()["eval_loss"]

expected = trained(rows, t.DataCollatorWithPadding(tokenizer), dataloader_num_workers=2)
fast, collate = fast_batches(rows, tokenizer)
torch.testing.assert_close(trained(fast, collate, dataloader_num_workers=2), expected, rtol=0, atol=0)
print("the same")
"""


@pytest.mark.parametrize("environment", [None, "transformers-4.57"])
def test_trainer_reaches_the_same_weights_with_columns_that_the_model_does_not_take(environment):
    content = columns()
    on_disk({**content, "idx": list(range(90)), "text": ["a"] * 90, "tags": content["input_ids"]})
    python = program(environment) if environment else sys.executable
    Path("script.py").write_text(UNDER_TRAINER)
    result = subprocess.run([python, "script.py"], capture_output=True, text=True)
    assert "the same" in result.stdout, result.stderr


def test_text_is_left_out_and_a_null_matters_only_in_a_row_that_is_used(plain):
    content = columns(20)
    content["label"][11] = None
    rows = datasets.Dataset.from_dict({**content, "text": ["a"] * 20})
    kept = [n for n in range(20) if n != 11]
    assert_same(
        batches(*fast_batches(rows.select(kept), plain)),
        stock(rows.select(kept).remove_columns("text"), plain),
    )
    with pytest.raises(ValueError, match="'label' has a null in row 11"):
        batches(*fast_batches(rows, plain))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"text": ["a", "b"]}, "Tokenise it first"),
        ({"input_ids": [[5], [6]], "label": ["yes", "no"]}, "class_encode_column"),
        ({"input_ids": [[5], [6, None]]}, "null in row 1"),
        ({"input_ids": [[5], [6]], "tags": [[1], [1, 2]]}, r"remove_columns\('tags'\)"),
    ],
)
def test_rows_that_cannot_be_tensors_are_named(content, message, plain):
    with pytest.raises(ValueError, match=message):
        batches(*fast_batches(datasets.Dataset.from_dict(content), plain))


def test_wrong_arguments_get_their_remedy(plain):
    rows = datasets.Dataset.from_dict(columns(4))
    with pytest.raises(TypeError, match="one split, not all of: train"):
        fast_batches(datasets.DatasetDict(train=rows), plain)
    with pytest.raises(TypeError, match="a stream needs"):
        fast_batches(rows.to_iterable_dataset(), plain)
    plain.pad_token = None
    with pytest.raises(ValueError, match="no pad token"):
        fast_batches(rows, plain)
