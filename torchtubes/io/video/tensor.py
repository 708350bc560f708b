"""Frames that are already in memory, on any device."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.io.video.base import Chunk, Frame, Selection, Video
from torchtubes.tubes import VideoInfo


class TensorVideo(Video):
    """Its chunks are views of the tensor: nothing is copied, and nothing leaves the device."""

    def __init__(self, frames: Tensor, selection: Selection) -> None:
        if frames.ndim != 4 or frames.shape[1] != 3 or len(frames) == 0:
            channels_last = frames.ndim == 4 and frames.shape[3] == 3 and frames.shape[1] != 3
            remedy = " Use frames.permute(0, 3, 1, 2)." if channels_last else ""
            raise InputError(f"Frames must have shape [T, 3, H, W] with T > 0, got {list(frames.shape)}.{remedy}")
        if frames.dtype != torch.uint8:
            raise InputError(
                f"Frames must be uint8 in 0..255, got {frames.dtype}. "
                "For values in 0..1, use (frames * 255).round().to(torch.uint8)."
            )
        self._frames = frames.as_subclass(Tensor)
        info = VideoInfo(frames=len(frames), width=frames.shape[3], height=frames.shape[2])
        super().__init__(info, selection, length=len(frames), timed=False)

    def _scan(self) -> Iterator[Frame]:
        return (Frame(index, None, partial(self._frames.select, 0, index)) for index in range(len(self._frames)))

    def chunks(self, size: int) -> Iterator[Chunk]:
        stride = self.selection.stride
        frames, indices = self._frames[::stride], range(0, len(self._frames), stride)
        for start in range(0, len(frames), size):
            yield Chunk(frames[start : start + size], list(indices[start : start + size]), None)
