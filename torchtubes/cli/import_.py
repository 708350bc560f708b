from pathlib import Path
from typing import Annotated

import typer


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="COCO, YOLO or MOT labels: a file, folder or ZIP file.")],
    into: Annotated[Path, typer.Option(metavar="DIR", help="The folder of results that was exported.")],
    sequence: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For MOT labels from CVAT: the exported sequence that they are of."),
    ] = None,
    min_score: Annotated[float | None, typer.Option(help="The --min-score that the export was made with.")] = None,
) -> None:
    """Take back an export that was corrected in CVAT, Label Studio or FiftyOne."""
    from torchtubes.review.importing.run import import_labels

    summary = import_labels(file, into, sequence, min_score)
    typer.echo(f"Imported {summary.boxes:,} boxes in {summary.images:,} images of {summary.videos:,} videos.")
    if summary.emptied:
        typer.echo(f"Images with no box: {summary.emptied:,}.")
    for stem in summary.unmatched:
        typer.echo(f"Not imported: {stem} is no frame of these results.", err=True)
    raise typer.Exit(1 if summary.unmatched else 0)
