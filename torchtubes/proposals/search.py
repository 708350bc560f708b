"""Selective search."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms.v2.functional import resize

from torchtubes.proposals import ranking
from torchtubes.proposals.graph import slots
from torchtubes.proposals.grouping import describe, group
from torchtubes.proposals.pixels import colour_planes, histogram_bins, pixel_graph
from torchtubes.proposals.segmentation import segment


class SelectiveSearch(nn.Module):
    def __init__(
        self,
        *,
        size: int = 224,
        spaces: Sequence[str] = ("hsv", "lab", "rgi"),
        scales: Sequence[int] = (512, 128),
        max_boxes: int = 2000,
    ) -> None:
        super().__init__()
        self.size, self.spaces, self.scales, self.max_boxes = size, tuple(spaces), tuple(scales), max_boxes

    @classmethod
    def for_video(cls) -> "SelectiveSearch":
        return cls(size=160, spaces=("lab",), scales=(256,), max_boxes=300)

    @torch.no_grad()
    def forward(self, frames: Tensor, generator: torch.Generator, flow: Tensor | None = None) -> tuple[Tensor, Tensor]:
        shrink = min(1, self.size / max(frames.shape[2:]))
        height, width = (max(1, round(side * shrink)) for side in frames.shape[2:])
        with torch.autocast(frames.device.type, enabled=False):
            planes = colour_planes(resize(frames, [height, width]), self.spaces)
            if flow is not None:
                motion = F.interpolate(flow.float(), (height, width), mode="bilinear").mul(64).round()
                planes = torch.cat([planes, motion[:, None].expand(-1, len(self.spaces), -1, -1, -1).flatten(0, 1)], 1)
            graph, bins = pixel_graph(planes), histogram_bins(planes)
            labels, found = slots(graph.sums), []
            for scale in sorted(self.scales, reverse=True):
                graph, labels = segment(graph, labels, scale)
                found += group(*describe(graph, labels, bins, width), height * width)
            extent = torch.cat([part for part, _ in found], 1).view(len(frames), -1, 4)
            level = torch.cat([torch.full((part.shape[1],), float(level), device="cpu") for part, level in found])
            level = level.repeat(len(self.spaces))
            fresh = torch.Generator().manual_seed(generator.initial_seed())
            noise = torch.rand(len(level), generator=fresh, device="cpu") * ranking.P["noise"]
            extent = extent[:, (level * (1 - noise)).argsort().to(frames.device)]
            boxes, valid = ranking.first_distinct(torch.cat([-extent[..., :2], extent[..., 2:]], 2), self.max_boxes)
            return boxes * boxes.new_tensor([frames.shape[3], frames.shape[2]] * 2) / boxes.new_tensor(
                [width, height] * 2
            ), valid


def selective_search(frames: Tensor, *, max_boxes: int = 2000, seed: int = 0) -> list[Tensor]:
    boxes, valid = SelectiveSearch(max_boxes=max_boxes)(frames, torch.Generator().manual_seed(seed))
    return [rows[:count] for rows, count in zip(boxes, valid.sum(1).tolist(), strict=True)]
