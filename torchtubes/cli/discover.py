from typing import Annotated

import typer

from torchtubes.cli import options


def discover(
    video: Annotated[str, typer.Argument(metavar="VIDEO", help="A video file, or a folder of frames.")],
    box: Annotated[
        str,
        typer.Option(
            metavar="X1,Y1,X2,Y2", help="One object's left, top, right and bottom in pixels, or auto to find one."
        ),
    ],
    out: options.Out,
    frame: Annotated[
        int | None, typer.Option(metavar="N", help="The frame that the box is in, from 0. By default the first.")
    ] = None,
    prune: Annotated[bool, typer.Option(help="Keep only the objects that move with the marked one.")] = True,
    preset: options.Preset = "default",
    threshold: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Lower finds more look-alikes. By default 0.8; paper 0.78.")
    ] = None,
    max_objects: Annotated[int, typer.Option(metavar="N", help="The most objects followed at once.")] = 100,
    weights: options.Weights = None,
    device: options.Device = None,
    decoder: options.Decoder = "pyav",
    start: options.Start = None,
    end: options.End = None,
    stride: options.Stride = 1,
    seed: options.Seed = 0,
    replace_reviewed: options.ReplaceReviewed = False,
) -> None:
    """Follow one marked object, and the objects that look like it, through a video."""
    from torchtubes import api
    from torchtubes.atomic import check_writable
    from torchtubes.batch.resume import assign_names, save_result
    from torchtubes.io.inputs import Job
    from torchtubes.io.results import Request
    from torchtubes.io.video import open_video
    from torchtubes.io.video.paths import absolute
    from torchtubes.progress import progress_bar
    from torchtubes.settings import describe_device, resolve_device

    frames = open_video(video, decoder=decoder, start_seconds=start, end_seconds=end, stride=stride).expected_frames
    check_writable(out)
    target = resolve_device(device)
    typer.echo(f"Using {describe_device(target)}.", err=True)
    with progress_bar("Discovering", frames and frames * (2 if box == "auto" else 1)) as advance:
        tubes = api.discover(
            video,
            box,
            frame=frame,
            preset=preset,
            prune=prune,
            threshold=threshold,
            max_objects=max_objects,
            weights=weights,
            seed=seed,
            device=target,
            decoder=decoder,
            start_seconds=start,
            end_seconds=end,
            stride=stride,
            progress=advance,
        )
    source = absolute(video)
    (job,) = assign_names(
        [Job(str(source), source.name if source.is_dir() else source.stem)], out, Request.of(tubes.settings)
    )
    path = save_result(tubes, out, job.name, replace_reviewed=replace_reviewed)
    typer.echo(f"{tubes.summary()}. Wrote {path}")
