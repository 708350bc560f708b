"""The detector as one ONNX file."""

import copy
import json
import os
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchtubes.appearance.dino import patch_size
from torchtubes.atomic import atomic_path
from torchtubes.errors import InputError, TorchtubesError
from torchtubes.learning.model.network import DetectorNetwork
from torchtubes.ops.boxes import take
from torchtubes.runtime.precision import set_precision

_OPSET = 18  # the first in which resizing can antialias


class FixedSizeDetector(nn.Module):
    """A detector's copy in float32 on the CPU. Rows that the detector would not return come last, and hold zeros."""

    group_labels: Tensor

    def __init__(self, network: DetectorNetwork, group_labels: Tensor, patches: int, score_threshold: float) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        self.register_buffer("group_labels", group_labels)
        self.patches, self.score_threshold = patches, score_threshold
        set_precision(self, torch.float32).to("cpu").eval().requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        height, width = images.shape[2:]
        rows, columns = patch_size(height, width, self.patches)
        found = self.network(F.interpolate(255 * images, (rows, columns), mode="bilinear", antialias=True))
        groups = self.network.groups.likeness(self.network.embed(found.tokens, found.boxes)).argmax(2)
        labels = self.group_labels[groups]
        scores = found.scores * ((found.scores > self.score_threshold) & (labels > 0))
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        boxes = take(found.boxes, order) / images.new_tensor([columns / width, rows / height] * 2)
        return boxes * (scores[..., None] > 0), scores, labels.gather(1, order) * (scores > 0)


def write_onnx(
    detector: FixedSizeDetector, classes: Sequence[str], path: str | os.PathLike[str], image_size: Sequence[int]
) -> None:
    match image_size:
        case (int(height), int(width)) if height > 0 and width > 0:
            example = torch.zeros(2, 3, height, width, device="cpu")  # with one image, the batch size would be fixed
        case _:
            raise InputError(f"image_size must be (height, width) in pixels, such as (720, 1280), got {image_size}.")
    try:
        from onnxscript import opset18
    except ImportError as error:
        raise TorchtubesError("Writing ONNX needs more packages. Run `pip install onnx onnxscript`.") from error

    def stable_sort(values: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
        """PyTorch has no translation for it, though ONNX's TopK keeps equal values in order."""
        count: Any = opset18.Constant(value_ints=[values.shape[dim]])
        return opset18.TopK(values, count, axis=dim, largest=descending)

    with atomic_path(path) as temporary, torch.autocast("cpu", enabled=False):
        program = torch.onnx.export(
            torch.export.export(detector, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},)),
            output_names=["boxes", "scores", "labels"],
            opset_version=_OPSET,
            custom_translation_table={torch.ops.aten.sort.stable: stable_sort},
            verbose=False,
        )
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, which name the user's folders
        program.model.metadata_props["classes"] = json.dumps(list(classes))
        program.save(temporary, external_data=False)
