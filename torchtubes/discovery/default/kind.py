"""What DINOv2 says of a place: whether it shows an object of the marked one's kind, and where that object ends."""

from collections import deque
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.appearance.dino import PATCH, DinoTokens, patch_size
from torchtubes.discovery.default.blobs import central_blobs, parted_blobs
from torchtubes.discovery.default.examples import jitter
from torchtubes.discovery.default.probe import SIDE, close_ups, fine_masks, fit_probe, patches_inside
from torchtubes.discovery.patches import boxes_at, extent_of, resize
from torchtubes.ops.boxes import area, box_sums, centres, enlarge, iom, iou, sides
from torchtubes.ops.images import pixel_grid
from torchtubes.runtime.precision import run_finite

_CONTEXT = 2.0  # a crop is this many times its object
_THINNEST = 0.35  # a crop's shorter side over its longer
_CROPS = 6
_PATCHES_ON_OBJECT, _FRAME_PATCHES = 16, (300, 1400)
_KIND_SHRINKAGE, _FRAME_SHRINKAGE, _INSTANCE_SHRINKAGE = 3.0, 10.0, 20.0  # times the tokens' mean variance
_PLAINLY_OTHER = 0.2  # a patch of the frame that scores more may show a look-alike, and is no negative
_PROMISING = 0.45
_MIN_SCORE = 0.8  # of the threshold: the score that a look-alike needs
_SETTLED = 0.7  # IoU of two close-ups in a row
_MAX_CLOSE_UPS = 5
_SEED = 0.7  # of the marked size. Growing from within an object takes in fewer neighbours than shrinking to it
_REFUSALS = 32  # places that are remembered, and not looked at again


class CloseUp(NamedTuple):
    """What the crops round N boxes show."""

    boxes: Tensor  # [N, 4]: of the object at the centre of each
    closed: Tensor  # [N, 4]: whether it ends within the crop on that side
    scores: Tensor  # [N]: 1 for the marked object, 0 for its surroundings


class KindProbes:
    """Two linear probes of patch tokens: one for whole frames, and one for crops that an object half fills."""

    def __init__(self, dino: DinoTokens, image: Tensor, box: Tensor, generator: torch.Generator) -> None:
        self.dino, self.size = dino, sides(box)
        windows = _windows(torch.cat([box[None], jitter(box, _CROPS - 1, 0.15, 0.25, generator)]))
        crops, inside = close_ups(image, windows), patches_inside(box, windows)
        crops[1::2], inside[1::2] = crops[1::2].flip(-1), inside[1::2].flip(-1)
        self.refused: deque[Tensor] = deque(maxlen=_REFUSALS)
        self._fit_crops(self._tokens(crops).flatten(0, 1), inside.flatten())

        height, width = image.shape[1:]
        patches = round(_PATCHES_ON_OBJECT * height * width / float(area(box)))
        self.frame_size = patch_size(height, width, min(max(patches, _FRAME_PATCHES[0]), _FRAME_PATCHES[1]))
        self.grid = self.frame_size[0] // PATCH, self.frame_size[1] // PATCH
        self._fit_frames(image, box)

    def read(self, image: Tensor, boxes: Tensor) -> CloseUp:
        windows = _windows(boxes)
        tokens = self._tokens(close_ups(image, windows))
        own, core, near = (patches_inside(enlarge(boxes, size), windows).flatten(1) for size in (1, 0.8, 1.5))
        kind = self.of_crops(tokens)
        scores = (kind * own).topk(SIDE).values.mean(1, keepdim=True)
        kind = kind / scores.clamp(min=0.3)
        # Neighbours of the same kind light up too, so the middle of each crop is also told from its own rim.
        likely = kind.clamp(0, 1)
        instance = fit_probe(tokens, core * likely.square(), 1 - near + (1 - likely).square(), _INSTANCE_SHRINKAGE)
        blobs = central_blobs(
            parted_blobs(fine_masks((kind + instance(tokens)) / 2, 0.5, windows, image)), windows, boxes
        )
        return CloseUp(blobs.boxes, blobs.closed, scores[:, 0] / self.own_score)

    def survey(self, image: Tensor) -> Tensor:
        """How much each patch of the frame shows the kind, as Tensor[1, 1, h, w]."""
        return self.of_frames(self._frame_tokens(image)).view(1, 1, *self.grid)

    def find(self, image: Tensor, survey: Tensor, taken: Tensor, limit: int, threshold: float) -> tuple[Tensor, Tensor]:
        """Reads up to ``limit`` bright places of ``survey`` outside ``taken``. Returns objects and their scores."""
        scale = (extent_of(image) / extent_of(survey)).repeat(2)
        points = pixel_grid(survey).flatten(1).T + 0.5
        places = boxes_at(points * scale[:2], _SEED * self.size.expand_as(points))
        cores = enlarge(places, 0.6) / scale
        means = box_sums(survey.clamp(0, 1), cores[None])[0, :, 0] / area(cores)
        # Peaks go first. The other places are for objects in a crowd, which share a peak.
        peaks = means == F.max_pool2d(means.view_as(survey), 3, 1, 1).flatten()
        order = (means + peaks).argsort(descending=True, stable=True)
        places = places[order[means[order] > _PROMISING]]

        found, scores = [taken[:0]], [means[:0]]
        for _ in range(limit):
            known = torch.cat([taken, *found, *self.refused])
            places = places[~(iom(enlarge(places, 0.5)[:, None], known) > 0.5).any(1)]
            if not len(places):
                break
            place, places = places[:1], places[1:]
            if (close_up := self._settle(image, place)) is None or close_up.scores < _MIN_SCORE * threshold:
                self.refused.append(enlarge(place, 0.7))
            elif not (iom(close_up.boxes, torch.cat(found)) > 0.5).any():
                found.append(close_up.boxes)
                scores.append(close_up.scores)
        return torch.cat(found), torch.cat(scores)

    def vouch(self, image: Tensor, boxes: Tensor) -> Tensor:
        """Whether each of ``boxes``, which were found by other means, holds anything of the kind."""
        return self.read(image, boxes).scores > _PROMISING if len(boxes) else boxes[:, 0].bool()

    def _settle(self, image: Tensor, box: Tensor) -> CloseUp | None:
        for _ in range(_MAX_CLOSE_UPS):
            close_up = self.read(image, box)
            if close_up.scores < _PROMISING:
                break
            if close_up.closed.all() & (iou(close_up.boxes, box) > _SETTLED):
                return close_up
            box = close_up.boxes
        return None

    def _fit_crops(self, tokens: Tensor, inside: Tensor) -> None:
        positive, negative = inside.square(), (1 - inside).square()
        rough = fit_probe(tokens, positive, negative, _KIND_SHRINKAGE)
        # The corners of a box are not its object.
        self.of_crops = fit_probe(tokens, positive * rough(tokens).clamp(0, 1), negative, _KIND_SHRINKAGE)
        self.own_score = (self.of_crops(tokens) * inside)[: SIDE**2].topk(SIDE).values.mean().clamp(min=0.1)

    def _fit_frames(self, image: Tensor, box: Tensor) -> None:
        tokens, frame = self._frame_tokens(image), F.pad(extent_of(image), (2, 0))[None]
        inside, near = (patches_inside(enlarge(box, size), frame, self.grid).flatten() for size in (1, _CONTEXT))
        other = 1 - inside
        for _ in range(3):
            self.of_frames = fit_probe(tokens, inside.square(), other * (1 + 3 * near), _FRAME_SHRINKAGE)
            other = (1 - inside) * torch.maximum(near, self.of_frames(tokens) < _PLAINLY_OTHER)

    def _frame_tokens(self, image: Tensor) -> Tensor:
        return self._tokens(resize(image[None, :3], self.frame_size))[0]

    def _tokens(self, pictures: Tensor) -> Tensor:
        return rearrange(run_finite(self.dino, "DINOv2", 255 * pictures), "n c h w -> n (h w) c")


def _windows(boxes: Tensor) -> Tensor:
    """The crops round ``boxes``. A thin object gets room to turn."""
    return boxes_at(centres(boxes), _CONTEXT * sides(boxes).clamp(min=_THINNEST * sides(boxes).amax(1, keepdim=True)))
