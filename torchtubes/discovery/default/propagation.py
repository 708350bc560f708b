"""The marked object's mask in each frame, by label propagation over DINOv2's tokens.

A neighbour of the same kind was background a frame ago, and matches its own patches better than the object's.
"""

from collections import deque
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.appearance.dino import PATCH, DinoTokens
from torchtubes.discovery.default.blobs import central_blobs
from torchtubes.discovery.default.examples import jitter
from torchtubes.discovery.default.probe import GRID, SIDE, close_ups, fine_masks, fit_probe, patches_inside
from torchtubes.discovery.patches import boxes_at, constant, crop
from torchtubes.ops.boxes import area, centres, enlarge, sides
from torchtubes.ops.components import mask_components
from torchtubes.ops.images import pixel_grid
from torchtubes.runtime.precision import run_finite

_FIRST_WINDOWS, _RECENT_WINDOWS = 4, 6
_SPACING = 4  # frames between recent windows
_LEVELS = 5  # of each colour channel
_NEIGHBOURS, _TEMPERATURE = 7, 0.05
_LOCALITY = 0.4  # the similarity that a match loses if it lies a window's side away
_SHRINKAGE = 3.0
_ANCHOR = 0.7  # the marked frame's share of the probe's positives. It is the one label that cannot have drifted
_ON_OBJECT = 0.45
_OWN, _UNSURE = 1.1, 1.45  # times a box: where patches may be learned as the object, and where never as background
_AREA_RATE = 0.05
_MAX_MISSED = 0.25  # of a side


class Mask(NamedTuple):
    window: Tensor  # [1, 4]
    embeddings: Tensor  # [patches, C]
    values: Tensor  # [patches]: 1 on the object
    fine: Tensor  # bool [1, S, S]
    usual_area: Tensor  # of the object, in pixels

    def cut(self, boxes: Tensor, size: torch.Size) -> Tensor:
        """Resamples it under ``boxes`` (Tensor[N, 4]) of the frame, as Tensor[N, 1, *size]."""
        in_patches = (boxes - self.window[:, :2].repeat(1, 2)) * (SIDE / sides(self.window).repeat(1, 2))
        return crop(F.pad(self.values.view(1, *GRID), (1,) * 4), in_patches + 1, (size[0], size[1]))

    def blob(self, near: Tensor) -> tuple[Tensor, Tensor]:
        """The box of the blob that covers most of the box ``near``, and its area over the object's usual one."""
        box = central_blobs(mask_components(self.fine) + 1, self.window, near[None]).boxes[0]
        labels = _sharpen(self.values) * patches_inside(enlarge(box, _OWN), self.window).flatten()
        return box, labels.mean() * area(self.window[0]) / self.usual_area

    def purity(self) -> Tensor:
        """The share of the mask that the object's usual area explains. Neighbours of its kind lower it."""
        return (self.usual_area / (_sharpen(self.values).mean() * area(self.window[0]))).clamp(max=1)


class _Labelled(NamedTuple):
    embeddings: Tensor  # [patches, C]
    places: Tensor  # [patches, 2]: from the object's centre, in sides of the window
    labels: Tensor  # [patches]
    certainty: Tensor  # [patches]


class Propagator:
    """Labels each patch by its nearest neighbours in the marked frame and in recent ones, and by a probe of those."""

    def __init__(self, dino: DinoTokens, image: Tensor, box: Tensor, generator: torch.Generator) -> None:
        self.dino = dino
        windows = _windows(torch.cat([box[None], jitter(box, _FIRST_WINDOWS - 1, 0.2, 0.2, generator)]))
        embeddings, inside = self._embed(image, windows), patches_inside(box, windows).flatten(1)
        # The corners of a box are not its object.
        rough = fit_probe(embeddings.flatten(0, 1), inside.flatten() ** 2, (1 - inside.flatten()) ** 2, _SHRINKAGE)
        labels = (2 * inside).clamp(max=1) * _sharpen(rough(embeddings))
        self.first = list(map(_Labelled, embeddings, _places(windows, box), labels, torch.ones_like(labels)))
        self.first_area = labels[0].sum().clamp(min=1) * area(windows[0]) / SIDE**2
        self.rewind()
        blob, _ = self.read(image, box).blob(box)
        outwards = constant((-1, -1, 1, 1), box.device)
        missed = (outwards * (box - blob) / sides(blob).repeat(2)).clamp(0, _MAX_MISSED)
        self.margins = outwards * missed / 2  # one frame tells only so much of the others

    def rewind(self) -> None:
        """Forgets all but the marked frame."""
        self.recent: deque[_Labelled] = deque(maxlen=_RECENT_WINDOWS)
        self.latest, self.usual_area, self.frames = self.first[0], self.first_area, 0
        self._fit()

    def read(self, image: Tensor, box: Tensor) -> Mask:
        """The mask round ``box`` (Tensor[4]), where the object is expected."""
        window = _windows(box[None])
        embeddings = self._embed(image, window)[0]
        known = _Labelled(*map(torch.cat, zip(*self.first, *self.recent, self.latest, strict=True)))
        distances = torch.cdist(_places(window, box)[0], known.places).square()
        similarity = embeddings @ known.embeddings.T - _LOCALITY * distances - (known.certainty < 0.5).float()
        best, where = similarity.topk(_NEIGHBOURS)
        votes = ((best / _TEMPERATURE).softmax(1) * known.labels[where]).sum(1)
        values = (votes + self.probe(embeddings).clamp(0, 1)) / 2
        return Mask(window, embeddings, values, fine_masks(values, _ON_OBJECT, window, image), self.usual_area)

    def widen(self, box: Tensor) -> Tensor:
        """Adds to ``box`` the thin parts that the mask missed in the marked frame. Never learn from the result."""
        return box + self.margins * sides(box).repeat(2)

    def learn(self, mask: Mask, box: Tensor) -> None:
        """Remembers ``mask``, whose object has ``box``.

        What looks like the object just outside its box is left unlabelled. As the object, a neighbour there would
        grow the box for good; as background, a limb would shrink it.
        """
        own, near = (
            (2 * patches_inside(enlarge(box, size), mask.window).flatten()).clamp(max=1) for size in (_OWN, _UNSURE)
        )
        labels = _sharpen(mask.values)
        self.latest = _Labelled(mask.embeddings, _places(mask.window, box)[0], labels * own, 1 - labels * (near - own))
        self.usual_area = self.usual_area.lerp(self.latest.labels.mean() * area(mask.window[0]), _AREA_RATE)
        self.frames += 1
        if self.frames % _SPACING == 0:
            self.recent.append(self.latest)
            self._fit()

    def _fit(self) -> None:
        embeddings, _, labels, certainty = map(torch.cat, zip(*self.first, *self.recent, strict=True))
        first, recent = (F.normalize(part, 1, 0) for part in labels.square().tensor_split([len(self.first) * SIDE**2]))
        positive = torch.cat([_ANCHOR * first, (1 - _ANCHOR) * recent])
        self.probe = fit_probe(embeddings, positive, certainty * (1 - labels).square(), _SHRINKAGE)

    def _embed(self, image: Tensor, windows: Tensor) -> Tensor:
        """Each patch's token, and a histogram of its colours, which DINOv2 mostly ignores: Tensor[N, patches, C]."""
        pictures = close_ups(image, windows)
        tokens = F.normalize(run_finite(self.dino, "DINOv2", 255 * pictures))
        levels = torch.arange(_LEVELS, device=image.device)[:, None, None]
        red, green, blue = (1 - (F.avg_pool2d(pictures, 2)[:, :, None] * (_LEVELS - 1) - levels).abs()).relu().unbind(1)
        shares = (red[:, :, None, None] * green[:, None, :, None] * blue[:, None, None]).flatten(1, 3)
        return torch.cat([tokens, F.avg_pool2d(shares, PATCH // 2).sqrt()], 1).flatten(2).mT


def _windows(boxes: Tensor) -> Tensor:
    """Squares round ``boxes``, so that a thin object has room to turn."""
    side = 1.2 * sides(boxes).amax(1) + 0.9 * area(boxes).sqrt()
    return boxes_at(centres(boxes), side[:, None].expand(-1, 2))


def _places(windows: Tensor, box: Tensor) -> Tensor:
    shares = (pixel_grid(windows.new_empty(GRID)).flatten(1).T + 0.5) / SIDE
    return shares + ((windows[:, :2] - centres(box)) / sides(windows))[:, None]


def _sharpen(values: Tensor) -> Tensor:
    """Labels that were passed on as they come would fade into their surroundings."""
    return (0.5 + 3 * (values - _ON_OBJECT)).clamp(0, 1)
