from pathlib import Path
from typing import Annotated

import typer

from torchtubes.cli import options


def report(
    results: options.Results,
    out: Annotated[Path | None, typer.Option(help="The report's folder. By default DIR/report.")] = None,
    review: options.Review = None,
    video_root: options.VideoRoot = None,
    workers: options.Workers = None,
) -> None:
    """Write a web page, for sharing, that shows each video in whole frames with its boxes."""
    from torchtubes.review.report import write_report

    summary = write_report(results, out, review=review, video_root=video_root, workers=workers)
    for name, error in summary.without_pictures.items():
        typer.echo(f"No pictures for {name}: {error}", err=True)
    typer.echo(f"Videos: {summary.videos:,}. Tubes: {summary.tubes:,}. Failures: {summary.failures:,}.")
    typer.echo(f"Open {summary.page.absolute().as_uri()}")
