"""Options of the commands that can work out masks."""

from typing import Annotated

import typer

Segmenter = Annotated[
    str, typer.Option(metavar="NAME", help="For --masks: sam2-tiny, or none, which is rougher and needs no weights.")
]
