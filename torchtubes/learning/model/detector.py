"""The learned detector, as users load, call, fine-tune and save it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from torchtubes.annotations.selection import DEFAULT_CLASS
from torchtubes.appearance.dino import patch_size
from torchtubes.errors import InputError, WeightsError
from torchtubes.learning.model.classes import classes_of, current_names
from torchtubes.learning.model.head import Cells
from torchtubes.learning.model.images import AnyImage, as_pixels
from torchtubes.learning.model.loss import Labels, Targets, cell_targets, losses
from torchtubes.learning.model.network import DetectorNetwork, halve
from torchtubes.learning.model.onnx_file import FixedSizeDetector, write_onnx
from torchtubes.learning.model.storage import (
    FILE_NAME,
    Description,
    identify,
    load_network,
    read_description,
    save_network,
)
from torchtubes.ops.boxes import sides

_CLASS_SHARPNESS = 10.0  # log-odds for each unit of a cosine


class Detector(nn.Module):
    """What `torchtubes learn` has learned. It is called, and fine-tuned, as torchvision's detectors are.

    Attributes:
        classes: label ``n`` is ``classes[n - 1]``. They are the names given in the review, sorted, with "object"
            for the groups that have none.
        patches: each image is scaled to about this many squares of 14 pixels. More find smaller objects, more slowly.
        backbone: the name of its frozen network, such as "dinov2-small".
        score_threshold: boxes that score less are not returned.
    """

    group_labels: Tensor  # [G]: 0 for a rejected group

    def __init__(self, network: DetectorNetwork, description: Description) -> None:
        super().__init__()
        self.network, self.description = network, description
        self.patches, self.score_threshold = description.patches, 0.05
        groups = zip(description.group_names, description.rejected, strict=True)
        names = [None if rejected else name or DEFAULT_CLASS for name, rejected in groups]
        self.classes = description.classes or classes_of(description)
        labels = [self.classes.index(name) + 1 if name else 0 for name in names]
        self.register_buffer("group_labels", torch.tensor(labels, device="cpu"), persistent=False)
        self.eval()

    @property
    def backbone(self) -> str:
        return self.description.backbone

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, classes: Sequence[str] | None = None) -> Self:
        """Reads the ``--out`` folder of `torchtubes learn`, with the names given in its review, or a saved file.

        Args:
            classes: other classes to fine-tune for, in the order of their labels. Known ones keep their groups.
        """
        file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
        network, description = load_network(file)
        names = current_names(Path(path), description)
        description = description.changed(group_names=names.group_names, rejected=names.rejected, reviewed=None)
        if classes is None:
            return cls(network, _with_new_groups(network, description, names.classes))
        return cls(network, _with_classes(network, description, list(classes)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file with all weights and class names: ``path``, or a file in that folder."""
        file = Path(path) if Path(path).suffix == ".safetensors" else Path(path) / FILE_NAME
        with suppress(WeightsError):
            if read_description(file).lesson:
                raise InputError(f"{file} belongs to the results beside it, and to their review. Save it elsewhere.")
        description = self.description.changed(
            patches=self.patches, classes=self.classes, id=identify(self.network), lesson=""
        )
        save_network(self.network, description, file)

    def to_onnx(self, path: str | os.PathLike[str], *, image_size: tuple[int, int]) -> None:
        """Writes one float32 file for images of ``(height, width)``, with resizing and suppression in it.

        It maps "images" [B, 3, H, W] in 0..1 to "boxes" [B, N, 4], "scores" and "labels", best first and padded with
        zeros. ``classes`` is in its metadata, as JSON.
        """
        fixed = FixedSizeDetector(self.network, self.group_labels, self.patches, self.score_threshold)
        write_onnx(fixed, self.classes, path, image_size)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.eval()  # as in torchvision's detectors, a few images are too few for batch statistics
        return self

    def forward(
        self, images: Sequence[AnyImage] | Tensor, targets: Sequence[Mapping[str, Any]] | None = None
    ) -> list[dict[str, Tensor]] | dict[str, Tensor]:
        """Returns each image's ``boxes``, ``labels`` and ``scores``, best first. In training mode, returns losses.

        Args:
            images: in RGB. Each is a Tensor[3, H, W], a NumPy array [H, W, 3] or a PIL image, in 0..1 or 0..255.
            targets: for each image, its ``boxes`` (xyxy) and ``labels``. Boxes marked in ``iscrowd`` teach nothing.
        """
        if self.network.object_test.dtype != torch.float32:
            raise InputError("Leave the detector in float32, with .float(). It uses half precision where that is safe.")
        if isinstance(images, Image.Image):
            raise InputError("Give a list of images, as in detector([image]).")
        if self.training and (targets is None or len(targets) != len(images)):
            raise InputError("In training mode, the detector needs a target for each image. To detect, call .eval().")
        scaled = [self._scale(image) for image in images]
        if self.training and targets is not None:
            if torch.is_grad_enabled():  # true labels make the probe needless, and it knows nothing of new classes
                self.network.object_test[:-1], self.network.object_test[-1] = 0, 1
                self.network.groups.wake()
            parts = [self._losses(*pair, target) for pair, target in zip(scaled, targets, strict=True)]
            return {name: torch.stack([part[name] for part in parts]).mean() for name in parts[0]}
        if len({frame.shape for frame, _ in scaled}) == 1:
            return self._detect(scaled)
        return [self._detect([pair])[0] for pair in scaled]

    def _scale(self, image: AnyImage) -> tuple[Tensor, Tensor]:
        """The image as the network takes it, and the factors (Tensor[4]) by which its boxes have grown."""
        frame = as_pixels(image, self.group_labels.device)[None]
        height, width = frame.shape[2:]
        rows, columns = patch_size(height, width, self.patches)
        frame = F.interpolate(frame, (rows, columns), mode="bilinear", antialias=True)
        return frame, frame.new_tensor([columns / width, rows / height] * 2)

    def _detect(self, scaled: list[tuple[Tensor, Tensor]]) -> list[dict[str, Tensor]]:
        frames = torch.cat([frame for frame, _ in scaled])
        with torch.autocast(frames.device.type, enabled=False):
            found = self.network(frames)
            groups = self.network.groups.likeness(self.network.embed(found.tokens, found.boxes)).argmax(2)
        results = []
        for place, (_, growth) in enumerate(scaled):
            boxes, scores, labels = found.boxes[place], found.scores[place], self.group_labels[groups[place]]
            rows = ((scores > self.score_threshold) & (labels > 0)).nonzero()[:, 0]
            results.append({"boxes": boxes[rows] / growth, "labels": labels[rows], "scores": scores[rows]})
        return results

    def _losses(self, frame: Tensor, growth: Tensor, target: Mapping[str, Any]) -> dict[str, Tensor]:
        boxes, labels = (torch.as_tensor(target[name], device=frame.device) for name in ("boxes", "labels"))
        boxes = boxes.as_subclass(Tensor).float().reshape(-1, 4) * growth
        if (sides(boxes) <= 0).any() or ((labels < 1) | (labels > len(self.classes))).any():
            raise InputError(
                f"Boxes must be x1, y1, x2, y2 with some area, and labels from 1 to {len(self.classes)} for "
                f"{self.classes}. For other classes, use Detector.load(path, classes=[...])."
            )
        crowd = torch.as_tensor(target.get("iscrowd", torch.zeros_like(labels)), device=frame.device).bool()
        boxes, unsure, labels = boxes[~crowd], boxes[crowd], labels[~crowd]

        def cost(cells: Cells, scale: Tensor | float) -> dict[str, Tensor]:
            known = Labels(boxes / scale, boxes.new_ones(len(boxes)), unsure / scale, boxes[:0])
            return losses(cells, Targets(*(part[None] for part in cell_targets(known, *cells.logits.shape[1:]))))

        with torch.autocast(frame.device.type, enabled=False):
            (cells, tokens), (halved, scale) = self.network.cells(frame), halve(frame)
            whole, half = cost(cells, 1.0), cost(self.network.cells(halved)[0], scale)
            likeness = self.network.groups.likeness(self.network.embed(tokens, boxes[None])[0])
        chances = (_CLASS_SHARPNESS * likeness).softmax(1) * (self.group_labels == labels[:, None])
        classification = -chances.sum(1).log().sum() / max(1, len(labels))
        return {name: (whole[name] + half[name]) / 2 for name in whole} | {"classification": classification}


def _with_classes(network: DetectorNetwork, description: Description, classes: list[str]) -> Description:
    """Drops the groups of other names."""
    if not classes or len(set(classes)) < len(classes) or not all(isinstance(name, str) and name for name in classes):
        raise InputError(f"The classes must be distinct names, got {classes}.")
    groups = enumerate(zip(description.group_names, description.rejected, strict=True))
    known = {row: name or DEFAULT_CLASS for row, (name, rejected) in groups if not rejected}
    known = {row: name for row, name in known.items() if name in classes}
    network.groups.centres = nn.Parameter(network.groups.centres.data[list(known)])
    description = description.changed(group_names=[*known.values()], rejected=[False] * len(known))
    return _with_new_groups(network, description, classes).changed(id=identify(network))


def _with_new_groups(network: DetectorNetwork, description: Description, classes: list[str]) -> Description:
    """Adds a group for each of ``classes`` that has none. No box joins it until the detector is fine-tuned."""
    new = [name for name in classes if name not in classes_of(description)]
    network.groups.centres = nn.Parameter(F.pad(network.groups.centres.data, (0, 0, 0, len(new))))
    names, rejected = [*description.group_names, *new], [*description.rejected, *[False] * len(new)]
    return description.changed(classes=classes, group_names=names, rejected=rejected)
