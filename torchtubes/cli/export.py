from pathlib import Path
from typing import Annotated, Literal

import typer

from torchtubes.cli import mask_options, options


def export(
    results: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of results, or result files.")],
    format: Annotated[Literal["coco", "yolo", "mot", "crops", "csv"], typer.Option(help="The dataset's layout.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write it. A rerun resumes or updates it.")],
    min_score: options.MinScore = None,
    skip_duplicates: options.SkipDuplicates = False,
    class_name: options.ClassName = None,
    class_from_folder: options.ClassFromFolder = False,
    ignore: options.Ignore = None,
    min_size: options.MinSize = 0,
    unsure: options.Unsure = "paint",
    background_fraction: options.BackgroundFraction = 0.1,
    val_fraction: Annotated[
        float, typer.Option(help="The share of the images, and of each class, to hold out for validation.")
    ] = 0.0,
    val_video: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Hold out this result, folder or pattern for validation.")
    ] = None,
    review: options.Review = None,
    video_root: options.VideoRoot = None,
    workers: options.Workers = None,
    masks: Annotated[bool, typer.Option("--masks", help="Give each box its object's mask.")] = False,
    segmenter: mask_options.Segmenter = "sam2-tiny",
    weights: options.Weights = None,
    device: options.Device = None,
) -> None:
    """Write the kept tubes as a dataset: COCO, YOLO, MOTChallenge or crops. Or as tables of positions: csv."""
    from torchtubes.export import export_dataset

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
        unsure=unsure,
        background_fraction=background_fraction,
        val_fraction=val_fraction,
        val_videos=val_video or (),
        review=review,
        video_root=video_root,
        workers=workers,
        masks=masks,
        segmenter=segmenter,
        weights=weights,
        device=device,
    )
    typer.echo(f"{out}: {summary}")
    for name, error in summary.failures.items():
        typer.echo(f"Failed: {name}: {error}", err=True)
    raise typer.Exit(1 if summary.failures else 0)
