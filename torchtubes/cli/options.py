"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Results = Annotated[Path, typer.Argument(metavar="DIR", help="A folder of results, or one result file.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write into.")]
ReplaceReviewed = Annotated[
    bool, typer.Option("--replace-reviewed", help="Replace a result even if decisions on its tubes will no longer fit.")
]
VideoRoot = Annotated[Path | None, typer.Option(metavar="DIR", help="Where to look for videos that have moved.")]

Preset = Annotated[str, typer.Option(metavar="NAME", help="default, paper, or offline, which needs no weights.")]
Weights = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A folder of weights. By default TORCHTUBES_WEIGHTS, or torchvision's cache."),
]
Device = Annotated[str | None, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N. By default a GPU, if any.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same tubes.")]

Decoder = Annotated[str, typer.Option(metavar="NAME", help="pyav or decord.")]
# torchrun takes --start for its own --start-method, hence the longer names.
Start = Annotated[
    float | None,
    typer.Option("--start", "--start-seconds", metavar="SECONDS", help="Leave out frames before this time."),
]
End = Annotated[
    float | None, typer.Option("--end", "--end-seconds", metavar="SECONDS", help="Leave out frames from this time on.")
]
Stride = Annotated[int, typer.Option(metavar="N", help="Process every N-th frame.")]
