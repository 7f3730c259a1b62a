"""The `greenflag` command, put together from one module per group of commands."""

from __future__ import annotations

from typing import Annotated

import typer

import greenflag
from greenflag.cli import check, data, finetune, rehearse, runs, tables, targets

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"greenflag {greenflag.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Hugging Face training jobs that work the first time they run without you."""


for group in (check, rehearse, runs, finetune, data, tables, targets):
    app.add_typer(group.commands)
