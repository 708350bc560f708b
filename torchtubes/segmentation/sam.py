"""SAM 2.1 as a segmenter. It was trained on masks that have no classes."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.boxes import area
from torchtubes.runtime.precision import Network, fast_cpu_precision

SIDE = 384  # of its input. It was trained at 1,024, which suits whole frames and takes seven times as long
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BOX_LABELS, _POINT_LABELS = (2, 3), (1, -1)  # of a prompt's two corners
_PROMPTS_AT_ONCE = 32


class Masks(NamedTuple):
    """``M`` answers to each of ``P`` prompts, such as a part, the object and its group."""

    logits: Tensor  # [B, P, M, h, w], over the whole image
    quality: Tensor  # [B, P, M], in 0..1: the IoU that each is expected to have with a true mask


class Sam(Network):
    """A segmenter: any module with this ``forward`` will do as one.

    Args:
        network: transformers' ``Sam2Model``, as :func:`sam_network` builds it.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, self.cpu_precision = network, fast_cpu_precision()
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor, prompts: Tensor) -> Masks:
        """Takes Tensor[B, 3, H, W] in 0..255, and boxes in its pixels (Tensor[B, P, 4]). One of no area is a point."""
        (height, width), side = images.shape[2:], self.network.prompt_encoder.input_image_size
        pixels = F.interpolate(images.float(), (side, side), mode="bilinear", antialias=True)
        mean, std = (255 * pixels.new_tensor(values)[:, None, None] for values in (_MEAN, _STD))
        with self.autocast(images.device):
            *fine, coarse = self.network.get_image_embeddings((pixels - mean) / std)

        corners = prompts.unflatten(2, (2, 2)) * prompts.new_tensor([side / width, side / height]) - 0.5
        labels = corners.new_tensor([_POINT_LABELS, _BOX_LABELS])[(area(prompts) > 0).long()]
        sparse, dense = self.network.prompt_encoder(corners, labels.int(), None, None)
        positions = self.network.get_image_wide_positional_embeddings().expand(len(images), -1, -1, -1)
        with self.autocast(images.device):
            answers = [
                self.network.mask_decoder(coarse, positions, some, dense, True, fine)[:2]
                for some in sparse.split(_PROMPTS_AT_ONCE, 1)
            ]
        return Masks(*(torch.cat(parts, 1).float() for parts in zip(*answers, strict=True)))


def sam_network(side: int = SIDE) -> Any:
    """SAM 2.1-tiny on the meta device, with no weights yet. ``side`` is a multiple of 32."""
    from transformers import Sam2Config, Sam2Model  # which takes seconds

    sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
    with torch.device("meta"):
        return Sam2Model(
            Sam2Config(vision_config={"backbone_feature_sizes": sizes}, prompt_encoder_config={"image_size": side})
        )
