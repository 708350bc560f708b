"""One ``(image, target)`` pair, as torchvision's detectors and transforms take it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import to_dtype

from torchtubes.annotations.samples import Place, Samples
from torchtubes.masks.mask import VideoMasks

Target = dict[str, Any]
Sample = tuple[Tensor, Target]
Transforms = Callable[[Tensor, Target], Sample]


@dataclass(frozen=True)
class SampleMaker:
    transforms: Transforms | None
    dtype: torch.dtype
    box_details: bool

    def __call__(
        self, frame: Tensor, samples: Samples, place: Place, labels: Tensor, video: int, masks: VideoMasks | None
    ) -> Sample:
        """A sample on the device of ``frame`` (uint8 [3, H, W]), from a ``place`` in ``samples`` and its ``labels``."""
        frame, rows = samples.painting(place).apply(frame), place.rows

        def copied(values: Tensor) -> Tensor:  # so that an in-place transform cannot reach the next epoch
            return values.to(frame.device, copy=True)

        image = tv_tensors.Image(
            copied(frame) if self.dtype == frame.dtype else to_dtype(frame, self.dtype, scale=True)
        )
        size = (frame.shape[1], frame.shape[2])
        target = {
            "boxes": tv_tensors.BoundingBoxes(copied(samples.boxes[rows]), format="XYXY", canvas_size=size),
            "labels": copied(labels),
            "video": torch.tensor(video, device=frame.device),
            "frame": torch.tensor(place.frame, device=frame.device),
        }
        if masks is not None:
            drawn = [masks[place.frame][tube_id].in_frame(*size) for tube_id in samples.tube_ids[rows].tolist()]
            target["masks"] = tv_tensors.Mask(np.array(drawn, np.uint8).reshape(-1, *size), device=frame.device)
        # Not by default: SanitizeBoundingBoxes drops rows of boxes and labels only, and would misalign these.
        if self.box_details:
            target |= {name: copied(getattr(samples, name)[rows]) for name in ("tube_ids", "scores", "box_scores")}
        return self.transforms(image, target) if self.transforms else (image, target)


def collate(batch: Sequence[Sample]) -> tuple[list[Tensor], list[Target]]:
    """A DataLoader's ``collate_fn``: a list of images and a list of targets."""
    return [image for image, _ in batch], [target for _, target in batch]
