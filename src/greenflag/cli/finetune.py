"""The finetune command."""

import typer

commands = typer.Typer()
