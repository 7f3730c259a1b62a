"""The targets command."""

import typer

commands = typer.Typer()
