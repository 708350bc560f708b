"""A result as a notebook shows it."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from torchtubes.errors import InputError
from torchtubes.io.results import locate_video
from torchtubes.tubes import Tubes
from torchtubes.viz.render import render_sheet

_GREY = 48


def sheet_jpeg(tubes: Tubes) -> bytes | None:
    """The contact sheet. Where the video is not at hand, as for frames from memory, the boxes stand on grey."""
    info = tubes.video
    if not (len(tubes.frames) and info.width and info.height):
        return None
    with TemporaryDirectory() as folder:
        path = Path(folder, "sheet.jpg")
        try:
            render_sheet(tubes, locate_video(tubes), path)
        except InputError:
            grey = torch.tensor(_GREY, dtype=torch.uint8, device="cpu")
            render_sheet(tubes, grey.expand(int(tubes.frames[-1]) + 1, 3, info.height, info.width), path)
        return path.read_bytes()
