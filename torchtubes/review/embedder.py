"""One embedding for a tube, from close-ups of it. Unlike a whole frame's tokens, they show small objects in detail."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from PIL import Image
from torch import Tensor

from torchtubes.appearance.dino import PATCH, DinoTokens
from torchtubes.io.video import read_frames
from torchtubes.review.pictures import square, to_image, to_pixels
from torchtubes.runtime.precision import run_finite

_PATCHES = 8  # along a crop's side
_CONTEXT = 1.2  # a crop's side over its box's longer one
_CROPS_AT_ONCE = 16


class Sighting(NamedTuple):
    frame: int
    box: list[float]


class CropEmbedder(DinoTokens):
    """All of DINOv2's blocks, as the last ones say most about what a thing is."""

    def __init__(self, network: Any) -> None:
        super().__init__(network, len(network.blocks))

    def forward(self, crops: Tensor) -> Tensor:
        """Maps Tensor[B, 3, S, S] in 0..255 to Tensor[B, 2·C]: the class token, and the mean token of the middle."""
        with self.autocast(crops.device):
            tokens = self._transform(self._embed(crops), self.network.blocks)
        tokens = self.network.norm(tokens.float())
        grid = rearrange(tokens[:, self.network.num_prefix_tokens :], "b (h w) c -> b h w c", h=_PATCHES)
        middle = slice(_PATCHES // 4, -_PATCHES // 4)
        return F.normalize(torch.stack([tokens[:, 0], grid[:, middle, middle].mean((1, 2))], 1), dim=2).flatten(1)

    def of_tubes(self, video: Path, tubes: Sequence[Sequence[Sighting]]) -> Iterator[tuple[int, Tensor]]:
        """Reads the video once, and yields each tube's place and its embedding, of length 1, once it has been seen."""
        crops, seen = _crops(video, tubes), defaultdict[int, list[Tensor]](list)
        while batch := list(islice(crops, _CROPS_AT_ONCE)):
            places, pixels = zip(*batch, strict=True)
            embeddings = run_finite(self, "appearance", torch.stack(pixels).to(self.mean.device)).cpu()
            for place, embedding in zip(places, embeddings, strict=True):
                seen[place].append(embedding)
                if len(seen[place]) == len(tubes[place]):
                    yield place, F.normalize(torch.stack(seen.pop(place)).sum(0), dim=0)


def _crops(video: Path, tubes: Sequence[Sequence[Sighting]]) -> Iterator[tuple[int, Tensor]]:
    boxes: dict[int, list[tuple[int, list[float]]]] = defaultdict(list)
    for place, sightings in enumerate(tubes):
        for frame, box in sightings:
            boxes[frame].append((place, box))
    for frame, pixels in read_frames(video, boxes):
        image = to_image(pixels)
        for place, (x1, y1, x2, y2) in boxes[frame]:
            side = max(round(_CONTEXT * max(x2 - x1, y2 - y1)), 1)
            crop = square(image, round((x1 + x2 - side) / 2), round((y1 + y2 - side) / 2), side)
            yield place, to_pixels(crop.resize((_PATCHES * PATCH,) * 2, Image.Resampling.BICUBIC))
