from functools import partial
from typing import Annotated

import typer

from torchtubes.cli import options


def extract(
    videos: Annotated[
        list[str], typer.Argument(metavar="VIDEO...", help="Files, folders of videos, folders of frames, list files.")
    ],
    out: options.Out,
    preset: options.Preset = "default",
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="raft-small, raft-large or inverse-search.")] = None,
    features: Annotated[str | None, typer.Option(metavar="NAME", help="For paper: alexnet, hog or timm:NAME.")] = None,
    appearance: Annotated[
        str | None, typer.Option(metavar="NAME", help="dinov2-small, or none to go by motion alone.")
    ] = None,
    crops: Annotated[
        str, typer.Option(metavar="NAME", help="shared: one network pass a frame. warped: one for each box.")
    ] = "shared",
    objects: options.Objects = None,
    weights: options.Weights = None,
    device: options.Device = None,
    compile: options.Compile = False,
    decoder: options.Decoder = "pyav",
    start: options.Start = None,
    end: options.End = None,
    stride: options.Stride = 1,
    seed: options.Seed = 0,
    memory_budget: Annotated[
        float, typer.Option(metavar="GB", help="Device memory for one worker's chunk of frames.")
    ] = 4.0,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Videos decoded and extracted at once on each device.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Give up on a video when nothing has moved for this long.")
    ] = 300,
    replace_reviewed: options.ReplaceReviewed = False,
) -> None:
    """Find the moving objects in videos. A rerun skips those that are finished."""
    from torchtubes.batch.ranks import rank_device
    from torchtubes.batch.run import default_workers, run_batch
    from torchtubes.batch.task import Task
    from torchtubes.extraction.extractor import TubeExtractor
    from torchtubes.io.video import Selection

    build = partial(
        TubeExtractor,
        preset,
        flow=flow,
        features=features,
        appearance=appearance,
        crops=crops,
        weights=weights,
        seed=seed,
        objects=objects,
        memory_budget_gb=memory_budget,
    )
    task = Task(
        build=build,
        out=out,
        compile=compile,
        decoder=decoder,
        selection=Selection(start, end, stride),
        replace_reviewed=replace_reviewed,
    )
    target = rank_device(device)
    count = default_workers(target, memory_budget) if workers is None else workers
    if summary := run_batch(videos, task, target, workers=count, timeout_seconds=timeout, or_cpu=device is None):
        summary.raise_for_failures()
        typer.echo(f"{summary}. Results are in {out}")
