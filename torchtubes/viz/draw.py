"""Boxes on pictures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.masks.mask import VideoMasks
from torchtubes.ops.boxes import centres
from torchtubes.tubes import Tubes

_COLOURS = ("#ffd60a", "#00e5ff", "#ff4fd8", "#5dff5d", "#ff8c1a", "#8fa8ff", "#ff6b6b", "#c792ff", "#1de9b6", "#fff")
_NOT_KEPT = "#aaa"
_GAP = 4
_MASK_OPACITY = 128
FPS_WITHOUT_CLOCK = 24.0


@dataclass(frozen=True)
class Extras:
    """What is drawn beside the boxes."""

    trail_seconds: float = 0.0  # of the path of each kept box's centre
    masks: VideoMasks = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.trail_seconds >= 0:
            raise InputError(f"Trails must last 0 seconds or more, got {self.trail_seconds}.")


BOXES_ONLY = Extras()


def tube_colour(tube_id: int) -> str:
    return _COLOURS[(tube_id - 1) % len(_COLOURS)]


def draw_tubes(
    frame: Tensor, tubes: Tubes, column: int, size: tuple[int, int], extras: Extras = BOXES_ONLY
) -> Image.Image:
    """A uint8 ``Tensor[3, H, W]`` at ``size`` (width, height), with the boxes of ``tubes.frames[column]`` on it.

    Kept tubes have their own colour, id and score. Others are thin and grey.
    """
    image = Image.fromarray(frame.permute(1, 2, 0).cpu().numpy())
    for tube_id, mask in extras.masks.get(int(tubes.frames[column]), {}).items():
        image.paste(tube_colour(tube_id), mask.window, Image.fromarray(mask.pixels.astype("uint8") * _MASK_OPACITY))
    image = image.resize(size, Image.Resampling.BILINEAR)
    canvas, line = ImageDraw.Draw(image), max(2, round(max(size) / 400))
    here = tubes.in_frame(column)
    scale = here.boxes.new_tensor([size[0] / frame.shape[2], size[1] / frame.shape[1]] * 2)
    for row, box in zip(here.rows.flip(0).tolist(), here.boxes.flip(0), strict=True):  # the best ends on top
        left, top, right, bottom = (box * scale).round().tolist()
        tube_id, kept = int(tubes.ids[row]), bool(tubes.keep[row])
        colour = tube_colour(tube_id) if kept else _NOT_KEPT
        for path in _trail(tubes, row, column, extras.trail_seconds) if kept and extras.trail_seconds else ():
            canvas.line((path * scale[:2]).flatten().tolist(), fill=colour, width=line, joint="curve")
        corners = (left, top, max(left, right - 1), max(top, bottom - 1))
        canvas.rectangle(corners, outline=colour, width=line if kept else line // 2)
        draw_label(canvas, f"{tube_id}: {float(tubes.scores[row]):.2f}", left, top, colour, 6 * line)
    return image


def _trail(tubes: Tubes, row: int, column: int, seconds: float) -> Sequence[Tensor]:
    """A tube's latest centres, as a Tensor[N, 2] for each stretch that has no gap."""
    own, span = tubes.of_tube(row), seconds * (tubes.video.fps or FPS_WITHOUT_CLOCK)
    own = own[(own.columns <= column) & (tubes.frames[own.columns] >= int(tubes.frames[column]) - span)]
    return centres(own.boxes).tensor_split(((own.columns.diff() > 1).nonzero()[:, 0] + 1).tolist())


def contact_sheet(tiles: Sequence[tuple[str, Image.Image]], columns: int) -> Image.Image:
    """Captioned pictures of one size, in rows."""
    width, height = (side + _GAP for side in tiles[0][1].size)
    columns = min(columns, len(tiles))
    sheet = Image.new("RGB", (columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP), "#111")
    for place, (caption, tile) in enumerate(tiles):
        row, column = divmod(place, columns)
        sheet.paste(tile, (column * width + _GAP, row * height + _GAP))
        draw_label(ImageDraw.Draw(sheet), caption, column * width + _GAP, (row + 1) * height, "#eee", 12)
    return sheet


def draw_label(canvas: ImageDraw.ImageDraw, text: str, left: float, bottom: float, colour: str, size: int) -> None:
    top, font = max(0, bottom - size - 2), _font(size)
    canvas.rectangle((left, top, left + font.getlength(text) + 4, top + size + 1), fill=colour)
    canvas.text((left + 2, top), text, fill="black", font=font)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
