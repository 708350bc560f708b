from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from torchtubes.cli import options


def detect(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Videos, photographs, folders of either, list files.")
    ],
    model: Annotated[Path, typer.Option(metavar="DIR", help="The --out folder of `learn`, or a saved detector.")],
    out: options.Out,
    photos: Annotated[
        bool, typer.Option("--photos", help="Take numbered images for photographs, not for the frames of a video.")
    ] = False,
    patches: Annotated[
        int | None,
        typer.Option(min=16, metavar="N", help="Squares of 14 pixels to scale a frame to. More find smaller objects."),
    ] = None,
    objects: options.Objects = None,
    device: options.Device = None,
    compile: options.Compile = False,
    decoder: options.Decoder = "pyav",
    start: options.Start = None,
    end: options.End = None,
    stride: options.Stride = 1,
    workers: options.DeviceWorkers = None,
    timeout: options.Timeout = 300,
    replace_reviewed: options.ReplaceReviewed = False,
) -> None:
    """Find objects by their looks alone, with a detector from `learn`. A rerun skips what is finished."""
    from torchtubes.batch.detect import DetectTask
    from torchtubes.batch.ranks import rank_device
    from torchtubes.batch.run import default_workers, run_batch
    from torchtubes.io.video import Selection
    from torchtubes.learning.inference.detecting import VideoDetector

    task = DetectTask(
        build=partial(VideoDetector.load, model, patches, objects),
        out=out,
        photos=photos,
        compile=compile,
        decoder=decoder,
        selection=Selection(start, end, stride),
        replace_reviewed=replace_reviewed,
    )
    target = rank_device(device)
    count = default_workers(target) if workers is None else workers
    if summary := run_batch(inputs, task, target, workers=count, timeout_seconds=timeout, or_cpu=device is None):
        summary.raise_for_failures()
        typer.echo(f"{summary}. Results are in {out}")
