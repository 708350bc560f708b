from pathlib import Path
from typing import Annotated

import typer

from torchtubes.cli import mask_options, options


def render(
    results: options.Results,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the pictures go. By default with the results.")
    ] = None,
    all_tubes: Annotated[bool, typer.Option("--all", help="Also draw the tubes that are not kept, in grey.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also repeat the extraction, and draw the steps behind each tube.")
    ] = False,
    trails: Annotated[
        float, typer.Option(metavar="SECONDS", help="Also draw where each kept tube has been for this long.")
    ] = 0,
    video_root: options.VideoRoot = None,
    masks: Annotated[bool, typer.Option("--masks", help="Also tint each kept object's mask.")] = False,
    segmenter: mask_options.Segmenter = "sam2-tiny",
    weights: options.Weights = None,
    device: options.Device = None,
) -> None:
    """Draw each result's boxes, as an MP4 and a contact sheet."""
    from torchtubes.io.results import folder_of
    from torchtubes.masks.masker import Masker
    from torchtubes.viz.render import render_folder

    out = out or folder_of(results)
    masker = Masker(segmenter, weights=weights, device=device, folder=out) if masks else None
    for path in render_folder(
        results, out, all_tubes=all_tubes, explain=explain, trail_seconds=trails, masker=masker, video_root=video_root
    ):
        typer.echo(path)
