from pathlib import Path
from typing import Annotated

import typer

from torchtubes.cli import options
from torchtubes.cli.report import Review, Workers
from torchtubes.export import FormatName, export_dataset


def export(
    results: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of results, or result files.")],
    format: Annotated[FormatName, typer.Option(help="The dataset's layout.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write it. A rerun resumes or updates it.")],
    min_score: Annotated[
        float | None, typer.Option(help="Use the tubes that score at least this, in place of the kept ones.")
    ] = None,
    skip_duplicates: Annotated[
        bool, typer.Option("--skip-duplicates", help="Leave out frames whose boxes have hardly moved.")
    ] = False,
    class_name: Annotated[str | None, typer.Option(help="The class of every tube. By default 'object'.")] = None,
    class_from_folder: Annotated[
        bool, typer.Option("--class-from-folder", help="Name each class after the folder that holds the video.")
    ] = False,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X1,Y1,X2,Y2|MASK", help="Take no label from this box, or from where this image is white."
        ),
    ] = None,
    min_size: Annotated[float, typer.Option(metavar="PIXELS", help="Take no label with a shorter side than this.")] = 0,
    val_fraction: Annotated[
        float, typer.Option(help="The share of the images, and of each class, to hold out for validation.")
    ] = 0.0,
    val_video: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Hold out this result, folder or pattern for validation.")
    ] = None,
    review: Review = None,
    video_root: options.VideoRoot = None,
    workers: Workers = None,
) -> None:
    """Write the kept tubes as a dataset: COCO, YOLO, MOTChallenge or crops."""
    summary = export_dataset(
        results,
        out,
        format,
        min_score=min_score,
        skip_duplicates=skip_duplicates,
        class_name=class_name,
        class_from_folder=class_from_folder,
        ignore=ignore or (),
        min_size=min_size,
        val_fraction=val_fraction,
        val_videos=val_video or (),
        review=review,
        video_root=video_root,
        workers=workers,
    )
    typer.echo(f"{out}: {summary}")
    for name, error in summary.failures.items():
        typer.echo(f"Failed: {name}: {error}", err=True)
    raise typer.Exit(1 if summary.failures else 0)
