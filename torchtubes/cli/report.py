from pathlib import Path
from typing import Annotated

import typer

from torchtubes.cli import options
from torchtubes.viz.report import write_report

Review = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A review saved from the report. By default DIR/review.json, if it exists."),
]
Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Videos at once. By default one for each core, up to 16.")
]


def report(
    results: options.Results,
    out: Annotated[Path | None, typer.Option(help="The report's folder. By default DIR/report.")] = None,
    review: Review = None,
    video_root: options.VideoRoot = None,
    workers: Workers = None,
) -> None:
    """Write a web page for looking at tubes, rejecting them and naming their classes."""
    summary = write_report(results, out, review=review, video_root=video_root, workers=workers)
    for name, error in summary.without_thumbnails.items():
        typer.echo(f"No thumbnails for {name}: {error}", err=True)
    typer.echo(f"Videos: {summary.videos:,}. Tubes: {summary.tubes:,}. Failures: {summary.failures:,}.")
    typer.echo(f"Open {summary.page.absolute().as_uri()}")
