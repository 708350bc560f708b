"""An evaluation as a table, as JSON and as a curve."""

import json
import math
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from torchtubes.atomic import atomic_path
from torchtubes.evaluation.folder import Evaluation
from torchtubes.evaluation.metrics import Scores

_TUBE_COUNTS = {"1": 1, "4": 4, "10": 10, "all": None}
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 610, 40, 350  # the curve's axes, in pixels


def measures(scores: Scores) -> dict[str, float]:
    return {
        **{f"mbao@{label}": scores.mbao(count) for label, count in _TUBE_COUNTS.items()},
        **{f"corloc@{label}": scores.corloc(count) for label, count in _TUBE_COUNTS.items()},
        "precision": scores.precision,
        "recall": scores.recall,
        "tracked": scores.tracked,
        "centre_error": scores.centre_error,
    }


def as_table(evaluation: Evaluation) -> str:
    """Plain aligned text, which no terminal width cuts short."""
    counts = list(_TUBE_COUNTS)
    rows = [
        ["", "mBAO", "", "", "", "CorLoc", "", "", "", "kept boxes", "", "tracking", ""],
        ["clip", *counts, *counts, "precision", "recall", "IoU>0.5", "error px"],
    ]
    for name, scores in (*evaluation.clips.items(), ("overall", evaluation.overall)):
        rows.append([name, *("-" if math.isnan(value) else f"{value:.3f}" for value in measures(scores).values())])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    padded = ([cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in rows)
    return "\n".join(["  ".join(row).rstrip() for row in padded] + evaluation.notes)


def as_json(evaluation: Evaluation) -> str:
    def described(scores: Scores) -> dict[str, Any]:
        figures = {name: None if math.isnan(value) else round(value, 4) for name, value in measures(scores).items()}
        return figures | {"objects": len(scores.best_overlaps), "true_boxes": scores.true_boxes}

    document = {
        "overall": described(evaluation.overall),
        "clips": {name: described(scores) for name, scores in evaluation.clips.items()},
        "curve": _curves(evaluation.overall),
        "notes": evaluation.notes,
    }
    return json.dumps(document, indent=2, allow_nan=False)


def as_svg(evaluation: Evaluation) -> str:
    """mBAO and CorLoc against the number of tubes, on a logarithmic axis."""
    curves = _curves(evaluation.overall)
    most = len(curves["mbao"])

    def x(tubes: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * math.log(tubes) / math.log(most), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value, 1)

    parts = ['<rect width="100%" height="100%" fill="white"/>', _text(335, 392, "tubes per clip, best first")]
    for value in (0, 0.2, 0.4, 0.6, 0.8, 1):
        parts += [f'<path d="M{_LEFT} {y(value)}H{_RIGHT}" stroke="#ddd"/>', _text(38, y(value) + 5, f"{value:.1f}")]
    for tubes in (step * 10**power for power in range(len(str(most))) for step in (1, 2, 4)):
        if tubes <= most:
            parts += [f'<path d="M{x(tubes)} {_TOP}V{_BOTTOM}" stroke="#ddd"/>', _text(x(tubes), 370, str(tubes))]
    for label, colour, place in (("mBAO", "#0072b2", 290), ("CorLoc", "#d55e00", 380)):
        points = " ".join(f"{x(tubes)},{y(value)}" for tubes, value in enumerate(curves[label.lower()], start=1))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>')
        parts.append(_text(place, 24, label, colour))
    style = 'font-family="sans-serif" font-size="14" text-anchor="middle"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="400" {style}>', *parts, "</svg>"])


def save_evaluation(evaluation: Evaluation, folder: Path) -> list[Path]:
    files = {folder / "evaluation.json": as_json(evaluation), folder / "evaluation.svg": as_svg(evaluation)}
    for path, text in files.items():
        with atomic_path(path) as temporary:
            temporary.write_text(text + "\n", encoding="utf-8")
    return list(files)


def _curves(scores: Scores) -> dict[str, list[float]]:
    counts = range(1, max(10, *map(len, scores.best_overlaps)) + 1)
    return {
        "mbao": [round(scores.mbao(count), 4) for count in counts],
        "corloc": [round(scores.corloc(count), 4) for count in counts],
    }


def _text(x: float, y: float, text: str, colour: str = "#333") -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}">{text}</text>'
