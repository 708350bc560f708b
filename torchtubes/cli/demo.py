from pathlib import Path

import typer

from torchtubes.cli import options


def demo(out: options.Out = Path("torchtubes-demo"), device: options.Device = None) -> None:
    """Make a clip, find its objects, draw them and score them. Downloads nothing."""
    from torchtubes.demo.run import run_demo

    typer.echo(run_demo(out, device))
