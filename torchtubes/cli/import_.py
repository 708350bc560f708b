from pathlib import Path
from typing import Annotated

import typer

from torchtubes.cli import options


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="COCO, YOLO or MOT labels: a file, folder or ZIP file.")],
    into: Annotated[Path, typer.Option(metavar="DIR", help="The folder of results that was exported.")],
    sequence: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For MOT labels from CVAT: the exported sequence that they are of."),
    ] = None,
    min_score: options.MinScore = None,
    ignore: options.Ignore = None,
    min_size: options.MinSize = 0,
    trust_empty: Annotated[
        bool,
        typer.Option("--trust-empty", help="Every task in Label Studio was submitted: an image with no box is empty."),
    ] = False,
    allow_removal: Annotated[
        bool, typer.Option("--allow-removal", help="Go on even if most of a video's boxes would be removed.")
    ] = False,
) -> None:
    """Take back an export that was corrected in CVAT, Label Studio, Roboflow or FiftyOne.

    Give the --min-score, --ignore and --min-size that it was made with.
    """
    from torchtubes.annotations.ignoring import Ignored
    from torchtubes.annotations.selection import Selection
    from torchtubes.review.importing.run import import_labels

    selection = Selection(min_score=min_score, ignored=Ignored.read(ignore or ()), min_size=min_size)
    summary = import_labels(file, into, sequence, selection, trust_empty, allow_removal)
    typer.echo(f"Imported {summary.boxes:,} boxes in {summary.images:,} images of {summary.videos:,} videos.")
    typer.echo(f"Boxes: {summary.changes}.")
    if summary.emptied:
        typer.echo(f"Images with no box: {summary.emptied:,}.")
    if summary.unseen:
        typer.echo(
            f"Left as they were: {len(summary.unseen):,} images with no box, such as {summary.unseen[0]}. Label Studio "
            "does not say whether they were submitted. If all were, give --trust-empty to empty their frames."
        )
    for stem, why in summary.unmatched.items():
        typer.echo(f"Not imported: {stem} {why}.", err=True)
    raise typer.Exit(1 if summary.unmatched else 0)
