"""Commands that find a job's faults by reading it."""

import typer

commands = typer.Typer()
