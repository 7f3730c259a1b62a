"""The finetune command."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from greenflag.cli.data import DateOrder, Decimal, Delimiter, Encoding, HeaderRow, Sheet
from greenflag.cli.job_options import takes_place
from greenflag.cli.runs import Detach, Output, attend

if TYPE_CHECKING:
    from greenflag.runs.run import Run

commands = typer.Typer()

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@commands.command()
@takes_place
def finetune(
    settings: dict[str, Any],
    data: Annotated[str, typer.Argument(metavar="DATA", help="A labelled file, saved dataset or table.")],
    test: Annotated[
        str | None, typer.Option(metavar="DATA", help="Scored at the end, never used to choose.")
    ] = None,
    text: Annotated[str | None, typer.Option(metavar="COL", help="The column of texts.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COL", help="The column of labels.")] = None,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="A model on the Hub, or a folder.")
    ] = DEFAULT_MODEL,
    epochs: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="At most this many; 0 fits the last layer alone.")
    ] = None,
    output: Output = None,
    detach: Detach = False,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    header_row: HeaderRow = None,
) -> None:
    """Train a text classifier on labelled data."""
    from greenflag.formats.options import ReadOptions
    from greenflag.runs.finetune import Recipe, finetune

    reading = ReadOptions(
        delimiter=delimiter,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
        sheet=sheet,
        header_row=header_row,
    )
    recipe = Recipe(data=data, test=test, text=text, label=label, model=model, epochs=epochs, reading=reading)
    run = finetune(recipe, settings, output)
    attend(run, detach)
    print(_results(run))


def _results(run: Run) -> str:
    from greenflag.cli.display import table
    from greenflag.runs.summary import short_path

    scores = json.loads((run.folder / "output" / "scores.json").read_text(encoding="utf-8"))["scores"]
    totals = [
        (
            name,
            f"accuracy {each['accuracy']:.1%}",
            f"macro F1 {each['macro_f1']:.3f}",
            f"{each['rows']:,} rows",
        )
        for name, each in scores.items()
    ]
    examples = [
        (_one_line(each["text"]), f"{each['predicted']} ({each['confidence']:.0%})", each["label"])
        for each in scores.get("test", scores["validation"])["examples"]
    ]
    usage = (
        f'pipeline("text-classification", model={json.dumps(short_path(run.model_dir), ensure_ascii=False)})'
    )
    report = f"See scores per class and mistakes with: greenflag report {run.name}"
    predictions = table([("TEXT", "PREDICTED", "LABEL"), *examples])
    return f"\n{table(totals)}\n\n{predictions}\n\nLoad the model with: {usage}\n{report}"


def _one_line(text: str, width: int = 60) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= width else f"{text[: width - 3]}..."
