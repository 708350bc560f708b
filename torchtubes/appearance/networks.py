"""Box features from ImageNet networks."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchtubes.appearance.pooling import CONTEXT, pool_boxes, warp_crops
from torchtubes.ops.boxes import enlarge
from torchtubes.runtime.hot import hot, map_chunks
from torchtubes.runtime.precision import Network

_CROPS_AT_ONCE = 64


class NetworkFeatures(Network):
    """Describes boxes from one pass over the frame or, with ``warped``, from one pass over each box's crop."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], crop_side: int, warped: bool) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean, device="cpu")[:, None, None], persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std, device="cpu")[:, None, None], persistent=False)
        self.crop_side, self.warped = crop_side, warped

    def forward(self, frames: Tensor, boxes: Tensor) -> Tensor:
        """Maps uint8 Tensor[B, 3, H, W] and boxes (Tensor[B, N, 4]) to Tensor[B, N, D]."""
        images = ((frames - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        if not self.warped:
            return self.describe_shared(images, enlarge(boxes, CONTEXT))

        def describe(index: Tensor, box: Tensor) -> Tensor:
            return self.describe_crops(warp_crops(images[index], box[:, None], self.crop_side))

        index = torch.arange(boxes.shape[0] * boxes.shape[1], device=boxes.device) // boxes.shape[1]
        return map_chunks(describe, _CROPS_AT_ONCE, index, boxes.flatten(0, 1)).unflatten(0, boxes.shape[:2])

    def describe_shared(self, images: Tensor, boxes: Tensor) -> Tensor:
        raise NotImplementedError

    def describe_crops(self, crops: Tensor) -> Tensor:
        raise NotImplementedError


class AlexNetFeatures(NetworkFeatures):
    """FC7 after its ReLU: 4,096 values."""

    def __init__(self, alexnet: Any, *, warped: bool = False) -> None:
        super().__init__((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 227, warped)
        self.trunk = alexnet.features[:-1]
        self.head = nn.Sequential(*(layer for layer in alexnet.classifier[:-1] if not isinstance(layer, nn.Dropout)))
        self.freeze()

    def describe_shared(self, images: Tensor, boxes: Tensor) -> Tensor:
        pooled = pool_boxes(self._maps(images), boxes, 1 / 16, 6)
        with self.autocast(images.device):
            return self.head(pooled).float()

    @hot
    def _maps(self, images: Tensor) -> Tensor:
        with self.autocast(images.device):
            # The padding centres cell i on pixels 16·i to 16·(i + 1). Pool5 keeps its window but not its stride.
            return F.max_pool2d(self.trunk(F.pad(images, (8, 8, 8, 8))), 3, 1, 1)

    @hot
    def describe_crops(self, crops: Tensor) -> Tensor:
        with self.autocast(crops.device):
            return self.head(F.max_pool2d(self.trunk(crops), 3, 2).flatten(1)).float()


class TimmFeatures(NetworkFeatures):
    """The last feature map of a timm model, convolutional or transformer, pooled to 2×2 cells."""

    def __init__(self, network: Any, *, warped: bool = False) -> None:
        config = network.pretrained_cfg
        super().__init__(config["mean"], config["std"], config["input_size"][-1], warped)
        self.network, self.fixed_size = network, config.get("fixed_input_size", False)
        self.eval().requires_grad_(False)

    def describe_shared(self, images: Tensor, boxes: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        if self.fixed_size:
            images = F.interpolate(images, (self.crop_side, self.crop_side), mode="bilinear", antialias=True)
        maps = self._maps(images)
        x, y = boxes[..., 0::2] * (maps.shape[3] / width), boxes[..., 1::2] * (maps.shape[2] / height)
        return pool_boxes(maps, torch.stack([x, y], -1).flatten(-2), 1.0, 2)

    def describe_crops(self, crops: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(self._maps(crops).float(), 2).flatten(1)

    @hot
    def _maps(self, images: Tensor) -> Tensor:
        with self.autocast(images.device):
            maps = self.network.forward_features(images)
        if maps.ndim == 3:
            tokens = maps[:, getattr(self.network, "num_prefix_tokens", 0) :]
            rows = round((tokens.shape[1] * images.shape[2] / images.shape[3]) ** 0.5)
            return tokens.mT.unflatten(2, (rows, -1))
        return maps.permute(0, 3, 1, 2) if getattr(self.network, "output_fmt", "NCHW") == "NHWC" else maps
