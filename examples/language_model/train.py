"""Train a byte-level BPE tokenizer and a small GPT-2 from scratch, on the files of the `train` channel."""

import os
from dataclasses import dataclass
from pathlib import Path

from datasets import Dataset
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    HfArgumentParser,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
    set_seed,
)

END = "<|endoftext|>"


@dataclass
class ModelArguments:
    vocab_size: int = 512
    context: int = 32
    width: int = 64
    layers: int = 2


def train_tokenizer(lines, vocab_size):
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    bpe.train_from_iterator(
        lines, trainers.BpeTrainer(vocab_size=vocab_size, special_tokens=[END], initial_alphabet=alphabet)
    )
    return PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token=END, eos_token=END, pad_token=END)


def main():
    shape, settings = HfArgumentParser((ModelArguments, TrainingArguments)).parse_args_into_dataclasses()
    set_seed(settings.seed)
    files = sorted(Path(os.environ["SM_CHANNEL_TRAIN"]).iterdir())
    lines = [line for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    tokenizer = train_tokenizer(lines, shape.vocab_size)

    stream = [token for ids in tokenizer(lines)["input_ids"] for token in [*ids, tokenizer.eos_token_id]]
    blocks = [
        stream[at : at + shape.context] for at in range(0, len(stream) - shape.context + 1, shape.context)
    ]
    config = GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=shape.context,
        n_embd=shape.width,
        n_layer=shape.layers,
        n_head=4,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    rows = Dataset.from_dict({"input_ids": blocks, "labels": blocks})
    trainer = Trainer(GPT2LMHeadModel(config), settings, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model(os.environ["SM_MODEL_DIR"])


if __name__ == "__main__":
    main()
