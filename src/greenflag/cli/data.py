"""The convert command, and the flags of every command that reads people's files."""

from __future__ import annotations

from typing import Annotated

import typer

commands = typer.Typer()

Delimiter = Annotated[
    str | None, typer.Option(metavar="CHAR", help="What separates a text file's columns, such as ';' or tab.")
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="A text file's encoding, such as utf-8 or cp1252.")
]
Decimal = Annotated[
    str | None, typer.Option(metavar="point|comma", help="The decimal mark, which settles what 1,234 means.")
]
DateOrder = Annotated[
    str | None,
    typer.Option(metavar="dmy|mdy|ymd", help="Read dates as timestamps, in this order. Default: as text."),
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook to read.")]
HeaderRow = Annotated[
    int | None, typer.Option(metavar="N", help="The line that names the columns, from 1. 0: there is none.")
]


@commands.command()
def convert(
    source: Annotated[
        str, typer.Argument(help="A saved dataset, a data file, or a folder or glob of them. May be s3://.")
    ],
    folder: Annotated[str, typer.Argument(help="The folder to write. May be s3://.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a dataset in FOLDER.")] = False,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    header_row: HeaderRow = None,
) -> None:
    """Write data as a folder that every release of `datasets` opens."""
    from greenflag.formats.convert import convert

    counts = convert(
        source,
        folder,
        overwrite=overwrite,
        delimiter=delimiter,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
        sheet=sheet,
        header_row=header_row,
    )
    total = sum(counts.values())
    splits = ", ".join(f"{split} {count:,}" for split, count in counts.items() if split)
    print(f"Wrote {total:,} {'row' if total == 1 else 'rows'} to {folder}{f' ({splits})' if splits else ''}")
