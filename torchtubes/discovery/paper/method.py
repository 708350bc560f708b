"""Find look-alikes in the marked frame, track them with springs, prune those that move differently."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

from torchtubes.discovery.ledger import Ledger, Trail, sightings
from torchtubes.discovery.paper.finding import find_look_alikes
from torchtubes.discovery.paper.spot import Spot
from torchtubes.discovery.patches import centres_of
from torchtubes.discovery.pruning import moves_with_marked
from torchtubes.discovery.reading import BLOCK
from torchtubes.discovery.settings import DiscoverySettings


class PaperMethod:
    min_score = 0.0

    def __init__(self, box: Tensor, settings: DiscoverySettings, ledger: Ledger, generator: torch.Generator) -> None:
        self.boxes, self.settings, self.ledger, self.generator = box[None], settings, ledger, generator
        self.trails: list[Trail] = []

    def follow(self, blocks: Iterator[Tensor]) -> None:
        """Follows the objects of the marked frame, which is the first of ``blocks``, through the rest."""
        settings, ledger = self.settings, self.ledger
        marked = _grey(next(blocks))[0]
        if not self.trails:
            self.boxes, scores = find_look_alikes(
                marked, self.boxes[0], settings.threshold, settings.max_objects, self.generator
            )
            self.trails = ledger.open(self.boxes, scores)

        spot, trails = Spot(marked, self.boxes, settings.spring, settings.learn_springs, self.generator), self.trails
        for block in blocks:
            path, rows = [centres_of(spot.boxes)], []
            for grey in _grey(block):
                probabilities = spot.step(grey)
                path.append(centres_of(spot.boxes))
                rows.append(sightings(spot.boxes, probabilities, torch.ones_like(probabilities)))
            ledger.extend(trails, torch.stack(rows, 1))
            if settings.prune and len(block) == BLOCK:
                displacements = torch.stack(path if settings.prune_each_step else path[::BLOCK]).diff(dim=0)
                trails = self._prune(spot, trails, moves_with_marked(displacements).all(0).tolist())

    def _prune(self, spot: Spot, trails: list[Trail], agrees: list[bool]) -> list[Trail]:
        for trail, agreed in zip(trails, agrees, strict=True):
            if not agreed:
                self.ledger.prune(trail)
        rows = [row for row, agreed in enumerate(agrees) if agreed]
        if len(rows) < len(trails):
            spot.retain(rows)
        return [trails[row] for row in rows]


def _grey(frames: Tensor) -> Tensor:
    return rgb_to_grayscale(frames / 255)
