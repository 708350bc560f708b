"""Masks from a segmenter. It sees only key frames, and optical flow blends its answers over all frames."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.masks.crops import Crop, crop_motion
from torchtubes.motion.compensation import MOTION_STRIDE, Motion, along_flow
from torchtubes.ops.boxes import area, box_sums, shift
from torchtubes.segmentation.objects import Segmenter
from torchtubes.segmentation.sam import SIDE

GROWTH = 1.3  # of a box, to its crop
_TILES_ACROSS = ((64, 3), (128, 2))  # crops of boxes up to so many pixels long share an image, so many to a row
_IMAGES_AT_ONCE = {"cpu": 1, "cuda": 16}
_QUALITY_SPREAD = 0.2  # an answer that is expected to be this much worse has 1/e of the weight
_GENEROSITY = 0.5  # log-odds. The mean of a part and its whole would lose thin limbs
_MAX_LOGIT = 6.0  # so that no single frame outvotes its neighbours
_MEMORY = 0.7  # of an answer's weight, passed on to the next frame
_LEAST_TRUST = 0.02  # where flow fails, the crops' own alignment still holds
_MAX_DRIFT = 0.6  # the distrust of the flow in a box, summed from one key frame to the next
_MAX_KEY_GAP = 8  # frames


def crop_side(longest: int) -> int:
    """For an object whose boxes are up to so many pixels long."""
    return SIDE // next((across for limit, across in _TILES_ACROSS if longest <= limit), 1)


def prompted_logits(objects: Sequence[Sequence[Crop]], segmenter: Segmenter) -> list[Tensor]:
    """For each object's crops in order of time, the log-odds that a pixel shows it, as Tensor[T, S/4, S/4]."""
    motions = [crop_motion(crops) if len(crops) > 1 else None for crops in objects]
    keys = [_key_frames(crops, motion[0]) if motion else [0] for crops, motion in zip(objects, motions, strict=True)]
    asked = {(owner, key): objects[owner][key] for owner, own in enumerate(keys) for key in own}
    answers: dict[tuple[int, int], Tensor] = {}
    for side in {crop.pixels.shape[1] for crop in asked.values()}:
        alike = {place: crop for place, crop in asked.items() if crop.pixels.shape[1] == side}
        answers.update(zip(alike, _ask(list(alike.values()), segmenter), strict=True))
    known = [torch.stack([answers[owner, key] for key in own]) for owner, own in enumerate(keys)]
    return [
        _GENEROSITY + (_spread(logits, own, *motion) if motion else logits)
        for logits, own, motion in zip(known, keys, motions, strict=True)
    ]


def _key_frames(crops: Sequence[Crop], forward: Motion) -> list[int]:
    """The first, the last, and between them as few as the flow can bridge."""
    boxes = torch.stack([crop.box for crop in crops[:-1]])[:, None] / MOTION_STRIDE
    drifts = (box_sums(1 - forward.trust, boxes).flatten() / area(boxes).flatten()).tolist()
    keys = [0]
    for frame in range(1, len(crops) - 1):
        if sum(drifts[keys[-1] : frame + 1]) > _MAX_DRIFT or frame - keys[-1] == _MAX_KEY_GAP:
            keys.append(frame)
    return [*keys, len(crops) - 1]


def _ask(crops: Sequence[Crop], segmenter: Segmenter) -> Tensor:
    """The segmenter's logits (Tensor[N, S/4, S/4]) for crops of one size, which are tiled into as few images as fit."""
    side, device = crops[0].pixels.shape[1], crops[0].pixels.device
    across = SIDE // side
    tiles = [*crops, *[crops[-1]] * (-len(crops) % across**2)]
    images = rearrange([tile.pixels for tile in tiles], "(b y x) c h w -> b c (y h) (x w)", y=across, x=across)
    corners = side * torch.cartesian_prod(*[torch.arange(across, device=device)] * 2).flip(1)
    prompts = shift(torch.stack([tile.box for tile in tiles]).view(-1, across**2, 4), corners)
    parts = []
    for batch in zip(*(part.split(_IMAGES_AT_ONCE[device.type]) for part in (images, prompts)), strict=True):
        logits, quality = segmenter(*batch)
        logits = (logits * (quality / _QUALITY_SPREAD).softmax(2)[..., None, None]).sum(2)
        logits = F.interpolate(logits, (SIDE // MOTION_STRIDE,) * 2, mode="bilinear")
        by_tile = rearrange(logits, "b prompt (y h) (x w) -> b h w prompt (y x)", y=across, x=across)
        parts.append(rearrange(by_tile.diagonal(dim1=3, dim2=4), "b h w tile -> (b tile) h w"))
    return torch.cat(parts)[: len(crops)].clamp(-_MAX_LOGIT, _MAX_LOGIT)


def _spread(logits: Tensor, keys: list[int], forward: Motion, backward: Motion) -> Tensor:
    """In every frame, the mean of the key frames' ``logits`` along each pixel's path, the nearest counting most."""
    votes = logits.new_zeros(keys[-1] + 1, 2, *logits.shape[1:])
    votes[keys] = torch.stack([logits, torch.ones_like(logits)], 1)
    forward, backward = (motion._replace(trust=motion.trust.clamp(min=_LEAST_TRUST)) for motion in (forward, backward))
    ahead, behind = along_flow(votes, votes, forward, backward, _MEMORY)
    total, weight = (ahead + behind - votes).unbind(1)
    return total / weight
