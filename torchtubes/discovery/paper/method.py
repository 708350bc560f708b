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

        spot, trails = Spot(marked, self.boxes, settings.spring, settings.learn_springs, self.generator), self.trails
        strays: list[tuple[Spot, list[Trail]]] = []  # they leave the tree, but their boxes still say where not to train
        for numbers, frames in shot:
            greys, start = _grey(frames), spot.boxes
            path = torch.cat([start[None], _track(spot, trails, numbers, greys)])
            for stray in strays:
                _track(*stray, numbers, greys)
            if not settings.prune or len(numbers) < BLOCK:
                continue
            displacements = centres(path if settings.prune_each_step else path[::BLOCK]).diff(dim=0)
            agrees = moves_with_marked(displacements).all(0).tolist()
            if leaving := [row for row, agreed in enumerate(agrees) if not agreed]:
                for row in leaving:
                    trails[row].prune(numbers[-1])
                staying = [row for row, agreed in enumerate(agrees) if agreed]
                strays.append((spot.part(leaving), [trails[row] for row in leaving]))
                spot, trails = spot.part(staying), [trails[row] for row in staying]


def _track(spot: Spot, trails: list[Trail], numbers: list[int], greys: Tensor) -> Tensor:
    """Steps through ``greys`` and writes to ``trails``. Returns the boxes, as Tensor[n, K, 4]."""
    probabilities, boxes = map(torch.stack, zip(*((spot.step(grey), spot.boxes) for grey in greys), strict=True))
    record(trails, numbers, boxes.transpose(0, 1), probabilities.T, torch.ones_like(probabilities.T))
    return boxes


def _grey(frames: Tensor) -> Tensor:
    return rgb_to_grayscale(frames / 255)
