"""Commands that launch jobs and look at their runs."""

import typer

commands = typer.Typer()
