"""Each tube as a strip of thumbnails, evenly spread over its life."""

import os
from collections import defaultdict
from pathlib import Path
from threading import Event

from PIL import Image, ImageDraw

from torchtubes.atomic import atomic_path
from torchtubes.io.results import locate_video
from torchtubes.io.video import read_frames
from torchtubes.threads import until
from torchtubes.tubes import Tubes

THUMBNAILS = 8
SIDE = 96
GAP = 2
CONTEXT = 1.5  # a thumbnail's side over the box's longer one, so that a box that cuts its object shows it


def write_strips(tubes: Tubes, paths: list[Path], video_root: str | os.PathLike[str] | None, stop: Event) -> None:
    """Writes those of the tubes' strips that are not at their ``paths`` yet, in one pass over the video."""
    wanted = defaultdict(list)  # by frame: which strip, which place in it, of how many, and the box
    for row, path in enumerate(paths):
        if not path.exists():
            own = tubes.of_tube(row)
            shown = _spread(len(own))
            for place, index in enumerate(shown):
                frame = int(tubes.frames[own.columns[index]])
                wanted[frame].append((row, place, len(shown), own.boxes[index].tolist()))
    if not wanted:
        return
    strips = {}
    for frame, pixels in until(stop, read_frames(locate_video(tubes, video_root), wanted)):
        image = Image.fromarray(pixels.permute(1, 2, 0).numpy())
        for row, place, places, box in wanted[frame]:
            if place == 0:
                strips[row] = Image.new("RGB", (places * (SIDE + GAP) - GAP, SIDE), "white")
            strips[row].paste(_thumbnail(image, box), (place * (SIDE + GAP), 0))
            if place == places - 1:
                with atomic_path(paths[row]) as temporary:
                    strips.pop(row).save(temporary, "JPEG", quality=80)


def _spread(count: int) -> list[int]:
    if count <= THUMBNAILS:
        return list(range(count))
    return [round(place * (count - 1) / (THUMBNAILS - 1)) for place in range(THUMBNAILS)]


def _thumbnail(image: Image.Image, box: list[float]) -> Image.Image:
    x1, y1, x2, y2 = box
    side = round(min(max(CONTEXT * max(x2 - x1, y2 - y1), 16), max(image.size)))
    left, top = _start((x1 + x2) / 2, side, image.width), _start((y1 + y2) / 2, side, image.height)
    thumbnail = image.crop((left, top, left + side, top + side)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    x1, y1, x2, y2 = ((value - origin) * SIDE / side for value, origin in zip(box, (left, top) * 2, strict=True))
    ImageDraw.Draw(thumbnail).rectangle((x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), outline="yellow")
    return thumbnail


def _start(centre: float, side: int, length: int) -> int:
    """Where a window around ``centre`` starts: inside the frame if it fits, else centred on the frame."""
    return round(min(max(centre - side / 2, 0), length - side) if side <= length else (length - side) / 2)
