"""One SVM for each tube, trained on the tube's own boxes against the rest of its frames."""

import torch
from torch import Tensor

from torchtubes.ops.boxes import area, clip, iou
from torchtubes.ops.linking import masked_mean
from torchtubes.ops.svm import train_detectors
from torchtubes.runtime.hot import map_chunks
from torchtubes.runtime.stages import stage
from torchtubes.streaming.window import Stages

_NEGATIVE_PROPOSALS = 6  # in each frame
_COST = 0.1  # for features of unit spread


def likeness(frames: Tensor, boxes: Tensor, known: Tensor, proposals: Tensor, stages: Stages) -> Tensor:
    """How much each tube's SVM likes each tube's boxes, as Tensor[K, K, T]: 0 as its negatives, 1 as its positives.

    Args:
        boxes (Tensor[K, T, 4]): a box for every frame.
        known (Tensor[K, T]): those that surely show the object.
        proposals (Tensor[T, M, 4]): a source of negatives.
    """
    count, length = known.shape
    # Where the object was, or will be, half a window away: this teaches the SVM the object and not its backdrop.
    vacated = boxes.roll(length // 2, 1)
    stride = max(1, proposals.shape[1] // _NEGATIVE_PROPOSALS)
    pool = torch.cat([boxes.transpose(0, 1), vacated.transpose(0, 1), proposals[:, stride - 1 :: stride]], 1)
    pool = clip(pool, *frames.shape[-2:])
    with stage("features"):
        features = map_chunks(stages.features, stages.chunk, frames, pool)
        # Centred and scaled by their own spread, so that no constant depends on the network.
        features -= features.mean((0, 1))
        features /= features.square().sum(2).mean().sqrt().clamp(min=1e-6)

    with stage("svm"):
        positive = known[..., None] & torch.eye(count, pool.shape[1], dtype=torch.bool, device=pool.device)[:, None]
        negative = known[..., None] & (iou(boxes[:, :, None], pool) < 0.3) & (area(pool) > 0)
        positive, negative = positive.flatten(1), negative.flatten(1)
        order = stages.random_order(positive.shape[1], pool.device)
        svms = train_detectors(
            features.flatten(0, 1),
            positive,
            negative,
            order,
            cost=_COST,
            bias_scale=1.0,
            slots=(64, 192),
            rounds=2,
        )
        margins = svms.score(features).permute(2, 0, 1)  # [K, T, N]
        low, high = (masked_mean(margins.flatten(1), mask)[:, None, None] for mask in (negative, positive))
        return ((margins[..., :count] - low) / (high - low).clamp(min=1e-3)).mT
