"""Sorting objects into a few groups by their appearance."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchtubes.appearance.dino import PATCH
from torchtubes.ops.boxes import area, box_sums, enlarge

MAX_GROUPS = 8  # that a person has to name
EMBEDDING_CHANNELS = 32
_MIDDLE = 0.6  # of a box's sides. Its corners show the scene, not the object
_GROUPS_OF_A_NAME = 3
_STRANGE_SHARE = 0.05  # an object is new if it is further from all named groups than all but this share of their own
_TRIES, _ROUNDS = 16, 20  # of k-means
_SAME_GROUP = 0.8  # the cosine of two centres


def pool_tokens(tokens: Tensor, boxes: Tensor) -> Tensor:
    """The mean of ``tokens`` (Tensor[B, C, h, w]) in the middle of ``boxes`` (Tensor[B, N, 4]): Tensor[B, N, C]."""
    middles = enlarge(boxes, _MIDDLE) / PATCH
    return box_sums(tokens, middles) / area(middles).clamp(min=1e-6)[..., None]


class Groups(nn.Module):
    """Turns pooled tokens into short embeddings of length 1, and knows each group's typical one."""

    def __init__(self, token_channels: int, count: int) -> None:
        super().__init__()
        self.axes = nn.Linear(token_channels, EMBEDDING_CHANNELS)
        self.centres = nn.Parameter(torch.zeros(count, EMBEDDING_CHANNELS))

    def forward(self, pooled: Tensor) -> Tensor:
        return F.normalize(self.axes(pooled), dim=-1)

    def likeness(self, embeddings: Tensor) -> Tensor:
        """The cosine between each of ``embeddings`` (Tensor[..., C]) and each group, as Tensor[..., G].

        A group whose centre is zero has no embedding yet, and is less like them than any other.
        """
        cosines = F.normalize(embeddings, dim=-1) @ F.normalize(self.centres, dim=1).T
        return cosines.masked_fill(~self.centres.any(1), -1.5)

    def wake(self) -> None:
        """Gives each group that has no embedding a random one, for training to start from."""
        drawn = torch.randn(self.centres.shape, generator=torch.Generator().manual_seed(0), device="cpu")
        centres = self.centres.data
        centres.copy_(centres.where(centres.any(1, keepdim=True), F.normalize(drawn, dim=1).to(centres)))


class Grouping(NamedTuple):
    groups: Groups
    names: list[str | None]


def find_groups(pooled: Tensor, weights: Tensor, names: Sequence[str | None], generator: torch.Generator) -> Grouping:
    """Clusters examples (Tensor[N, C]). Named ones form groups of that name, and others may join them."""
    mean = weights @ pooled / weights.sum()
    covariance = (pooled - mean).T @ ((pooled - mean) * weights[:, None])
    try:
        axes = torch.linalg.eigh(covariance).eigenvectors
    except torch.linalg.LinAlgError:  # the examples are all but equal
        axes = torch.linalg.eigh(covariance.double()).eigenvectors.float()
    axes = axes[:, -EMBEDDING_CHANNELS:].T.contiguous()
    embeddings = F.normalize((pooled - mean) @ axes.T, dim=1)

    found: list[tuple[Tensor, str | None]] = []
    for name in sorted({name for name in names if name}):
        own = torch.tensor([other == name for other in names], device=embeddings.device)
        found += [(centre, name) for centre in _cluster(embeddings[own], weights[own], _GROUPS_OF_A_NAME, generator)]
    strange = torch.tensor([not name for name in names], device=embeddings.device)
    if found:
        nearest = (embeddings @ torch.stack([centre for centre, _ in found]).T).amax(1)
        strange &= nearest < nearest[~strange].quantile(_STRANGE_SHARE)
    if strange.any():
        count = max(1, round(MAX_GROUPS * float(weights[strange].sum() / weights.sum()) ** 0.5))
        found += [(centre, None) for centre in _cluster(embeddings[strange], weights[strange], count, generator)]

    with torch.device("meta"):
        groups = Groups(pooled.shape[1], len(found))
    state = {"axes.weight": axes, "axes.bias": -axes @ mean, "centres": torch.stack([centre for centre, _ in found])}
    groups.load_state_dict(state, assign=True)
    return Grouping(groups, [name for _, name in found])


def _cluster(embeddings: Tensor, weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Up to ``count`` centres, the heaviest first: the best of several tries of k-means on the sphere."""
    chances = weights.expand(_TRIES, -1)
    centres = embeddings[torch.multinomial(chances, 1, generator=generator)]  # [tries, k, C]
    for _ in range(count - 1):  # k-means++
        gaps = (1 - (centres @ embeddings.T).amax(1)).clamp(min=1e-6)
        drawn = torch.multinomial(chances * gaps.square(), 1, generator=generator)
        centres = torch.cat([centres, embeddings[drawn]], 1)
    for _ in range(_ROUNDS):
        nearness, nearest = (centres @ embeddings.T).max(1)
        members = F.one_hot(nearest, count).mT * weights
        centres = F.normalize(members @ embeddings, dim=2)
    best = (nearness @ weights).argmax()
    masses, order = members[best].sum(1).sort(descending=True, stable=True)
    centres = centres[best, order[masses > 0]]
    return centres[~(centres @ centres.T > _SAME_GROUP).triu(1).any(0)]
