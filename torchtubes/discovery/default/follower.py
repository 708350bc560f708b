"""Following the marked object from frame to frame, and finding it again after it has hidden."""

import torch
from torch import Tensor

from torchtubes.discovery.default.appearance import SEARCH_MARGIN, colour_histograms, colour_similarity
from torchtubes.discovery.default.detector import Detector
from torchtubes.discovery.default.features import Layout
from torchtubes.discovery.default.outline import enclose_foreground
from torchtubes.discovery.default.propagation import Mask, Propagator
from torchtubes.discovery.default.scene import View
from torchtubes.discovery.default.silhouette import silhouettes
from torchtubes.discovery.default.template import Template
from torchtubes.discovery.patches import boxes_at, extent_of
from torchtubes.motion.camera import project
from torchtubes.ops.boxes import area, centres, enlarge, intersection, iou, shift, sides

_PLAIN, _GONE = 0.6, 0.25  # of its usual area: an object that shows this much is learned from; or is hidden
_MIN_CONFIDENCE = 0.5
_UNLIKE_ITSELF = 0.25  # a box that scores less throughout a block has slipped off its object
_MOTION_SPREADS = 4.0, 1.5  # cells: alone, and near a look-alike, which fits the filter as well as the object
_NEAR = 4.0  # times its box
_LEARNING_RATE, _VELOCITY_RATE, _MASS_RATE = 0.03, 0.3, 0.2
_OUTLINE_RATE = 0.7  # at which the outline follows the mask
_FILTER_RATES = 0.1, 0.6  # at which the filter's box follows that outline: in a crowd, and in the open
_OVERHANG = 0.2  # of its size, by which the centre of an object that is leaving may lie outside the frame
_FILLS_BOX = 0.55  # the IoU with the marked box at which a silhouette is the whole object
_MASS_CHANGE = 0.3  # a silhouette that changes by more than this share has met a neighbour or is partly hidden
_TURNED = 0.8  # the IoU with the filter's box under which a silhouette replaces it
_MAX_COASTING, _MAX_HIDDEN = 18, 150  # frames
_SAME_COLOURS = 0.6  # Bhattacharyya coefficient
_REACH = 1.5  # object sizes within which it may return
_REACH_GROWTH = 0.15, 0.03  # for each frame that it hides; the second, once others of its kind have been seen
_MAX_REGROWTH = 0.7  # log of the change in size meanwhile


class Follower:
    """A correlation filter places the object. With a ``propagator``, its mask steers the filter and gives the box."""

    def __init__(self, image: Tensor, box: Tensor, layout: Layout, propagator: Propagator | None) -> None:
        self.layout, self.propagator, self.extent = layout, propagator, extent_of(image)
        self.velocity = box.new_zeros(2)  # pixels a frame, apart from the camera's motion
        self.age = box.new_ones(())  # frames learned from
        self.has_company = self.crowded = False  # a look-alike has been seen; one is near
        self._start(image, box, propagator.read(image, box) if propagator else None)
        outline, mass = silhouettes(image, box[None], self.template.histograms)
        self.mass = float(mass * (iou(outline, box) > _FILLS_BOX))  # pixels, or 0 if its colours give no silhouette

    def _start(self, image: Tensor, box: Tensor, mask: Mask | None = None) -> None:
        self.centre, self.size = centres(box), sides(box)  # of the filter
        self.margins = torch.zeros_like(box)  # from the filter's box to the object's edges, as shares of its sides
        self.template = Template(self.layout, image, self.centre, self.size, mask)
        self.usual: Tensor | None = None  # the running mean of the response at the object
        self.confidence = self.likeness = box.new_ones(())  # the last response over that, and the detector's score
        self.hidden = 0  # frames since the object was seen
        self.lost = False  # the filter is no longer believed, and only a detection brings it back

    @property
    def box(self) -> Tensor:
        return boxes_at(self.centre, self.size)

    @property
    def outline(self) -> Tensor:
        return self.box + self.margins * self.size.repeat(2)

    def is_clear(self) -> bool:
        """Whether the object is in plain view, and so fit to learn from."""
        return not self.hidden and bool((self.confidence > 0.8) & (self.likeness > 0.3))

    def has_left(self) -> bool:
        return self.hidden > 0 and not self._is_inside(self.centre, 0)

    def is_gone(self) -> bool:
        """Others of its kind cannot be told from it for long, nor can the next to enter."""
        return self.has_left() or self.hidden > (_MAX_COASTING if self.has_company else _MAX_HIDDEN)

    def advance(self, block: list[View], detector: Detector) -> dict[int, Tensor]:
        """Follows the object through ``block``. Gives its corners and a score for each frame that shows it."""
        seen, best = {}, torch.zeros_like(self.age)
        for view in block:
            likeness = self.step(view, detector)
            best = best.maximum(likeness)
            if not self.hidden:
                box = self._whole_box(view)
                seen[view.number] = torch.cat([box, (self.confidence.clamp(max=1) * likeness.clamp(max=1))[None]])
        if not self.hidden and best < _UNLIKE_ITSELF:
            seen, self.hidden, self.lost = {}, 1, True
        self.lost |= self.hidden > _MAX_COASTING  # after that, its filter would seize the next look-alike to come by
        return seen

    def step(self, view: View, detector: Detector) -> Tensor:
        """Moves to the next frame, or coasts there, hidden. Returns how much the place looks like the object."""
        image, resting = view.image(), project(view.camera, self.centre[:, None])[:, 0]
        spread = _MOTION_SPREADS[self.crowded] * (1 + 0.1 * self.hidden + 1 / self.age)
        if self.usual is None and (resting != self.centre).any():
            # It may stand in the scene, or be what the camera follows. Under a fast pan, those are far apart.
            in_scene, in_picture = (
                self.template.locate(image, place, self.size, None, detector, spread)[1]
                for place in (resting + self.velocity, self.centre)
            )
            self.velocity = (self.centre - resting).where(in_picture > in_scene, self.velocity)
        self.centre = expected = resting + self.velocity
        if self.lost:
            return self._coast()

        mask = self.propagator.read(image, self.outline) if self.propagator else None
        place, response = self.template.locate(image, expected, self.size, mask, detector, spread)
        self.usual = response.clamp(min=0.3) if self.usual is None else self.usual
        self.confidence = response / self.usual
        seen = bool(self.confidence > _MIN_CONFIDENCE + 0.1 * bool(self.hidden))
        shown, trust = torch.zeros_like(response), torch.ones_like(response)
        if mask is not None:  # a filter learns whatever it follows, so it never sees itself slip
            blob, shown = mask.blob(shift(self.outline, place - expected))
            seen = bool(shown > (_GONE if seen and not self.hidden else _PLAIN))
        seen = seen and bool(response > 0) and self._is_inside(place, 0 if self.hidden else _OVERHANG)

        near = self.box
        if seen:
            growth, self.likeness = self.template.measure_size(image, place, self.size, detector)
            self.centre, self.size = place, (self.size * growth.exp()).clamp(min=4).minimum(1.5 * self.extent)
            if mask is not None:
                # A sudden change of area is a neighbour that joins the blob, or something that hides a part.
                trust = torch.minimum(shown, 1 / shown)
                self._fit_mask(blob, trust, mask.purity())
        if self.mass and self._fit_silhouette(image, near, seen):
            seen, trust = True, torch.ones_like(trust)
        if not seen:
            return self._coast()

        if self.propagator and mask and shown > _PLAIN:
            self.propagator.learn(mask, self.outline.lerp(self.box, 1 - mask.purity() ** 2))
        surprise = (self.centre - expected) / (1 + self.hidden)
        self.velocity = self.velocity + trust * (1 / self.age).clamp(min=_VELOCITY_RATE) * surprise
        self.template.learn(image, self.centre, self.size, mask, trust * (1 / (4 + self.age)).clamp(min=_LEARNING_RATE))
        self.usual, self.age, self.hidden = self.usual.lerp(response, 0.1 * trust), self.age + trust, 0
        return self.likeness.maximum(shown)

    def _whole_box(self, view: View) -> Tensor:
        """The outline with the limbs and thin parts that it misses."""
        if self.propagator:
            return self.propagator.widen(self.outline)
        return enclose_foreground(view, self.outline[None], self.layout)[0]

    def _coast(self) -> Tensor:
        self.velocity, self.hidden = 0.97 * self.velocity, self.hidden + 1
        return torch.zeros_like(self.age)

    def _is_inside(self, place: Tensor, overhang: float) -> bool:
        return bool(((place > -overhang * self.size) & (place < self.extent + overhang * self.size)).all())

    def _fit_mask(self, blob: Tensor, steadiness: Tensor, purity: Tensor) -> None:
        """Moves the outline towards the mask's ``blob``, and the filter's box after that outline."""
        rate, (slow, fast) = _OUTLINE_RATE * steadiness**3, _FILTER_RATES
        outline = self.outline.lerp(blob, rate)
        box = self.box.lerp(outline, (slow + (fast - slow) * (steadiness * purity) ** 4) * rate)
        self.centre, self.size, self.margins = centres(box), sides(box), (outline - box) / sides(box).repeat(2)

    def _fit_silhouette(self, image: Tensor, near: Tensor, seen: bool) -> bool:
        """Whether the object shows a whole silhouette. If it has turned, the filter moves onto that."""
        (blob,), (mass,) = silhouettes(image, near[None], self.template.histograms)
        if (mass - self.mass).abs() >= _MASS_CHANGE * self.mass:
            return False
        if not seen or iou(blob, self.box) < _TURNED:
            self.centre, self.size, self.margins = centres(blob), sides(blob), torch.zeros_like(blob)
        self.confidence, self.likeness = self.confidence.clamp(min=1), torch.ones_like(self.likeness)
        self.mass += _MASS_RATE * (float(mass) - self.mass)
        return True

    def notice(self, image: Tensor, boxes: Tensor) -> None:
        """Takes in the detections in the present frame, other than of the object itself while it is seen."""
        self.has_company |= len(boxes) > bool(self.hidden)
        if not self.hidden:
            self.crowded = bool(intersection(boxes, enlarge(self.box, _NEAR)).any())
        elif len(boxes):
            self._recover(image, boxes)

    def _recover(self, image: Tensor, boxes: Tensor) -> None:
        """Restarts on one of ``boxes`` of the object's colours and size, within a reach that grows as it hides."""
        histograms = colour_histograms(self.layout.cut(image, centres(boxes), sides(boxes), SEARCH_MARGIN), self.layout)
        colours, side = colour_similarity(histograms, self.template.histograms)[:, 0], self.size.prod().sqrt()
        reach = side * (_REACH + _REACH_GROWTH[self.has_company] * self.hidden)
        distance, resized = (centres(boxes) - self.centre).norm(dim=1) / reach, (area(boxes).sqrt() / side).log().abs()
        merit = (colours - 0.3 * distance) * ((distance < 1) & (colours > _SAME_COLOURS) & (resized < _MAX_REGROWTH))
        box, histograms = boxes[merit.argmax()], self.template.histograms
        if merit.max() > 0 and (self.propagator is None or self.propagator.read(image, box).blob(box)[1] > _PLAIN):
            self._start(image, box)
            self.template.histograms = histograms
