from pathlib import Path
from typing import Annotated

import typer

from torchtubes.cli import options


def learn(
    results: options.Results,
    out: options.Out,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="SET", help="COCO or YOLO images to train on too, which give the classes and box style."),
    ] = None,
    views: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Cuts from frames to train on. By default 64 a video, from 320 to 4,096."
        ),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Of training. By default one for each view, and at least 500."),
    ] = None,
    objects: options.Objects = None,
    backbone: Annotated[
        str, typer.Option(metavar="NAME", help="dinov2-small, or the larger and slower dinov2-base.")
    ] = "dinov2-small",
    segmenter: Annotated[
        str, typer.Option(metavar="NAME", help="sam2-tiny, which mends the boxes that it trains on, or none.")
    ] = "sam2-tiny",
    review: options.Review = None,
    video_root: options.VideoRoot = None,
    weights: options.Weights = None,
    device: options.Device = None,
    compile: options.Compile = False,
    seed: options.Seed = 0,
    workers: options.DeviceWorkers = None,
    timeout: options.Timeout = 300,
    replace_reviewed: options.ReplaceReviewed = False,
) -> None:
    """Train a detector on results, and label their videos again with it. A rerun goes on where it stopped."""
    from torchtubes.batch.learn import learn_collection

    summary = learn_collection(
        results,
        out,
        labels=labels,
        views=views,
        steps=steps,
        objects=objects,
        backbone=backbone,
        segmenter=segmenter,
        review=review,
        video_root=video_root,
        weights=weights,
        device=device,
        compile=compile,
        seed=seed,
        workers=workers,
        timeout_seconds=timeout,
        replace_reviewed=replace_reviewed,
    )
    if summary:
        summary.raise_for_failures()
        typer.echo(f"{summary}. The results and the detector are in {out}. Name its groups with `torchtubes review`.")
