"""Scoring tubes against true boxes."""

from torchtubes.evaluation.metrics import Scores, score_tubes

__all__ = ["Scores", "score_tubes"]
