"""One-call entry points."""

import os
from collections.abc import Callable

import torch
from torch import Tensor

from torchtubes.extraction.extractor import TubeExtractor
from torchtubes.io.video import VideoSource
from torchtubes.settings import resolve_device
from torchtubes.tubes import Tubes


def extract(
    video: VideoSource,
    *,
    preset: str = "default",
    flow: str | None = None,
    features: str | None = None,
    crops: str = "shared",
    weights: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    decoder: str = "pyav",
    start_seconds: float | None = None,
    end_seconds: float | None = None,
    stride: int = 1,
    progress: Callable[[int], None] | None = None,
) -> Tubes:
    """Returns the tubes of one video, best first. ``TubeExtractor`` explains the options.

    By default frames are processed where they are, and files on a GPU if there is one. Each call loads the
    networks, so build a ``TubeExtractor`` for more than one video.
    """
    target = resolve_device(video.device if device is None and isinstance(video, Tensor) else device)
    extractor = TubeExtractor(preset, flow=flow, features=features, crops=crops, weights=weights, seed=seed).to(target)
    return extractor(
        video, decoder=decoder, start_seconds=start_seconds, end_seconds=end_seconds, stride=stride, progress=progress
    )
