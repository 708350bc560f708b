from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from torchtubes.cli import options


def bench(
    video: Annotated[Path | None, typer.Argument(metavar="[VIDEO]", help="By default a generated clip.")] = None,
    job: Annotated[str, typer.Option(metavar="NAME", help="extract, detect, or train: steps of `learn`.")] = "extract",
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="The detector for --job detect.")] = None,
    preset: options.Preset = "default",
    weights: options.Weights = None,
    device: options.Device = None,
    frames: Annotated[int, typer.Option(metavar="N", help="Time the first N frames.")] = 64,
    repeats: Annotated[int | None, typer.Option(metavar="N", help="Timed runs of each row.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="One eager row, and only what other options add.")] = False,
    precision: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A row: usual, float32, bfloat16 or float16. Repeatable.")
    ] = None,
    chunk: Annotated[list[int] | None, typer.Option(metavar="N", help="A row at this chunk size. Repeatable.")] = None,
    decode: Annotated[bool | None, typer.Option("--decode/--no-decode", help="A row that reads the file.")] = None,
    compile: Annotated[
        bool | None, typer.Option("--compile/--no-compile", help="A compiled row. By default only on CUDA.")
    ] = None,
    backend: Annotated[str, typer.Option(metavar="NAME", help="torch.compile's backend.")] = "inductor",
    mode: Annotated[str, typer.Option(metavar="NAME", help="torch.compile's mode, as reduce-overhead.")] = "default",
    json: Annotated[Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write every figure.")] = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write a profiler trace.")] = None,
) -> None:
    """Measure speed, memory and accuracy on this machine."""
    from torchtubes.bench.plan import Plan
    from torchtubes.bench.run import run_bench
    from torchtubes.bench.tables import format_report
    from torchtubes.settings import resolve_device

    plan = Plan.choose(
        resolve_device(device),
        quick=quick,
        job=job,
        model=model,
        video=video,
        preset=preset,
        weights=weights,
        frames=frames,
        repeats=repeats,
        precisions=tuple(precision) if precision else None,
        chunks=tuple(chunk) if chunk else None,
        decode=decode,
        compile=compile,
        backend=backend,
        mode=mode,
        trace=trace,
    )
    report = run_bench(plan, partial(typer.echo, err=True))
    typer.echo(format_report(report))
    if json:
        report.save(json)
    report.raise_for_failures()
