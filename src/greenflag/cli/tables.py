"""The table commands."""

import typer

commands = typer.Typer()
