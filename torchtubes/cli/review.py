import webbrowser
from contextlib import suppress
from threading import Thread
from typing import Annotated, Any

import typer

import torchtubes
from torchtubes.cli import options


def review(
    results: options.Results,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="By default any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the app in a browser.")] = True,
    min_score: options.MinScore = None,
    skip_duplicates: options.SkipDuplicates = False,
    class_name: options.ClassName = None,
    class_from_folder: options.ClassFromFolder = False,
    ignore: options.Ignore = None,
    min_size: options.MinSize = 0,
    unsure: options.Unsure = "paint",
    background_fraction: options.BackgroundFraction = 0.1,
    review: options.Review = None,
    video_root: options.VideoRoot = None,
    segmenter: Annotated[
        str,
        typer.Option(metavar="NAME", help="For clicks and masks: sam2-tiny, or none, which gives only rough masks."),
    ] = "sam2-tiny",
    weights: options.Weights = None,
    device: options.Device = None,
) -> None:
    """Look at what an export would hold, and correct it, in a browser. Give the options that you export with."""
    from torchtubes.annotations.ignoring import Ignored
    from torchtubes.annotations.selection import Selection
    from torchtubes.review.collection import Collection
    from torchtubes.review.embeddings import Embeddings
    from torchtubes.review.outlining import LazyMasker
    from torchtubes.review.server import ReviewServer

    selection = Selection(
        min_score=min_score,
        skip_duplicates=skip_duplicates,
        class_name=class_name,
        class_from_folder=class_from_folder,
        ignored=Ignored.read(ignore or ()),
        min_size=min_size,
        unsure=unsure,
        background_fraction=background_fraction,
    )
    masker = LazyMasker(segmenter, weights, device)
    collection = Collection(results, selection, review)
    embeddings = Embeddings(collection, video_root, weights, device)
    server = ReviewServer(collection, _discover, port, video_root, masker, embeddings)
    typer.echo(f"Open {server.address}\nEach edit is saved as you make it. Press Ctrl-C to stop.")
    if browser:
        Thread(target=webbrowser.open, args=[server.address], daemon=True).start()  # some browsers return only on exit
    with suppress(KeyboardInterrupt):
        server.run()


def _discover(*args: Any, **options: Any) -> "torchtubes.Tubes":
    """Imports the extractor only when someone follows a box, as that takes seconds."""
    return torchtubes.discover(*args, **options)
