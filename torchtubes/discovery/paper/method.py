"""Find look-alikes in the marked frame, track them with springs, prune those that move differently."""

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

from torchtubes.discovery.paper.finding import find_look_alikes
from torchtubes.discovery.paper.spot import Spot
from torchtubes.discovery.pruning import moves_with_marked
from torchtubes.discovery.settings import DiscoverySettings
from torchtubes.discovery.shots import BLOCK, Shot
from torchtubes.discovery.trails import Trail, open_trails, record
from torchtubes.ops.boxes import centres
from torchtubes.tubes import VideoInfo


class PaperMethod:
    min_score = 0.0

    def __init__(self, box: Tensor, video: VideoInfo, settings: DiscoverySettings) -> None:
        self.boxes, self.size, self.settings = box[None], (video.height, video.width), settings
        self.generator = torch.Generator().manual_seed(settings.seed)  # on the CPU, so that every device draws alike
        self.trails: list[Trail] = []

    def follow(self, shot: Shot, direction: int) -> None:
        """Follows the objects of the marked frame, which is the first of ``shot``, through the rest."""
        settings, first = self.settings, next(shot)
        marked = _grey(first.frames)[0]
        if not self.trails:
            self.boxes, scores = find_look_alikes(
                marked, self.boxes[0], settings.threshold, settings.max_objects, self.generator
            )
            self.trails = open_trails(first.numbers[0], self.boxes, scores)

        spot = Spot(marked, self.boxes, settings.spring, settings.learn_springs, self.generator)
        for numbers, frames in shot:
            start = spot.boxes
            steps = [(spot.step(grey), spot.boxes) for grey in _grey(frames)]
            probabilities, boxes = (torch.stack(part, 1) for part in zip(*steps, strict=True))
            record(self.trails, numbers, boxes, probabilities, torch.ones_like(probabilities))
            if settings.prune and len(numbers) == BLOCK:
                self._prune(spot, centres(torch.cat([start[:, None], boxes], 1)).transpose(0, 1), numbers[-1])

    def _prune(self, spot: Spot, path: Tensor, frame: int) -> None:
        """A pruned object leaves the tree. It is still followed, as its boxes say where not to train."""
        displacements = (path if self.settings.prune_each_step else path[::BLOCK]).diff(dim=0)
        agrees = moves_with_marked(displacements).all(0).tolist()
        for trail, agreed in zip(self.trails, agrees, strict=True):
            if not agreed:
                trail.prune(frame)
        tied = spot.tied.tolist()
        if (staying := [row for row in tied if agrees[row]]) != tied:
            spot.tie(staying)


def _grey(frames: Tensor) -> Tensor:
    return rgb_to_grayscale(frames / 255)
