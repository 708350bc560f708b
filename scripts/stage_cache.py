"""A disk cache for flow, proposals and appearance, so that experiments on later stages take seconds."""

import hashlib
import inspect
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from torchtubes import TubeExtractor
from torchtubes.atomic import atomic_path
from torchtubes.io.weights import DINO


class CachedStage(nn.Module):
    """Remembers a stage's outputs by its inputs, its settings and the source code."""

    def __init__(self, stage: nn.Module, folder: Path, settings: str) -> None:
        super().__init__()
        package = Path(inspect.getfile(type(stage))).parent
        sources = sorted([*package.glob("*.py"), *package.parent.glob("ops/*.py")])
        self.stage, self.folder = stage, folder
        self.salt = b"".join([settings.encode(), repr(stage).encode(), *map(Path.read_bytes, sources)])

    def forward(self, *inputs: Any) -> Any:
        digest = hashlib.sha1(self.salt)
        for value in inputs:
            if isinstance(value, Tensor):
                digest.update(value.cpu().contiguous().numpy())
        path = self.folder / f"{digest.hexdigest()}.pt"
        if not path.exists():
            with atomic_path(path) as temporary, temporary.open("wb") as file:
                torch.save(self.stage(*inputs), file)
        return torch.load(path, map_location=inputs[0].device)


def with_cache(extractor: TubeExtractor, folder: Path) -> TubeExtractor:
    flow_weights = extractor.weight_hashes.get(extractor.settings.flow.replace("-", "_"), "")
    extractor.flow = CachedStage(extractor.flow, folder, f"{flow_weights} {extractor.method.uses_backward_flow}")
    extractor.proposals = CachedStage(extractor.proposals, folder, str(extractor.settings.seed))
    if extractor.appearance is not None:
        extractor.appearance = CachedStage(extractor.appearance, folder, extractor.weight_hashes[DINO])
    return extractor
