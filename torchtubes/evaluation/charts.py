"""An evaluation's curves as SVG."""

import math
from collections.abc import Iterable, Sequence

from torchtubes.evaluation.calibration import CalibrationPoint

_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 610, 40, 350  # the axes, in pixels
_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#777"
_SHARES = (0, 0.2, 0.4, 0.6, 0.8, 1)

_Points = Iterable[tuple[float, float]]  # across and up, each in 0..1


def overlap_chart(mbao: Sequence[float], corloc: Sequence[float]) -> str:
    """Both measures against the number of tubes, from 1, on a logarithmic axis."""
    most = max(len(mbao), 10)
    counts = (step * 10**power for power in range(len(str(most))) for step in (1, 2, 4))
    parts = []
    for label, values, colour, place in (("mBAO", mbao, _BLUE, 290), ("CorLoc", corloc, _ORANGE, 380)):
        points = ((math.log(tubes, most), value) for tubes, value in enumerate(values, start=1))
        parts += [_line(points, colour), _text(place, 24, label, colour)]
    ticks = {math.log(tubes, most): str(tubes) for tubes in counts if tubes <= most}
    return _chart("tubes per clip, best first", ticks, parts)


def calibration_chart(curve: Sequence[CalibrationPoint]) -> str:
    """The share of right boxes against their tubes' score. Each point is labelled with its number of boxes."""
    parts = [
        _line([(0, 0), (1, 1)], _GREY, width=1),
        _line(((point.score, point.share_right) for point in curve), _BLUE),
        _text(335, 18, "share of boxes that are right, and the number of boxes", _BLUE),
    ]
    for point in curve:
        x, y = _x(point.score), _y(point.share_right)
        parts += [f'<circle cx="{x}" cy="{y}" r="4" fill="{_BLUE}"/>', _text(x, y - 8, f"{point.boxes:,}", _GREY)]
    return _chart("tube score", {share: f"{share:.1f}" for share in _SHARES}, parts)


def _chart(axis: str, ticks: dict[float, str], content: list[str]) -> str:
    parts = ['<rect width="100%" height="100%" fill="white"/>', _text(335, 392, axis)]
    for share in _SHARES:
        parts += [f'<path d="M{_LEFT} {_y(share)}H{_RIGHT}" stroke="#ddd"/>', _text(38, _y(share) + 5, f"{share:.1f}")]
    for share, label in ticks.items():
        parts += [f'<path d="M{_x(share)} {_TOP}V{_BOTTOM}" stroke="#ddd"/>', _text(_x(share), 370, label)]
    style = 'font-family="sans-serif" font-size="14" text-anchor="middle"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="400" {style}>'
    return "\n".join([opening, *parts, *content, "</svg>"])


def _x(share: float) -> float:
    return round(_LEFT + (_RIGHT - _LEFT) * share, 1)


def _y(share: float) -> float:
    return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)


def _line(points: _Points, colour: str, width: float = 2.5) -> str:
    placed = " ".join(f"{_x(across)},{_y(up)}" for across, up in points)
    return f'<polyline points="{placed}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _text(x: float, y: float, text: str, colour: str = "#333") -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}">{text}</text>'
