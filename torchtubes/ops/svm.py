"""Hinge-loss linear SVMs, many at once."""

from typing import NamedTuple

import torch
from torch import Tensor

_CHECK_EVERY = 25  # steps; each check waits for the device
_EVICT_BELOW = -1.2


class LinearSVMs(NamedTuple):
    weights: Tensor  # [K, D]
    biases: Tensor  # [K]

    def score(self, features: Tensor) -> Tensor:
        """Every SVM's margin on ``features`` (Tensor[..., D]), as Tensor[..., K]."""
        return features @ self.weights.T + self.biases


def train_svms(features: Tensor, costs: Tensor, *, bias_scale: float = 10.0, steps: int = 5000) -> LinearSVMs:
    """Minimises ½‖w‖² + ½(b / bias_scale)² + Σ |cost| · max(0, 1 − sign(cost) · (w·x + b)) for each of K SVMs.

    The hinge has no gradient at the margin, so the descent runs on the dual, which is smooth: accelerated
    projected gradient steps, with no learning rate to tune. The dual also bounds the optimum, so the descent stops
    once every objective is provably within 1% of it, or else after ``steps``.

    Args:
        features (Tensor[N, D] or Tensor[K, N, D]): samples, shared by all SVMs or one set for each.
        costs (Tensor[K, N]): positive for a positive sample, negative for a negative, zero to leave it out.
    """
    samples = torch.nn.functional.pad(features, (0, 1), value=bias_scale)
    costs = costs[:, None]  # [K, 1, N]
    signs, low, high = costs.sign(), costs.clamp(max=0), costs.clamp(min=0)

    # Steps in proportion to cost keep a few costly positives from converging last.
    gains = costs.abs()
    probe = gains.sqrt()
    for _ in range(6):  # power iteration for the largest curvature
        probe = torch.nn.functional.normalize(probe, dim=-1)
        probe = gains.sqrt() * ((gains.sqrt() * probe) @ samples @ samples.mT)
    rates = gains / (1.1 * probe.norm(dim=-1, keepdim=True)).clamp(min=1e-12)

    duals = ahead = torch.zeros_like(costs)
    for step in range(steps):
        gradient = signs - ahead @ samples @ samples.mT
        updated = torch.addcmul(ahead, rates, gradient).clamp(low, high)
        duals, ahead = updated, torch.lerp(duals, updated, 1 + step / (step + 3))
        if (step + 1) % _CHECK_EVERY == 0 and _converged(duals, samples, costs):
            break
    solution = (duals @ samples)[:, 0]
    return LinearSVMs(solution[:, :-1], solution[:, -1] * bias_scale)


def _converged(duals: Tensor, samples: Tensor, costs: Tensor) -> bool:
    solution = duals @ samples
    penalty = solution.square().sum(2) / 2
    objective = penalty + (costs.abs() * (1 - costs.sign() * (solution @ samples.mT)).clamp(min=0)).sum(2)
    return bool((objective <= 1.01 * (duals.abs().sum(2) - penalty)).all())


def train_detectors(
    features: Tensor,
    positive: Tensor,
    negative: Tensor,
    order: Tensor,
    *,
    cost: float,
    bias_scale: float = 10.0,
    slots: tuple[int, int] = (512, 2048),
    rounds: int = 4,
) -> LinearSVMs:
    """Trains K SVMs on one pool of samples, with hard-negative mining. Positives cost twice as much as negatives.

    The first round trains on negatives taken in ``order``. Each later round scores the whole pool, evicts the
    negatives that are well beyond the margin, and adds the hardest of the rest.

    Args:
        features (Tensor[S, D]): the pool.
        positive (Tensor[K, S]), negative (Tensor[K, S]): the samples that each SVM may use.
        order (Tensor[S]): a random priority for each sample.
        slots: how many positives and negatives an SVM holds in the last round.
    """

    def best(priority: Tensor, allowed: Tensor, count: int) -> tuple[Tensor, Tensor]:
        index = torch.where(allowed, priority, -torch.inf).topk(min(count, len(features))).indices
        return index, allowed.gather(1, index)

    positives, is_positive = best(order, positive, slots[0])
    priority = order
    for done in range(1, rounds + 1):
        negatives, is_negative = best(priority, negative, slots[1] * done // rounds)
        costs = cost * torch.cat([2.0 * is_positive, -1.0 * is_negative], 1)
        # The SVMs mostly hold the same samples, which each step then reads only once.
        used, places = torch.cat([positives, negatives], 1).unique(return_inverse=True)
        costs = costs.new_zeros(len(costs), len(used)).scatter_add(1, places, costs)
        svms = train_svms(features[used], costs, bias_scale=bias_scale)
        if done < rounds:
            margins = svms.score(features).T
            held = torch.zeros_like(negative).scatter(1, negatives, is_negative)
            priority = margins.masked_fill(held & (margins > _EVICT_BELOW), torch.inf)
    return svms
