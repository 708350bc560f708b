from pathlib import Path
from typing import Annotated

import typer


def fetch_weights(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="By default raft-small, dinov2-small, sam2-tiny and alexnet. Also raft-large and dinov2-base.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            envvar="TORCHTUBES_WEIGHTS",
            help="A folder to give as --weights later. By default TORCHTUBES_WEIGHTS, or the user's caches.",
        ),
    ] = None,
) -> None:
    """Download the networks' weights."""
    from torchtubes.io import weights

    paths = weights.fetch_weights(names, out) if names else weights.fetch_weights(folder=out)
    for path in paths:
        typer.echo(path)
