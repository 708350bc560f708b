"""torchvision's RAFT, run over a sequence of frames."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.optical_flow import RAFT
from torchvision.models.optical_flow.raft import upsample_flow

from torchtubes.motion.inverse_search import sharpen_flow
from torchtubes.ops.images import pixel_grid, sample
from torchtubes.runtime.hot import hot
from torchtubes.runtime.precision import Network


class _InstanceNorm(nn.Module):
    """Unlike ``nn.InstanceNorm2d``, it does not copy channels-last maps to the other layout and back."""

    def __init__(self, eps: float) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, maps: Tensor) -> Tensor:
        centred = maps - maps.mean((2, 3), keepdim=True)
        variance = centred.float().square().mean((2, 3), keepdim=True)  # squares overflow in float16
        return centred.mul_((variance + self.eps).rsqrt())


class RaftFlow(Network):
    """Flow between consecutive frames, both ways, at half the frames' resolution.

    Unlike ``RAFT.forward``, this encodes each frame once, upsamples only the last estimate, and keeps no
    correlation volume after the call. RAFT sees the frame in cells of 8 pixels; ``sharpen`` then fits its flow to
    the frames themselves, which recovers thin limbs and slow motion. Without ``backward``, it gives the forward
    flow alone, for little more than half the work.
    """

    def __init__(self, network: RAFT, *, updates: int = 3, sharpen: bool = True, backward: bool = True) -> None:
        super().__init__()
        self.encoders = nn.ModuleList([network.feature_encoder, network.context_encoder])
        self.update_block, self.mask_predictor = network.update_block, network.mask_predictor
        self.levels, self.radius = network.corr_block.num_levels, network.corr_block.radius
        self.updates, self.sharpen, self.directions = updates, sharpen, 1 + backward
        for layer in list(self.encoders.modules()):
            for name, norm in layer.named_children():
                if isinstance(norm, nn.InstanceNorm2d) and not (norm.affine or norm.track_running_stats):
                    setattr(layer, name, _InstanceNorm(norm.eps))
        self.freeze()

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        """Maps uint8 Tensor[T, 3, H, W] to forward and backward Tensor[T - 1, 2, H/2, W/2], in frame pixels.

        Sides must be multiples of 8 and at least 128.
        """
        flow = self._estimate(*self._encode(frames))
        return (sharpen_flow(frames, flow) if self.sharpen else flow).chunk(self.directions)

    @hot
    def _encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        images = (frames / 127.5 - 1).contiguous(memory_format=torch.channels_last)
        with self.autocast(frames.device):
            return self.encoders[0](images), self.encoders[1](images)

    @hot
    def _estimate(self, features: Tensor, contexts: Tensor) -> Tensor:
        """One graph, because a CUDA graph copies its inputs, and the correlation pyramid is huge."""
        pyramid = self._correlate(features)
        size = self.update_block.hidden_state_size
        contexts = self._sources(contexts)
        hidden, context = contexts[:, :size].tanh(), contexts[:, size:].relu()
        flow = torch.zeros_like(contexts[:, :2], dtype=torch.float32)
        for _ in range(self.updates):
            hidden, flow = self._update(pyramid, hidden, context, flow)
        return self._upsample(hidden, flow)

    def _sources(self, maps: Tensor) -> Tensor:
        return torch.cat([maps[:-1], maps[1:]][: self.directions])

    def _correlate(self, features: Tensor) -> list[Tensor]:
        """All-pairs correlation. Pooling the target's features equals pooling the volume, and is far cheaper."""
        features = features.float()
        sources = self._sources(features).flatten(2).mT / features.shape[1] ** 0.5
        targets = torch.cat([features[1:], features[:-1]][: self.directions])
        pyramid = []
        for _ in range(self.levels):
            pyramid.append((sources @ targets.flatten(2)).view(-1, 1, *targets.shape[-2:]))
            targets = F.avg_pool2d(targets, 2)
        return pyramid

    def _update(self, pyramid: list[Tensor], hidden: Tensor, context: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        count, _, height, width = flow.shape
        x, y = (pixel_grid(flow) + flow).transpose(0, 1).reshape(2, -1, 1, 1)
        offsets = torch.arange(-self.radius, self.radius + 1, device=flow.device)
        lookups = []
        for level, volume in enumerate(pyramid):
            # The trained weights expect x to vary along the window's rows.
            window = torch.broadcast_tensors(x / 2**level + offsets[:, None], y / 2**level + offsets)
            lookups.append(sample(volume, window[0], window[1], outside="zeros").view(count, height, width, -1))
        with self.autocast(flow.device):
            hidden, step = self.update_block(hidden, context, torch.cat(lookups, -1).permute(0, 3, 1, 2), flow)
        return hidden, flow + step.float()

    def _upsample(self, hidden: Tensor, flow: Tensor) -> Tensor:
        if self.mask_predictor is None:
            return F.interpolate(8 * flow, scale_factor=4.0, mode="bilinear").contiguous()
        return F.avg_pool2d(upsample_flow(flow.contiguous(), self.mask_predictor(hidden.float()).contiguous()), 2)
