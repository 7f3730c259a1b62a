from __future__ import annotations

from typing import TYPE_CHECKING

from greenflag.preflight.data.trainings import judged
from greenflag.preflight.registry import Reports, rule

if TYPE_CHECKING:
    from greenflag.preflight.subject import Subject


@rule("token-out-of-range", family="Data")
def token_out_of_range(subject: Subject) -> Reports:
    """A stored token id is past the end of the model's vocabulary.

    The data was tokenised for another model, or with added tokens. Looking the id up fails, with an
    IndexError on a CPU and a device-side assert on a GPU.

    Good: tokenise with the model's own tokenizer or, after adding tokens:

        model.resize_token_embeddings(len(tokenizer))
    """
    for _, model, feed in judged(subject):
        size = model.vocabulary
        column = feed.column("input_ids") if size else None
        if size is None or column is None:
            continue
        from greenflag.preflight.data import scans

        if scans.holds_token_lists(column) and (hits := scans.outside(column, size)):
            yield from feed.report(
                f"{feed.row(hits.row)} has token id {hits.value}, out of range for a model with "
                f"vocab_size={size}.{hits.others}",
                help="tokenise with this model's tokenizer, or call model.resize_token_embeddings",
            )
