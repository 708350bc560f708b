"""What DINOv2 says of a place: whether it shows an object of the marked one's kind, and where that object ends."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.appearance.dino import PATCH, DinoTokens, patch_size
from torchtubes.discovery.default.blobs import central_blobs, parted_blobs
from torchtubes.discovery.default.examples import jitter
from torchtubes.discovery.default.probe import SIDE, close_ups, fine_masks, fit_probe, patches_inside
from torchtubes.discovery.patches import boxes_at, extent_of, lie_on, resize
from torchtubes.ops.boxes import area, box_sums, centres, enlarge, iou, sides
from torchtubes.ops.components import component_boxes
from torchtubes.runtime.precision import run_finite

_CONTEXT = 2.0  # a crop is this many times its object
_THINNEST = 0.35  # a crop's shorter side over its longer
_CROPS = 6
_PATCHES_ON_OBJECT, _FRAME_PATCHES = 16, (300, 1400)
_KIND_SHRINKAGE, _FRAME_SHRINKAGE = 3.0, 10.0  # times the tokens' mean variance
_PLAINLY_OTHER = 0.2  # a patch of the frame that scores more may show a look-alike, and is no negative
_PROMISING = 0.45
_ZOOM = 4  # blobs are read at this many points a patch
_AREAS = 0.2, 5.0  # of a box, over the marked one's
_PLACES = 32  # that get a close-up in one frame
_SETTLED = 0.7  # IoU of two close-ups in a row
_MIN_SCORE = 0.8  # of the threshold: the score that a look-alike needs


class KindProbes:
    """Two linear probes of patch tokens: one for whole frames, and one for crops that an object half fills."""

    def __init__(self, dino: DinoTokens, image: Tensor, box: Tensor, generator: torch.Generator) -> None:
        self.dino, self.size = dino, sides(box)
        windows = _windows(torch.cat([box[None], jitter(box, _CROPS - 1, 0.15, 0.25, generator)]))
        crops, inside = close_ups(image, windows), patches_inside(box, windows)
        crops[1::2], inside[1::2] = crops[1::2].flip(-1), inside[1::2].flip(-1)
        self._fit_crops(self._tokens(crops).flatten(0, 1), inside.flatten())

        height, width = image.shape[1:]
        patches = round(_PATCHES_ON_OBJECT * height * width / float(area(box)))
        self.frame_size = patch_size(height, width, min(max(patches, _FRAME_PATCHES[0]), _FRAME_PATCHES[1]))
        self.grid = self.frame_size[0] // PATCH, self.frame_size[1] // PATCH
        self._fit_frames(image, box)

    def survey(self, image: Tensor) -> Tensor:
        """How much each patch of the frame shows the kind, as Tensor[1, 1, h, w]."""
        return self.of_frames(self._frame_tokens(image)).view(1, 1, *self.grid)

    def find(self, image: Tensor, survey: Tensor, taken: Tensor) -> tuple[Tensor, Tensor]:
        """The objects of the kind apart from the boxes ``taken``, and scores to be compared with the threshold."""
        bright = F.interpolate(survey, scale_factor=float(_ZOOM), mode="bicubic")[0] > _PROMISING
        boxes = component_boxes(bright, bright, _ZOOM**2)[0] * (extent_of(image) / extent_of(bright)).repeat(2)
        boxes = boxes[self._is_plausible(boxes, taken)]
        places = boxes[(area(boxes) / self.size.prod()).log().abs().argsort(stable=True)[:_PLACES]]
        if not len(places):
            return places, places[:, 0]
        boxes, closed, scores = self._read(image, places)
        if (again := (scores > _PROMISING) & ~(closed & (iou(boxes, places) > _SETTLED))).any():
            boxes[again], closed[again], scores[again] = self._read(image, boxes[again])
        whole = closed & self._is_plausible(boxes, taken)
        return boxes[whole], scores[whole] / _MIN_SCORE

    def _is_plausible(self, boxes: Tensor, taken: Tensor) -> Tensor:
        areas = area(boxes) / self.size.prod()
        return (areas > _AREAS[0]) & (areas < _AREAS[1]) & ~lie_on(boxes, taken)

    def _read(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The object in the middle of a close-up of each box, whether it ends there, and its score, up to about 1."""
        windows = _windows(boxes)
        kind = self.of_crops(self._tokens(close_ups(image, windows)))
        scores = (kind * patches_inside(boxes, windows).flatten(1)).topk(SIDE).values.mean(1, keepdim=True)
        masks = fine_masks(kind / scores.clamp(min=0.3), 0.5, windows, image)
        blobs = central_blobs(parted_blobs(masks), windows, boxes)
        return blobs.boxes, blobs.closed.all(1), scores[:, 0] / self.own_score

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


def bears_out(survey: Tensor, image: Tensor, boxes: Tensor) -> Tensor:
    """Whether the middle of each of ``boxes``, which were found by other means, shows anything of the kind."""
    cores = enlarge(boxes, 0.6) * (extent_of(survey) / extent_of(image)).repeat(2)
    return box_sums(survey.clamp(0, 1), cores[None])[0, :, 0] > _PLAINLY_OTHER * area(cores)


def _windows(boxes: Tensor) -> Tensor:
    """The crops round ``boxes``. A thin object gets room to turn."""
    return boxes_at(centres(boxes), _CONTEXT * sides(boxes).clamp(min=_THINNEST * sides(boxes).amax(1, keepdim=True)))
