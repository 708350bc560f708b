"""The whole network, from pictures of one size to a fixed number of scored boxes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchtubes.appearance.dino import PATCH, DinoTokens
from torchtubes.learning.model.groups import Groups, pool_tokens
from torchtubes.learning.model.head import Cells, Ensemble, peaks
from torchtubes.ops.boxes import area, clip, intersection, iou, sides, take

CANDIDATES = 200  # of a picture
LARGE = 196  # pixels. A longer box is better seen in the picture at half its size
_SAME_OBJECT = 0.5  # IoU
_INSIDE, _WEAKER = 0.85, 0.8  # a box that lies so far inside another, with at most this share of its score, is a part


class Found(NamedTuple):
    boxes: Tensor  # [B, N, 4]
    scores: Tensor  # [B, N]: descending
    tokens: Tensor  # [B, C, h, w]


class DetectorNetwork(nn.Module):
    object_test: Tensor  # [C + 1]: weights and a bias that give about 1 on the tokens of the kinds that move

    def __init__(self, backbone: DinoTokens, head: Ensemble, groups: Groups) -> None:
        super().__init__()
        self.backbone, self.head, self.groups = backbone, head, groups
        self.register_buffer("object_test", F.pad(backbone.mean.new_zeros(backbone.channels), (0, 1), value=1.0))

    def cells(self, frames: Tensor) -> tuple[Cells, Tensor]:
        """Also returns the tokens."""
        tokens = self.backbone(frames)
        return self._cells(tokens, frames), tokens

    def _cells(self, tokens: Tensor, frames: Tensor) -> Cells:
        return self.head(tokens.to(head_precision(self.backbone)), frames)

    def forward(self, frames: Tensor) -> Found:
        """Takes Tensor[B, 3, H, W] in 0..255, with sides that 14 divides."""
        halved, scale = halve(frames)
        return self.find(frames, self.backbone(frames), self.find_large(halved, self.backbone(halved), scale))

    def find_large(self, halved: Tensor, tokens: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """The boxes and scores of large objects, from what ``halve`` gives and its tokens."""
        boxes, scores = peaks(self._cells(tokens, halved), CANDIDATES // 4)
        boxes = boxes * scale
        return boxes, scores * (sides(boxes).amax(2) > LARGE / 1.4)

    def find(self, frames: Tensor, tokens: Tensor, large: tuple[Tensor, Tensor] | None) -> Found:
        """The best of the frames' own boxes and the ``large`` ones."""
        boxes, scores = peaks(self._cells(tokens, frames), CANDIDATES)
        # Both may speak in between. Training shows the head no box that is much longer than LARGE.
        scores = scores * (sides(boxes).amax(2) < 1.4 * LARGE)
        if large is not None:
            boxes, scores = torch.cat([boxes, large[0]], 1), torch.cat([scores, large[1]], 1)
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        boxes = clip(take(boxes, order[:, :CANDIDATES]), *frames.shape[2:])
        scores = scores[:, :CANDIDATES] * (sides(boxes) >= 1).all(2)

        # Training left out all that resembles an object, so the head also answers to bins, posts and specks.
        likeness = pool_tokens(apply_probe(tokens, self.object_test), boxes)[..., 0].clamp(0, 1)
        scores, order = (scores * ~_is_repeat(boxes, scores) * likeness).sort(dim=1, descending=True, stable=True)
        return Found(take(boxes, order), scores, tokens)

    def embed(self, tokens: Tensor, boxes: Tensor) -> Tensor:
        return self.groups(pool_tokens(tokens, boxes))


def apply_probe(tokens: Tensor, probe: Tensor) -> Tensor:
    """A linear ``probe`` (Tensor[C + 1]) of ``tokens`` (Tensor[B, C, h, w]), as Tensor[B, 1, h, w]."""
    return F.conv2d(tokens, probe[None, :-1, None, None].to(tokens.dtype)).float() + probe[-1]


def head_precision(backbone: DinoTokens) -> torch.dtype:
    """The backbone's, but never float16, in which training would need a loss scaler."""
    dtype = backbone.precision or (backbone.cpu_precision if backbone.mean.is_cpu else torch.float32)
    return torch.bfloat16 if dtype == torch.bfloat16 else torch.float32


def halve(frames: Tensor) -> tuple[Tensor, Tensor]:
    """The frames at about half their size, and what turns boxes in them back (Tensor[4])."""
    height, width = frames.shape[2:]
    rows, columns = (PATCH * ((side // PATCH + 1) // 2) for side in (height, width))
    halved = F.interpolate(frames.float(), (rows, columns), mode="bilinear", antialias=True)
    return halved, halved.new_tensor([width / columns, height / rows] * 2)


def _is_repeat(boxes: Tensor, scores: Tensor) -> Tensor:
    """Suppression in two steps of one shape, so that it compiles: a box that is itself a repeat suppresses none."""
    better, worse = boxes[:, :, None], boxes[:, None]
    is_part = (intersection(better, worse) > _INSIDE * area(worse)) & (_WEAKER * scores[..., None] > scores[:, None])
    beats = (is_part | (iou(better, worse) > _SAME_OBJECT)).triu(1) & (scores[..., None] > 0)
    return (beats & ~beats.any(1)[..., None]).any(1)
