"""Scoring tubes against true boxes."""

from torchtubes.evaluation.folder import Evaluation, evaluate_folder
from torchtubes.evaluation.metrics import Scores, score_tubes

__all__ = ["Evaluation", "Scores", "evaluate_folder", "score_tubes"]
