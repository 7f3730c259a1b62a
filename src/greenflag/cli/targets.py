"""The targets command."""

from __future__ import annotations

from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def targets(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[PLACE]", help="One to show in full: sagemaker:4.36, kaggle, local or ml.g5.xlarge."
        ),
    ] = None,
) -> None:
    """List the images and machines that a job can be checked against."""
    from greenflag.targets.listing import details, overview

    print(details(name) if name else overview())
