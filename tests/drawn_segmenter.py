"""A segmenter that knows a drawn scene, and errs as SAM does: it outlines whatever a box holds."""

import torch
import torch.nn.functional as F

from torchtubes.ops.boxes import area
from torchtubes.segmentation.sam import Masks

SIDE = 112
PERSON, HEAD, LEGS = [8, 8, 36, 104], [8, 8, 36, 36], [8, 36, 36, 104]
TWINS, PAIR = ([56, 8, 80, 48], [84, 8, 108, 48]), [56, 8, 108, 48]
NOTHING = [60, 70, 100, 100]


def mask_of(box):
    mask = torch.zeros(SIDE, SIDE, dtype=torch.bool, device="cpu")
    left, top, right, bottom = (round(value) for value in box)
    mask[top:bottom, left:right] = True
    return mask


def tokens(twins_alike=True):
    """One channel for each kind of thing."""
    first, second = map(mask_of, TWINS)
    kinds = [mask_of(HEAD), mask_of(LEGS), first | (second & twins_alike), second & (not twins_alike)]
    return F.avg_pool2d(torch.stack(kinds).float(), 4)


def segmenter(images, prompts):
    """A point gives the part and the object that it lies on, or else all the background."""
    things = mask_of(PERSON) | mask_of(TWINS[0]) | mask_of(TWINS[1])
    answers = []
    for prompt in prompts[0].cpu():
        if area(prompt) > 0:
            held = mask_of(prompt.tolist())
            answers += [held & things if (held & things).any() else held] * 2
        else:
            x, y = prompt[:2].long().tolist()
            under = [mask for mask in map(mask_of, (HEAD, LEGS, PERSON, *TWINS)) if mask[y, x]] or [~things]
            answers += [under[0], under[-1]]
    logits = 20.0 * torch.stack(answers).view(1, -1, 2, SIDE, SIDE).to(images.device) - 10
    return Masks(logits, logits.new_full(logits.shape[:3], 0.9))
