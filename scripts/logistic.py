"""Logistic regression from tubes' terms to the share of their boxes that are right, leaving one clip out in turn."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.io.truth import Truth
from torchtubes.ops.boxes import area, intersection, iou
from torchtubes.sparse import SparseBoxes

PENALTY = 0.03  # for each squared weight of a standardised term, where a clip's loss is about 1
IGNORED_SHARE = 0.5


class Examples(NamedTuple):
    """K tubes."""

    terms: dict[str, Tensor]
    offsets: Tensor  # log-odds that are not fitted
    right: Tensor  # boxes
    counted: Tensor  # boxes, right or wrong


def judge_boxes(boxes: SparseBoxes, count: int, truth: Truth | None, threshold: float) -> tuple[Tensor, Tensor]:
    """How many boxes of each of ``count`` rows are right, and how many count. Columns are frame numbers."""
    right, ignored = torch.zeros(2, len(boxes), dtype=torch.bool)
    for column, number in enumerate(truth.frames.tolist()) if truth else ():
        own = boxes.boxes[here := boxes.columns == number, None]
        right[here] = (iou(own, truth.boxes[truth.visible[:, column], column]) >= threshold).any(1)
        regions = truth.ignored.get(number, own[:0, 0])
        ignored[here] = (intersection(own, regions) >= IGNORED_SHARE * area(own)).any(1)
    return boxes.rows.bincount(right.float(), count), boxes.rows.bincount((right | ~ignored).float(), count)


class Clip(NamedTuple):
    parts: list[Examples]
    size: float  # its true boxes or its frames, whichever are more

    def table(self, names: Sequence[str]) -> tuple[Tensor, ...]:
        """Each tube's terms, offset, share of right boxes and importance. A clip weighs about as much as any other."""
        terms = [torch.stack([part.terms.get(name, 0 * part.offsets) for name in names], 1) for part in self.parts]
        offsets, right, counted = (torch.cat(own) for own in list(zip(*self.parts, strict=True))[1:])
        importance = counted / max(self.size, 0.3 * float(counted.sum()))
        return tuple(own.double() for own in (torch.cat(terms), offsets, right / counted.clamp(min=1), importance))


def fit(clips: Iterable[Clip], biases: Sequence[str], names: Sequence[str]) -> dict[str, float]:
    """Newton's method. The terms called ``biases`` are 0 or 1, and are not held back."""
    terms, offsets, shares, importance = map(torch.cat, zip(*(c.table([*biases, *names]) for c in clips), strict=True))
    chance = importance / importance.sum()
    penalties = 2 * PENALTY * (chance @ (terms - chance @ terms).square()).clamp(min=0.0025)
    penalties[: len(biases)] = 1e-5
    weights = torch.zeros_like(penalties)
    for _ in range(12):
        chances = (terms @ weights + offsets).sigmoid()
        curvature = (terms.T * importance * chances * (1 - chances)) @ terms + penalties.diag()
        weights -= torch.linalg.solve(curvature, terms.T @ (importance * (chances - shares)) + penalties * weights)
    return dict(zip([*biases, *names], weights.tolist(), strict=True))


def left_out_loss(clips: Mapping[str, Clip], biases: Sequence[str], names: Sequence[str]) -> float:
    total = 0.0
    for name, clip in clips.items():
        weights = fit((other for key, other in clips.items() if key != name), biases, names)
        terms, offsets, shares, importance = clip.table([*weights])
        odds = terms @ terms.new_tensor([*weights.values()]) + offsets
        total += float(F.binary_cross_entropy_with_logits(odds, shares, importance, reduction="sum"))
    return total


def report(title: str, clips: Mapping[str, Clip], biases: Sequence[str], names: list[str], others: list[str]) -> None:
    """Prints the weights, and what dropping each of ``names`` or adding each of ``others`` does to unseen clips."""
    print(f"\n{title}:", {name: round(weight, 2) for name, weight in fit(clips.values(), biases, names).items()})
    usual = left_out_loss(clips, biases, names)
    print(f"\n| Terms | Change in the loss of the clips left out, from {usual:.2f} |\n|---|---:|")
    for term in [*names, *others]:
        changed = [name for name in names if name != term] if term in names else [*names, term]
        change = left_out_loss(clips, biases, changed) - usual
        print(f"| {'Without' if term in names else 'With'} `{term}` | {change:+.2f} |", flush=True)
