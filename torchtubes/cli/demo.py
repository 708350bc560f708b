from pathlib import Path

import typer

from torchtubes.cli import options
from torchtubes.demo.run import run_demo


def demo(out: options.Out = Path("torchtubes-demo"), device: options.Device = None) -> None:
    """Make a clip, find its objects, draw them and score them. Downloads nothing."""
    typer.echo(run_demo(out, device))
