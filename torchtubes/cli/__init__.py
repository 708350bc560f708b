"""The ``torchtubes`` command. Each subcommand imports its work when it runs, so that help needs no PyTorch."""

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from torchtubes.cli.bench import bench
from torchtubes.cli.demo import demo
from torchtubes.cli.detect import detect
from torchtubes.cli.discover import discover
from torchtubes.cli.evaluate import evaluate
from torchtubes.cli.export import export
from torchtubes.cli.extract import extract
from torchtubes.cli.fetch_weights import fetch_weights
from torchtubes.cli.import_ import import_
from torchtubes.cli.learn import learn
from torchtubes.cli.render import render
from torchtubes.cli.report import report
from torchtubes.cli.review import review
from torchtubes.errors import TorchtubesError, explain
from torchtubes.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo)
app.command()(extract)
app.command()(learn)
app.command()(detect)
app.command()(discover)
app.command()(evaluate)
app.command()(render)
app.command()(review)
app.command()(report)
app.command()(export)
app.command("import")(import_)
app.command()(bench)
app.command()(fetch_weights)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"torchtubes {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Find the moving objects in unlabelled video and turn them into detector training data."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line and exits. A fault that the user can mend is one message, with exit status 1."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
            app(arguments, prog_name="torchtubes")
    except (TorchtubesError, OSError) as error:
        typer.echo(f"Error: {explain(error)}", err=True)
        sys.exit(1)
