"""Where an object may be without a trusted box, and which frames surely hold none."""

from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.ops.boxes import area, clip, coverage, enlarge, sides
from torchtubes.sparse import SparseBoxes
from torchtubes.tubes import Tubes, VideoInfo

GROWTH = 1.2  # of a doubtful or guessed box, which seldom fits its object
MAX_UNSURE_SHARE = 0.5  # of a frame's area
QUIET_SECONDS = 1.0  # an object is in view a little before its tube starts, and after it ends
_EDGE_REACH = 0.25  # of a box's side: this near the frame's edge, its object can have come or gone
_GRID = 64  # cells across a frame, on which areas are measured


def grown(boxes: SparseBoxes, video: VideoInfo) -> SparseBoxes:
    return replace(boxes, boxes=clip(enlarge(boxes.boxes, GROWTH), video.height, video.width))


def mostly_unsure(unsure: SparseBoxes, labels: SparseBoxes, tubes: Tubes) -> Tensor:
    """Tensor[T]: the frames of which ``unsure`` would hide too much. ``labels`` are in frame order."""
    width, height = tubes.video.width, tubes.video.height
    scale = _GRID / unsure.boxes.new_tensor([width, height] * 2)
    unsure = unsure[unsure.columns.argsort()]

    def cells(boxes: SparseBoxes, column: int) -> Tensor:
        start, stop = torch.searchsorted(boxes.columns, boxes.columns.new_tensor([column, column + 1])).tolist()
        x1, y1, x2, y2 = (boxes.boxes[start:stop] * scale).T
        return coverage(y1, y2, _GRID).T @ coverage(x1, x2, _GRID) >= 0.5

    # Overlaps count twice in this sum, so only the frames that it names need measuring.
    total = unsure.boxes.new_zeros(len(tubes.frames)).index_add_(0, unsure.columns, area(unsure.boxes))
    mostly = total > MAX_UNSURE_SHARE * width * height
    for column in mostly.nonzero()[:, 0].tolist():
        mostly[column] = (cells(unsure, column) & ~cells(labels, column)).float().mean() > MAX_UNSURE_SHARE
    return mostly


def surely_empty(objects: SparseBoxes, tubes: Tubes) -> Tensor:
    """Tensor[T]: the frames well after the last of ``objects`` has gone, and well before the next one comes.

    A tube that ends or starts away from the frame's edge may be an object that stands still, so it vouches for nothing.
    """
    video, frames = tubes.video, tubes.frames.double()
    if not len(objects):  # more often a video on which extraction failed than an empty one
        return torch.zeros_like(frames, dtype=torch.bool)
    boxes = objects.boxes
    to_edge = torch.minimum(boxes[:, :2], boxes.new_tensor([video.width, video.height]) - boxes[:, 2:])
    inland = (to_edge > _EDGE_REACH * sides(boxes)).all(1)
    busy = objects.columns.unique()
    # Each list has one more entry at either end, for the time before the first box and after the last.
    stays = torch.nn.functional.pad(torch.isin(busy, objects.columns[inland]), (1, 1))
    times = torch.cat([frames.new_tensor([-torch.inf]), frames[busy], frames.new_tensor([torch.inf])])
    after = torch.searchsorted(times, frames)
    quiet = torch.minimum(frames - times[after - 1], times[after] - frames) >= QUIET_SECONDS * (video.fps or 25)
    return quiet & ~stays[after - 1] & ~stays[after]
