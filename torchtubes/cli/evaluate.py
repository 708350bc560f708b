from pathlib import Path
from typing import Annotated

import typer

from torchtubes.cli import options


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
) -> None:
    """Score results against true boxes."""
    from torchtubes.evaluation import evaluate_folder
    from torchtubes.evaluation.output import as_json, as_table, save_evaluation
    from torchtubes.io.results import folder_of

    evaluation = evaluate_folder(results, truth, no_precision=no_precision or (), iou=iou, every_frame=every_frame)
    typer.echo(as_json(evaluation) if json else as_table(evaluation))
    for path in save_evaluation(evaluation, out or folder_of(results)):
        typer.echo(f"Wrote {path}", err=True)
