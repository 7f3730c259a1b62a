import datasets
import numpy as np
import pytest
import torch
import transformers

from greenflag.training.grouping import LengthGroupedOrder
from greenflag.training.head import fit_head
from greenflag.training.inference import predict
from greenflag.training.texts import load_texts
from support import ASSETS

WORDS = [word for word in (ASSETS / "model" / "vocab.txt").read_text().split() if word.isalpha()]
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 40}


@pytest.fixture
def texts(tmp_path):
    random = np.random.default_rng(0)
    labels = np.arange(90) % 3
    words = [
        " ".join(random.choice(WORDS[2 * label : 2 * label + 2], random.integers(6, 12))) for label in labels
    ]
    datasets.Dataset.from_dict({"text": words, "label": labels}).save_to_disk("rows")
    tokenizer = transformers.AutoTokenizer.from_pretrained(ASSETS / "model")
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    return load_texts("rows", tokenizer, 32, str(tmp_path))


def model_of(kind, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, num_labels=3, pad_token_id=0, **SIZES, **settings)
    return transformers.AutoModelForSequenceClassification.from_config(config)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bert", {}),
        ("distilbert", {}),
        ("roberta", {}),
        ("electra", {}),
        ("modernbert", {"classifier_pooling": "mean"}),
        ("llama", {"intermediate_size": 32}),
    ],
)
def test_the_fitted_head_separates_classes_and_softening_changes_no_prediction(kind, settings, texts):
    model = model_of(kind, **settings)
    head = fit_head(model, texts, seed=0)
    before, confidence = predict(model, texts, "")
    assert (before == texts.labels).mean() > 0.95
    assert confidence.mean() > 0.7
    head.soften()
    assert (predict(model, texts, "")[0] == before).all()


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_decoder_is_fitted_on_the_token_that_it_scores(texts, side):
    texts.collate.tokenizer.padding_side = side
    model = model_of("gpt2")
    model.transformer.wpe.weight.data.zero_()  # Untrained positions would drown the words.
    fit_head(model, texts, seed=0)
    assert (predict(model, texts, "")[0] == texts.labels).mean() > 0.95


def test_a_model_whose_logits_come_from_no_linear_layer_is_left_as_it_was(texts):
    model = model_of("bert")
    model.classifier = torch.nn.AdaptiveAvgPool1d(3)
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    assert fit_head(model, texts, seed=0) is None
    torch.testing.assert_close(model.state_dict(), before)


@pytest.mark.parametrize("rows", [3, 64, 5001])
def test_grouping_covers_every_row_once_and_repeats_only_for_the_same_epoch(rows):
    lengths = np.random.default_rng(0).integers(5, 100, rows)
    order = LengthGroupedOrder(lengths, 8, seed=1)
    first, second = list(order), list(order)
    assert sorted(first) == sorted(second) == list(range(rows))
    order.set_epoch(1)
    assert list(order) == second
    if rows > 1000:
        batches = lengths[first[:-1]].reshape(-1, 8)
        assert first != second
        assert batches.max(1).mean() < 1.05 * lengths.mean()
        assert batches[0].max() == lengths.max()


def test_a_head_that_knows_a_small_set_by_heart_leaves_a_loss_to_learn_from(texts):
    model, few = model_of("modernbert", classifier_pooling="mean"), texts.select(np.arange(12))
    head = fit_head(model, few, seed=0)
    assert (predict(model, few, "")[0] == few.labels).all()
    assert head.softness <= 12 / (4 * 32)
    head.soften()
    assert predict(model, few, "")[1].mean() < 0.45
