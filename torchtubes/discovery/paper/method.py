"""Find look-alikes in the marked frame, track them with springs, prune those that move differently."""

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

from torchtubes.discovery.findings import Findings
from torchtubes.discovery.paper.finding import find_look_alikes
from torchtubes.discovery.paper.spot import Spot
from torchtubes.discovery.pruning import moves_with_marked
from torchtubes.discovery.settings import DiscoverySettings
from torchtubes.discovery.shots import BLOCK, Shot
from torchtubes.ops.boxes import centres
from torchtubes.tubes import VideoInfo


class PaperMethod:
    def __init__(self, box: Tensor, video: VideoInfo, settings: DiscoverySettings) -> None:
        self.boxes, self.size, self.settings = box[None], (video.height, video.width), settings
        self.generator = torch.Generator().manual_seed(settings.seed)  # on the CPU, so that every device draws alike
        self.findings = Findings()

    def follow(self, shot: Shot, direction: int) -> None:
        """Follows the objects of the marked frame, which is the first of ``shot``, through the rest."""
        settings, first = self.settings, next(shot)
        marked = _grey(first.frames)[0]
        if not self.findings.parts:
            self.boxes, scores = find_look_alikes(
                marked, self.boxes[0], settings.threshold, settings.max_objects, self.generator
            )
            self.findings.add(first.numbers, self.boxes[:, None], scores[:, None])

        spot = Spot(marked, self.boxes, settings.spring, settings.learn_springs, self.generator)
        for numbers, frames in shot:
            start = spot.boxes
            steps = [(spot.step(grey), spot.boxes) for grey in _grey(frames)]
            probabilities, boxes = (torch.stack(part, 1) for part in zip(*steps, strict=True))
            self.findings.add(numbers, boxes, probabilities)
            if settings.prune and len(numbers) == BLOCK:
                self._prune(spot, centres(torch.cat([start[:, None], boxes], 1)).transpose(0, 1), numbers[-1])

    def _prune(self, spot: Spot, path: Tensor, frame: int) -> None:
        """A pruned object leaves the tree. It is still followed, as its boxes say where not to train."""
        displacements = (path if self.settings.prune_each_step else path[::BLOCK]).diff(dim=0)
        agrees = moves_with_marked(displacements).all(0).tolist()
        for row, agreed in enumerate(agrees):
            if not agreed:
                self.findings.prune(row, frame)
        tied = spot.tied.tolist()
        if (staying := [row for row in tied if agrees[row]]) != tied:
            spot.tie(staying)


def _grey(frames: Tensor) -> Tensor:
    return rgb_to_grayscale(frames / 255)
