from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from greenflag.preflight.data.lineage import is_tokenizer, is_tokenizing
from greenflag.preflight.data.models import folder_of, name_of, read_json
from greenflag.preflight.data.trainings import trainings
from greenflag.preflight.reading.values import Call, options_of
from greenflag.preflight.registry import Reports, error, rule, warning

if TYPE_CHECKING:
    from greenflag.preflight.subject import Subject

_PADDING_COLLATORS = ("WithPadding", "ForLanguageModeling", "ForSeq2Seq", "ForTokenClassification")
# Other classes have a pad token of their own when the files name none.
_NO_DEFAULT = re.compile(r"(GPT2|GPTNeoX|Llama|CodeGen|PreTrained)Tokenizer(Fast)?|TokenizersBackend")
_DECODERS = ("gpt2", "gpt_neo", "gpt_neox", "gptj", "llama", "mistral")
_KNOWN_WITHOUT = re.compile(
    r"(openai-community/)?gpt2(-medium|-large|-xl)?|(distilbert/)?distilgpt2"
    r"|meta-llama/(Llama-2-\d+b(-chat)?-hf|Meta-Llama-3-\d+B(-Instruct)?)|mistralai/Mistral-7B-v0\.1"
)


@rule("no-pad-token", family="Data")
def no_pad_token(subject: Subject) -> Reports:
    """Rows are padded, but the tokenizer or the model has no pad token.

    GPT-2, Llama and Mistral come without one. Their tokenizers refuse to pad, and their classifiers refuse
    a batch of more than one row.

    Good:

        tokenizer.pad_token = tokenizer.eos_token
        model.config.pad_token_id = tokenizer.pad_token_id
    """
    for tokenizer, user, is_sure in _padders(subject):
        if not _may_be_given_one(subject, tokenizer) and _has_none(subject, tokenizer):
            yield (error if is_sure else warning)(
                user.span,
                "This pads rows with a tokenizer that has no pad token, which raises ValueError.",
                help="after loading it: tokenizer.pad_token = tokenizer.eos_token",
            )
    for training in trainings(subject):
        model, batch = training.model, training.setting("per_device_train_batch_size", 8)
        if not (model and model.task == "SequenceClassification" and isinstance(batch, int) and batch > 1):
            continue
        is_decoder = model.settings.get("model_type") in _DECODERS or _is_known_without(model.call)
        if (
            is_decoder
            and model.settings.get("pad_token_id") is None
            and not _may_be_aligned(subject, training.tokenizer)
        ):
            yield (error if training.is_sure else warning)(
                model.call.span,
                "This model's config has no pad_token_id, so it refuses batches of more than one row.",
                help="after loading it: model.config.pad_token_id = tokenizer.pad_token_id",
            )


def _padders(subject: Subject) -> Iterator[tuple[Call, Call, bool]]:
    """Each tokenizer that is asked to pad, the call that asks, and whether it is sure to."""
    for call in subject.program.calls:
        if is_tokenizing(call) and call.get("padding") in (True, "longest", "max_length"):
            yield call.receiver, call, call.site.sure("ValueError")
    for training in trainings(subject):
        collator = training.trainer.get("data_collator", 2)
        if collator is None and training.collator and is_tokenizer(training.tokenizer):
            yield training.tokenizer, training.trainer, training.is_sure
        elif isinstance(collator, Call) and (training.collator or "").endswith(_PADDING_COLLATORS):
            tokenizer = collator.get("tokenizer", 0)
            if is_tokenizer(tokenizer) and collator.get("padding", default=True) in (
                True,
                "longest",
                "max_length",
            ):
                yield tokenizer, collator, training.is_sure


def _may_be_given_one(subject: Subject, tokenizer: Call) -> bool:
    if (
        tokenizer.open
        or "pad_token" in tokenizer.keywords
        or any("pad_t" in str(key) or not isinstance(key, str) for key in tokenizer.assigned)
    ):
        return True
    for call in subject.program.calls[tokenizer.order :]:
        values = (
            option for value in (*call.args, *map(call.get, call.keywords)) for option in options_of(value)
        )
        is_handed_out = (
            not call.name.startswith(("transformers.", "datasets.", "builtins.")) and tokenizer in values
        )
        if is_handed_out or call.method == "add_special_tokens":
            return True
    # A tokenizer that is one of several may have been given one under another name.
    cells = (cell for source in subject.program.sources for cell in source.cells)
    return any(re.search(r"^[^#\n]*(?<!config)\.pad_token(_id)?\s*=[^=]", cell.code, re.M) for cell in cells)


def _has_none(subject: Subject, tokenizer: Call) -> bool:
    folder = folder_of(subject, tokenizer)
    config = read_json(folder, "tokenizer_config.json")
    if config is None:
        return _is_known_without(tokenizer)
    has_one = config.get("pad_token") or (read_json(folder, "special_tokens_map.json") or {}).get("pad_token")
    kind = tokenizer.name.split(".")[1]
    if kind == "AutoTokenizer":
        is_gpt2 = (read_json(folder, "config.json") or {}).get("model_type") == "gpt2"
        kind = config.get("tokenizer_class") or ("GPT2Tokenizer" if is_gpt2 else "")
    # A fast tokenizer takes a pad token from the padding settings in its file.
    return (
        not has_one
        and bool(_NO_DEFAULT.fullmatch(kind))
        and not _pads_by_itself(read_json(folder, "tokenizer.json"))
    )


def _pads_by_itself(saved: dict[str, object] | None) -> bool:
    return bool(saved and saved.get("padding"))


def _is_known_without(call: Call) -> bool:
    return bool(_KNOWN_WITHOUT.fullmatch(str(name_of(call))))


def _may_be_aligned(subject: Subject, tokenizer: object) -> bool:
    """Newer Trainers copy their tokenizer's special tokens into the model's config."""
    aligns = subject.target.satisfies("transformers", ">=4.56") is not False
    return tokenizer is not None and aligns
