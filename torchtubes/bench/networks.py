"""An extractor to time without downloading anything: where weights are absent, its networks are untrained."""

import os
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.transforms.v2.functional import resize

from torchtubes.appearance.networks import AlexNetFeatures
from torchtubes.bench.clips import read_clip
from torchtubes.extraction.extractor import TubeExtractor
from torchtubes.io.weights import NETWORKS
from torchtubes.motion.inverse_search import InverseSearchFlow
from torchtubes.motion.raft import RaftFlow
from torchtubes.streaming.feed import working_size

_PAIRS_AT_ONCE = 4


class UntrainedFlow(nn.Module):
    """Costs what ``network`` costs, but answers with the weight-free flow of the most similar pair in ``frames``.

    An untrained network's own flow is noise, which would leave the later stages no objects to work on.
    The answers are worked out here, beforehand, so that only a look-up is timed with the network.
    """

    pairs: Tensor
    flows: Tensor

    def __init__(self, network: nn.Module, frames: Tensor) -> None:
        super().__init__()
        self.network = network
        frames, flow = resize(frames, list(working_size(*frames.shape[-2:]))).contiguous(), InverseSearchFlow()
        starts = range(0, len(frames) - 1, _PAIRS_AT_ONCE)
        forward, backward = zip(*(flow(frames[start : start + _PAIRS_AT_ONCE + 1]) for start in starts), strict=True)
        self.register_buffer("pairs", _pair_thumbnails(frames))
        self.register_buffer("flows", torch.cat([*forward, *backward]))

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        self.network(frames)
        forward, backward = self.flows[torch.cdist(_pair_thumbnails(frames), self.pairs).argmin(1)].chunk(2)
        return forward, backward


def _pair_thumbnails(frames: Tensor) -> Tensor:
    """One row for each pair of neighbours in order, then one for each in reverse."""
    small = frames[..., ::8, ::8].flatten(1) / 255
    return torch.cat([torch.cat([small[:-1], small[1:]], 1), torch.cat([small[1:], small[:-1]], 1)])


def lacks_weights(preset: str, folder: Path | None) -> bool:
    """A folder that the user names counts as present, so that a wrong one is an error."""
    if preset == "offline" or folder or os.environ.get("TORCHTUBES_WEIGHTS"):
        return False
    cache = Path(torch.hub.get_dir(), "checkpoints")
    return not all((cache / Path(NETWORKS[name].url).name).is_file() for name in ("raft_small", "alexnet"))


def build_extractor(preset: str, folder: Path | None, video: Path, length: int) -> TubeExtractor:
    """With untrained networks, the extractor is good only for timing the first ``length`` frames of ``video``."""
    if not lacks_weights(preset, folder):
        return TubeExtractor(preset, weights=folder)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        raft, alexnet = (NETWORKS[name].build() for name in ("raft_small", "alexnet"))
    flow = UntrainedFlow(RaftFlow(raft), read_clip(video, length).frames)
    return TubeExtractor(preset, flow=flow, features=AlexNetFeatures(alexnet))
