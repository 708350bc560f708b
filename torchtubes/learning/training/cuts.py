"""Cutting views from a video's frames or a labelled image, at random places and scales."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from torchtubes.appearance.dino import PATCH, DinoTokens
from torchtubes.io.video import read_frames
from torchtubes.learning.model.loss import Labels
from torchtubes.learning.training.labelled import TrueImage
from torchtubes.learning.training.mending import mend
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.learning.training.views import Picture, tokens_of, write_view
from torchtubes.ops.boxes import area, centres, clip, shift, sides
from torchtubes.segmentation.objects import Segmenter
from torchtubes.sparse import SparseBoxes

SIDE = 20 * PATCH
_MAX_ZOOM = 2.0  # in or out, from the scale at which the video will be searched
_AIMED_SHARE = 0.75  # of the views hold a box. The rest lie anywhere in a frame that has one
_AIM = 0.35  # of a view's side: how far from its middle that box may lie
_MIN_IN_VIEW, _MIN_SIDE = 0.4, 2.5  # of a box's area, and in pixels. A box that shows less is unsure


class _Cut(NamedTuple):
    column: int
    size: tuple[int, int]  # the width and height that the frame is scaled to
    corner: tuple[int, int]  # the view's left and top in that. A frame that is too small for a view is repeated
    mirrored: bool


def cut_views(
    pseudo_labels: PseudoLabels,
    video: Path,
    files: dict[Path, int],
    backbone: DinoTokens,
    segmenter: Segmenter | None,
    progress: Callable[[int], None],
) -> None:
    """Writes each of ``files`` that is missing, as its seed decides."""
    cuts, tubes = defaultdict(list), pseudo_labels.table.tubes
    size, patches = (tubes.video.width, tubes.video.height), pseudo_labels.patches
    boxes = SparseBoxes.concatenate([pseudo_labels.trusted, pseudo_labels.rejected])
    for file, seed in files.items():
        if not file.exists():
            cut = _choose_cut(boxes, patches, size, Random(seed))
            cuts[int(tubes.frames[cut.column])].append((file, cut))
    progress(len(files) - sum(map(len, cuts.values())))
    for number, frame in read_frames(video, cuts) if cuts else ():
        for file, cut in cuts[number]:
            labels, names = pseudo_labels.labels(cut.column)
            whole = Picture(frame, labels, number in pseudo_labels.table.complete_frames)
            _write_cut(file, cut, whole, names, backbone, segmenter)
            progress(1)


def cut_image_views(
    image: TrueImage,
    files: dict[Path, int],
    backbone: DinoTokens,
    segmenter: Segmenter | None,
    progress: Callable[[int], None],
) -> None:
    """As :func:`cut_views`. The segmenter changes no box, and only gives the outlines for collages."""
    missing, labels = [file for file in files if not file.exists()], image.labels
    aims = labels.boxes if image.boxes else torch.tensor([[0.0, 0.0, *image.size]])
    boxes = SparseBoxes.from_dense(aims[:, None], torch.ones(len(aims), 1, dtype=torch.bool), torch.ones(len(aims), 1))
    progress(len(files) - len(missing))
    for _, frame in read_frames(image.file, [0]) if missing else ():
        for file in missing:
            cut = _choose_cut(boxes, image.patches, image.size, Random(files[file]))
            _write_cut(file, cut, Picture(frame, labels, complete=True), image.names, backbone, segmenter)
            progress(1)


def _write_cut(
    file: Path,
    cut: _Cut,
    whole: Picture,
    names: Sequence[str | None],
    backbone: DinoTokens,
    segmenter: Segmenter | None,
) -> None:
    pixels, labels, rows = _apply(cut, whole.pixels, whole.labels)
    picture, tokens = Picture(pixels, labels, whole.complete), tokens_of(pixels, backbone)
    if segmenter is not None and len(rows):
        picture, sources = mend(picture, tokens, segmenter)
        rows = rows[sources]
    write_view(file, picture, tokens, [names[row] for row in rows.tolist()])


def _choose_cut(boxes: SparseBoxes, patches: int, size: tuple[int, int], random: Random) -> _Cut:
    usual_scale = PATCH * math.sqrt(patches / math.prod(size))
    chances = (boxes.box_scores.double() + 1e-3).cumsum(0)
    row = int(torch.searchsorted(chances, random.random() * chances[-1]))
    scale, aimed = usual_scale * _MAX_ZOOM ** random.uniform(-1, 1), random.random() < _AIMED_SHARE

    def start(middle: float, length: int) -> int:
        if length < SIDE:
            return random.randrange(length)
        middle = middle + random.uniform(-_AIM, _AIM) * SIDE if aimed else random.uniform(0, length)
        return round(min(max(middle - SIDE / 2, 0), length - SIDE))

    width, height = (max(1, round(scale * side)) for side in size)
    x, y = (scale * centres(boxes.boxes[row])).tolist()
    return _Cut(int(boxes.columns[row]), (width, height), (start(x, width), start(y, height)), random.random() < 0.5)


def _apply(cut: _Cut, frame: Tensor, labels: Labels) -> tuple[Tensor, Labels, Tensor]:
    """The view's pixels and labels, and the row in ``labels`` of each of its boxes."""
    (width, height), (left, top) = cut.size, cut.corner
    steps = torch.arange(SIDE)
    pixels = resize(frame, [height, width])[:, (top + steps[:, None]) % height, (left + steps) % width]
    growth = torch.tensor([width / frame.shape[2], height / frame.shape[1]] * 2)
    corners = torch.cartesian_prod(torch.arange(-left, SIDE, width), torch.arange(-top, SIDE, height))

    def in_view(boxes: Tensor) -> Tensor:
        boxes = shift(boxes * growth, corners[:, None]).flatten(0, 1)
        left, top, right, bottom = boxes.unbind(1)
        return torch.stack([SIDE - right, top, SIDE - left, bottom], 1) if cut.mirrored else boxes

    boxes, rejected = in_view(labels.boxes), in_view(labels.rejected)
    shown = _shows(boxes)
    rows, unsure = torch.arange(len(labels.boxes)).repeat(len(corners))[shown], [in_view(labels.unsure), boxes[~shown]]
    boxes, rejected = (clip(part, SIDE, SIDE) for part in (boxes[shown], rejected[_shows(rejected)]))
    return (
        pixels.flip(2) if cut.mirrored else pixels,
        Labels(boxes, labels.trust[rows], torch.cat(unsure), rejected),
        rows,
    )


def _shows(boxes: Tensor) -> Tensor:
    inside = clip(boxes, SIDE, SIDE)
    return (area(inside) > _MIN_IN_VIEW * area(boxes)) & (sides(inside) > _MIN_SIDE).all(1)
