"""Selective search (Uijlings et al. 2013): segment, group, rank."""

from collections.abc import Sequence
from numbers import Integral
from typing import Self

import torch
from torch import Tensor, nn
from torchvision.transforms.v2.functional import resize

from torchtubes.errors import InputError
from torchtubes.proposals.colour import SPACES
from torchtubes.proposals.grouping import group
from torchtubes.proposals.pixels import histogram_bins, pixel_graph, pixel_planes
from torchtubes.proposals.ranking import GRIDS, best_boxes
from torchtubes.proposals.segmentation import segment
from torchtubes.runtime.hot import eager_on_cpu

_MIN_SIDE = 3  # pixels of the working image
# Limits on one chunk of frames, which bound memory: graph nodes, and source pixels (a GPU resizes them as floats).
_CHUNK_NODES = 5 << 20
_CHUNK_PIXELS = 1 << 26
_CPU_CHUNK = 4  # frames; more only fall out of the cache


class SelectiveSearch(nn.Module):
    """Proposes boxes that may hold an object, for a batch of frames.

    Args:
        size: The longer side of the working image. Smaller frames are not enlarged.
        spaces: Colour spaces, out of "lab", "hsv", "rgi" and "rgb".
        scales: Numbers of segments to start grouping from. Each colour space and scale makes one hierarchy.
        max_boxes: The most boxes per frame.
    """

    def __init__(
        self,
        *,
        size: int = 224,
        spaces: Sequence[str] = ("lab", "hsv", "rgi"),
        scales: Sequence[int] = (512, 128),
        max_boxes: int = 2000,
    ) -> None:
        super().__init__()
        if not spaces or any(name not in SPACES for name in spaces):
            raise InputError(f"spaces must list one or more of {', '.join(SPACES)}, got {spaces!r}.")
        if not isinstance(scales, Sequence) or not scales:
            raise InputError(f"scales must list one or more numbers of segments, such as (512, 128), got {scales!r}.")
        self.size = _positive("size", size)
        self.spaces = tuple(spaces)
        self.scales = tuple(sorted({_positive("each of scales", scale) for scale in scales}, reverse=True))
        self.max_boxes = _positive("max_boxes", max_boxes)

    @classmethod
    def for_video(cls, *, max_boxes: int = 300) -> Self:
        """A search that is cheap enough for every frame of a video."""
        return cls(size=128, spaces=("lab", "hsv"), scales=(256,), max_boxes=max_boxes)

    def extra_repr(self) -> str:
        return f"size={self.size}, spaces={self.spaces}, scales={self.scales}, max_boxes={self.max_boxes}"

    @torch.no_grad()
    def forward(self, frames: Tensor, generator: torch.Generator, flow: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """
        Args:
            frames: Tensor[B, 3, H, W], uint8 RGB.
            generator: On any device. Only its seed is read, so a frame's boxes do not depend on earlier calls.
            flow: Tensor[B, 2, h, w] of any resolution, without the camera's motion, and scaled so that a difference
                of 1 is a clear motion boundary.

        Returns:
            Boxes (Tensor[B, max_boxes, 4], float32, xyxy in the frames' pixels), best first and padded with zeros,
            and which of them are real (Tensor[B, max_boxes]).
        """
        _check_frames(frames)
        _check_flow(flow, frames)
        source = frames.shape[2:]
        height, width = (max(1, round(side * min(1, self.size / max(source)))) for side in source)
        fresh = torch.Generator("cpu").manual_seed(generator.initial_seed())
        shifts = torch.rand(GRIDS, 4, generator=fresh, dtype=torch.float32, device="cpu").to(frames.device)
        step = max(1, min(_CHUNK_NODES // (height * width * len(self.spaces)), _CHUNK_PIXELS // source.numel()))

        boxes = shifts.new_zeros(len(frames), self.max_boxes, 4)
        valid = frames.new_zeros(boxes.shape[:2], dtype=torch.bool)
        with torch.autocast(frames.device.type, enabled=False), eager_on_cpu(frames.device):
            for start in range(0, len(frames), step):
                rows = slice(start, start + step)
                images = resize(frames[rows], [height, width]).contiguous()
                boxes[rows], valid[rows] = self._search(images, None if flow is None else flow[rows], shifts)
        # In this order, the working image's edge lands exactly on the frame's.
        return boxes / boxes.new_tensor([width, height] * 2) * boxes.new_tensor([source[1], source[0]] * 2), valid

    def _search(self, images: Tensor, flow: Tensor | None, shifts: Tensor) -> tuple[Tensor, Tensor]:
        planes = pixel_planes(images, flow, self.spaces)  # [B * spaces, C, H, W]
        graph, bins = pixel_graph(planes), histogram_bins(planes)
        labels, extents, scores = graph.owner, [], []
        for scale in self.scales:
            graph, labels = segment(graph, labels, scale)
            extent, score = group(graph, labels, bins, images.shape[3])
            extents += extent.unflatten(0, (len(images), -1)).unbind(1)
            scores += score.unflatten(0, (len(images), -1)).unbind(1)
        min_side = min(_MIN_SIDE, *images.shape[2:])
        return best_boxes(torch.cat(extents, 2), torch.cat(scores, 1), shifts, min_side, self.max_boxes)


def selective_search(frames: Tensor, *, max_boxes: int = 2000, seed: int = 0) -> list[Tensor]:
    """Proposes boxes that may hold an object.

    Args:
        frames: Tensor[T, 3, H, W], uint8 RGB, on any device. A frame's boxes do not depend on the other frames.
        max_boxes: The most boxes per frame.
        seed: Decides which of several nearly equal boxes are kept.

    Returns:
        For each frame a Tensor[N, 4] on its device: float32, xyxy in the frame's pixels, best first.
    """
    if not isinstance(seed, Integral) or not -(1 << 63) <= seed < 1 << 64:
        raise InputError(f"seed must be a whole number of at most 64 bits, got {seed!r}.")
    _check_frames(frames)
    search, generator = SelectiveSearch(max_boxes=max_boxes), torch.Generator("cpu").manual_seed(int(seed))
    found: list[Tensor] = []
    for chunk in frames.split(_CPU_CHUNK) if frames.is_cpu else [frames]:
        boxes, valid = search(chunk, generator)
        found += (rows[:count] for rows, count in zip(boxes, valid.sum(1).tolist(), strict=True))
    return found


def _positive(name: str, value: int) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, got {value!r}.")
    return int(value)


def _check_frames(frames: Tensor) -> None:
    if not isinstance(frames, Tensor):
        raise InputError(
            f"frames must be a Tensor[T, 3, H, W], got {type(frames).__name__}. "
            "Convert an array with torch.from_numpy; pass images of different sizes one at a time."
        )
    if frames.ndim != 4 or frames.shape[1] != 3 or 0 in frames.shape[2:]:
        raise InputError(
            f"frames must have the shape [T, 3, H, W] with H and W at least 1, got {list(frames.shape)}. "
            "Use image[None] for one image, and frames.permute(0, 3, 1, 2) if the channels come last."
        )
    if frames.dtype != torch.uint8:
        raise InputError(
            f"frames must be uint8, got {frames.dtype}. "
            "Convert them with torchvision.transforms.v2.functional.to_dtype(frames, torch.uint8, scale=True)."
        )


def _check_flow(flow: Tensor | None, frames: Tensor) -> None:
    if flow is None:
        return
    if flow.ndim != 4 or flow.shape[:2] != (len(frames), 2) or 0 in flow.shape[2:]:
        raise InputError(f"flow must have the shape [{len(frames)}, 2, h, w], one per frame, got {list(flow.shape)}.")
    if flow.device != frames.device:
        raise InputError(f"flow is on {flow.device} but frames are on {frames.device}. Move them to one device.")
