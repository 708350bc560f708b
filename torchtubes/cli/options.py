"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Results = Annotated[Path, typer.Argument(metavar="DIR", help="A folder of results, or one result file.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write into.")]
ReplaceReviewed = Annotated[
    bool, typer.Option("--replace-reviewed", help="Replace a result even if decisions on its tubes will no longer fit.")
]
VideoRoot = Annotated[Path | None, typer.Option(metavar="DIR", help="Where to look for videos that have moved.")]

Review = Annotated[Path | None, typer.Option(metavar="FILE", help="A review file to obey in place of DIR/review.json.")]
Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Videos at once. By default one for each core, up to 16.")
]

MinScore = Annotated[
    float | None, typer.Option(help="Use the tubes that score at least this, in place of the kept ones.")
]
SkipDuplicates = Annotated[
    bool, typer.Option("--skip-duplicates", help="Leave out frames whose boxes have hardly moved.")
]
ClassName = Annotated[str | None, typer.Option(help="The class of every tube. By default 'object'.")]
ClassFromFolder = Annotated[
    bool, typer.Option("--class-from-folder", help="Name each class after the folder that holds the video.")
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="X1,Y1,X2,Y2|MASK", help="Take no label from this box, or from where this image is white."),
]
MinSize = Annotated[float, typer.Option(metavar="PIXELS", help="Take no label with a shorter side than this.")]
Unsure = Annotated[
    Literal["paint", "skip"],
    typer.Option(help="Paint out what may be an object and has no label, or skip frames with a doubtful box or a gap."),
]
BackgroundFraction = Annotated[float, typer.Option(help="The share of each video's images that are empty frames.")]

Preset = Annotated[str, typer.Option(metavar="NAME", help="default, paper, or offline, which needs no weights.")]
Weights = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A folder of weights. By default TORCHTUBES_WEIGHTS, or the user's caches."),
]
Device = Annotated[str | None, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N. By default a GPU, if any.")]
Seed = Annotated[int, typer.Option(help="On a CPU, the same seed gives the same tubes.")]
Objects = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="So many objects are there from start to end, as in a tank. Gives N tubes."),
]
Compile = Annotated[bool, typer.Option("--compile", help="Use torch.compile, which pays on long runs.")]
DeviceWorkers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Videos worked on at once on each device.")]
Timeout = Annotated[
    float, typer.Option(min=1, metavar="SECONDS", help="Give up on a video when nothing has moved for this long.")
]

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
