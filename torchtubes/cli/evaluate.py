from pathlib import Path
from typing import Annotated

import typer

from torchtubes.cli import mask_options, options


def evaluate(
    results: options.Results,
    truth: Annotated[Path, typer.Option(metavar="DIR", help="Holds NAME.txt, or masks in NAME/, for each result.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the JSON and the curves go. By default with the results.")
    ] = None,
    no_precision: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Leave a clip with unannotated objects out of precision. Can be repeated."),
    ] = None,
    iou: Annotated[float, typer.Option(help="The least IoU at which a box matches a true box.")] = 0.5,
    every_frame: Annotated[
        bool, typer.Option("--every-frame", help="Every frame is annotated: one with no row has no object.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of the table.")] = False,
    masks: Annotated[
        bool, typer.Option("--masks", help="Score the kept boxes' masks instead. NAME.txt is then MOTS text.")
    ] = False,
    video_root: options.VideoRoot = None,
    segmenter: mask_options.Segmenter = "sam2-tiny",
    weights: options.Weights = None,
    device: options.Device = None,
) -> None:
    """Score results against true boxes or masks."""
    from torchtubes.evaluation import evaluate_folder, output
    from torchtubes.io.results import folder_of

    out = out or folder_of(results)
    if masks:
        from torchtubes.evaluation.masks import evaluate_masks
        from torchtubes.masks.masker import Masker

        masker = Masker(segmenter, weights=weights, device=device, folder=out)
        scored = evaluate_masks(results, truth, masker, video_root=video_root)
        typer.echo(output.masks_as_json(scored) if json else output.masks_as_table(scored))
        written = output.save_mask_evaluation(scored, out)
    else:
        evaluation = evaluate_folder(results, truth, no_precision=no_precision or (), iou=iou, every_frame=every_frame)
        typer.echo(output.as_json(evaluation) if json else output.as_table(evaluation))
        written = output.save_evaluation(evaluation, out)
    for path in written:
        typer.echo(f"Wrote {path}", err=True)
