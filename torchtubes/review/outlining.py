"""What the app asks of the segmenter. It is loaded on first use, and never works under the collection's lock."""

import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any

from torchtubes.errors import InputError
from torchtubes.result_file import Frame
from torchtubes.review.collection import Collection
from torchtubes.review.pictures import Pictures, to_pixels
from torchtubes.review.video import rounded
from torchtubes.settings import SEGMENTERS, check_choice

if TYPE_CHECKING:
    from torchtubes.review.clicking import ClickMasker

_FRAMES_KEPT = 2000  # whose masks are remembered


class LazyMasker:
    """Makes a ``Masker`` of these arguments when it is first needed, and lends it to one thread at a time."""

    def __init__(
        self, segmenter: str = SEGMENTERS[0], weights: str | os.PathLike[str] | None = None, device: str | None = None
    ) -> None:
        check_choice("segmenter", segmenter, SEGMENTERS)
        self.segmenter, self._weights, self._device = segmenter, weights, device
        self._masker: ClickMasker | None = None
        self._turn = Lock()

    @contextmanager
    def turn(self) -> Iterator["ClickMasker"]:
        with self._turn:
            from torchtubes.review.clicking import ClickMasker  # late, as it imports torchvision

            self._masker = self._masker or ClickMasker(self.segmenter, weights=self._weights, device=self._device)
            yield self._masker


class Outliner:
    def __init__(self, collection: Collection, pictures: Pictures, masker: LazyMasker) -> None:
        self._collection, self._pictures, self._masker = collection, pictures, masker
        self._known: OrderedDict[str, list[dict[str, Any]]] = OrderedDict()

    def readings(self, video: str, frame: Frame, x: float, y: float) -> dict[str, Any]:
        """The ``boxes`` that a click may mean, from small to large, and the place of the ``best``."""
        if self._masker.segmenter == "none":
            raise InputError("A click needs a segmenter, and the app was started with --segmenter none.")
        with self._collection.lock:
            summary = self._collection.summary(video)
        image = self._pictures.in_sequence(summary, frame)
        if not (0 <= x < image.width and 0 <= y < image.height):
            raise InputError("That point is outside the frame.")
        with self._masker.turn() as masker:
            boxes, best = masker.at_click(to_pixels(image), x, y)
        return {"boxes": rounded(boxes), "best": best}

    def masks(self, video: str, frame: Frame) -> list[dict[str, Any]]:
        """For each label of an exported frame, its tube's id and its mask's polygons, as x, y, x, y and so on."""
        with self._collection.lock:
            reviewed, summary = self._collection.video(video), self._collection.summary(video)
        samples = reviewed.sample(frame)
        question = str((video, frame, samples.tube_ids.tolist(), samples.boxes.tolist()))
        with self._masker.turn() as masker:
            from torchtubes.masks.polygons import polygons  # late, as it imports SciPy

            if question not in self._known:
                found = masker.of_samples(reviewed.tubes.video, samples, partial(self._pictures.locate, summary))
                self._known[question] = [
                    {"id": tube_id, "polygons": [piece.flatten().tolist() for piece in polygons(mask)]}
                    for tube_id, mask in found.get(frame, {}).items()
                ]
                if len(self._known) > _FRAMES_KEPT:
                    self._known.popitem(last=False)
            return self._known[question]
