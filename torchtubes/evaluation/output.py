"""An evaluation as a table, as JSON and as curves."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from torchtubes.atomic import atomic_path
from torchtubes.evaluation.charts import calibration_chart, overlap_chart
from torchtubes.evaluation.folder import Evaluation
from torchtubes.evaluation.metrics import Scores, mean_over_clips

if TYPE_CHECKING:
    from torchtubes.evaluation.masks import MaskEvaluation

_TUBE_COUNTS = {"1": 1, "4": 4, "10": 10, "all": None}


def measures(scores: Scores) -> dict[str, float]:
    return {
        **{f"mbao@{label}": scores.mbao(count) for label, count in _TUBE_COUNTS.items()},
        **{f"corloc@{label}": scores.corloc(count) for label, count in _TUBE_COUNTS.items()},
        "precision": scores.precision,
        "recall": scores.recall,
        "f1": scores.f1,
        "tracked": scores.tracked,
        "centre_error": scores.centre_error,
        "idf1": scores.idf1,
        "hota": scores.hota,
    }


def mean_measures(evaluation: Evaluation) -> dict[str, float]:
    clips = [measures(scores) for scores in evaluation.clips.values()]
    return {name: mean_over_clips(clip[name] for clip in clips) for name in clips[0]}


def as_table(evaluation: Evaluation) -> str:
    """Plain aligned text, which no terminal width cuts short."""
    counts = list(_TUBE_COUNTS)
    rows = [
        ["", "mBAO", "", "", "", "CorLoc", "", "", "", "kept boxes", "", "", "tracking", "", "", ""],
        ["clip", *counts, *counts, "precision", "recall", "F1", "IoU>0.5", "error px", "IDF1", "HOTA"],
    ]
    clips = [(name, measures(scores)) for name, scores in evaluation.clips.items()]
    totals = ("mean", mean_measures(evaluation)), ("overall", measures(evaluation.overall))
    return _aligned(rows, [*clips, *totals], evaluation.notes)


def masks_as_table(evaluation: "MaskEvaluation") -> str:
    rows = [(name, scores._asdict()) for name, scores in (*evaluation.clips.items(), ("mean", evaluation.mean))]
    return _aligned([["clip", "J", "F", "tube J"]], rows, evaluation.notes)


def masks_as_json(evaluation: "MaskEvaluation") -> str:
    clips = {name: _rounded(scores._asdict()) for name, scores in evaluation.clips.items()}
    document = {"mean": _rounded(evaluation.mean._asdict()), "clips": clips, "notes": evaluation.notes}
    return json.dumps(document, indent=2, allow_nan=False)


def _aligned(heading: list[list[str]], named: list[tuple[str, dict[str, float]]], notes: list[str]) -> str:
    rows = [*heading]
    for name, figures in named:
        rows.append([name, *("-" if math.isnan(value) else f"{value:.3f}" for value in figures.values())])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    padded = ([cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in rows)
    return "\n".join(["  ".join(row).rstrip() for row in padded] + notes)


def as_json(evaluation: Evaluation) -> str:
    def described(scores: Scores) -> dict[str, Any]:
        return _rounded(measures(scores)) | {"objects": len(scores.best_overlaps), "true_boxes": scores.true_boxes}

    overall = evaluation.overall
    document = {
        "overall": described(overall),
        "mean": _rounded(mean_measures(evaluation)),
        "clips": {
            name: described(scores) | {"tubes": [asdict(tube) for tube in scores.tubes]}
            for name, scores in evaluation.clips.items()
        },
        "curve": _curves(overall),
        "calibration": [_rounded(asdict(point)) for point in overall.calibration()],
        "notes": evaluation.notes,
    }
    return json.dumps(document, indent=2, allow_nan=False)


def as_svg(evaluation: Evaluation) -> str:
    return overlap_chart(**_curves(evaluation.overall))


def save_evaluation(evaluation: Evaluation, folder: Path) -> list[Path]:
    files = {
        folder / "evaluation.json": as_json(evaluation),
        folder / "evaluation.svg": as_svg(evaluation),
        folder / "calibration.svg": calibration_chart(evaluation.overall.calibration()),
    }
    return _save(files)


def save_mask_evaluation(evaluation: "MaskEvaluation", folder: Path) -> list[Path]:
    return _save({folder / "mask-evaluation.json": masks_as_json(evaluation)})


def _save(files: dict[Path, str]) -> list[Path]:
    for path, text in files.items():
        with atomic_path(path) as temporary:
            temporary.write_text(text + "\n", encoding="utf-8")
    return list(files)


def _curves(scores: Scores) -> dict[str, list[float]]:
    counts = range(1, max(10, *map(len, scores.best_overlaps)) + 1) if scores.best_overlaps else ()
    return {
        "mbao": [round(scores.mbao(count), 4) for count in counts],
        "corloc": [round(scores.corloc(count), 4) for count in counts],
    }


def _rounded(figures: dict[str, float]) -> dict[str, Any]:
    return {name: None if math.isnan(value) else round(value, 4) for name, value in figures.items()}
