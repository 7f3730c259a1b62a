import math

import pytest

from greenflag import create_table
from support import ASSETS

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_dataloader_with_workers_reads_its_own_version(tmp_path, start):
    table = create_table(tmp_path, {"n": list(range(8))}).update([3], {"n": [30]})
    dataset = table.to_dataset().with_format("torch")
    table.delete([0])
    loader = torch.utils.data.DataLoader(dataset, batch_size=2, num_workers=2, multiprocessing_context=start)
    assert torch.cat([batch["n"] for batch in loader]).tolist() == [0, 1, 2, 30, 4, 5, 6, 7]


def test_trainer_trains_on_computed_columns_and_its_predictions_go_back(tmp_path):
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(ASSETS / "model")
    table = create_table(tmp_path / "table", {"text": ["good", "bad film"] * 4, "label": [1, 0] * 4})
    table = table.compute(lambda batch: tokenizer(batch["text"]), ["text"], ["input_ids", "attention_mask"])
    trainer = transformers.Trainer(
        model=transformers.AutoModelForSequenceClassification.from_pretrained(ASSETS / "model"),
        args=transformers.TrainingArguments(str(tmp_path / "out"), max_steps=2, report_to=[], use_cpu=True),
        train_dataset=table.to_dataset(),
        data_collator=transformers.DataCollatorWithPadding(tokenizer),
    )
    assert math.isfinite(trainer.train().training_loss)
    logits = torch.tensor(trainer.predict(table.to_dataset()).predictions)
    assert table.add_column("logits", logits).to_arrow()["logits"].to_pylist() == logits.tolist()


def test_a_bfloat16_tensor_is_stored_as_floats(tmp_path):
    table = create_table(tmp_path / "halves", {"n": [1]}).add_column("vector", torch.ones(1, 2).bfloat16())
    assert table.to_arrow()["vector"].to_pylist() == [[1.0, 1.0]]
