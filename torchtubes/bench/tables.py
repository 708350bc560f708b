"""A report as Markdown, which reads well in a terminal too."""

from collections.abc import Sequence
from dataclasses import replace

from torchtubes.bench.rows import Row
from torchtubes.bench.run import Report
from torchtubes.bench.timing import TOTAL


def format_report(report: Report) -> str:
    machine, clip = report.machine, report.clip
    subject = f"Preset {report.settings['preset']}" if report.job == "extract" else f"Job {report.job}"
    unit = "step" if report.job == "train" else "frame"
    parts = [
        f"torchtubes {machine['torchtubes']}, torch {machine['torch']}, {machine['device']}, "
        f"threads: {machine['threads']}\n"
        f"{subject}; {clip['name']}: {clip['frames']} frames of "
        f"{clip['width']}×{clip['height']}; median (least–most) of {report.repeats} runs"
    ]
    if report.rows:
        parts += [_rows_table(report.rows, unit), _stages_table(report.rows, unit)]
    return "\n\n".join(parts)


def markdown_table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        f"| {' | '.join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])])} |"
        for cells in (header, rule, *lines)
    )


def _number(value: float | None, decimals: int = 2) -> str:
    return "–" if value is None else f"{value:.{decimals}f}"


def _rows_table(rows: Sequence[Row], unit: str) -> str:
    header = ["row", f"{unit}s/s", "warm-up or compile s", "peak GB", *(rows[0].accuracy or {})]
    lines = [
        [
            f"{number}: {row.variant}",
            str(row.frames_per_second),
            _number(row.warm_up_seconds, 1),
            _number(row.peak_gb),
            *(_number(value, 3) for value in (row.accuracy or {}).values()),
        ]
        for number, row in enumerate(rows, 1)
    ]
    return markdown_table(header, lines)


def _stages_table(rows: Sequence[Row], unit: str) -> str:
    """Each row's medians; then the stages of the last row, if it is compiled, against its eager twin's."""
    stages = max(rows, key=lambda row: len(row.milliseconds)).milliseconds
    medians = [{name: spread.median for name, spread in row.milliseconds.items()} for row in rows]
    header = [f"ms a {unit}", *map(str, range(1, len(rows) + 1))]
    lines = [
        [name, str(rows[0].milliseconds.get(name, "–")), *(_number(column.get(name)) for column in medians[1:])]
        for name in stages
    ]
    variants = [row.variant for row in rows]
    if not variants[-1].compile or (twin := replace(variants[-1], compile=None)) not in variants:
        return markdown_table(header, lines)
    eager, compiled = medians[variants.index(twin)], medians[-1]
    for name, line in zip(stages, lines, strict=True):
        line.append(f"{eager[name] / compiled[name]:.2f}×" if name in eager and compiled.get(name) else "–")
    saved = (eager[TOTAL] - compiled[TOTAL]) / 1000
    verdict = f"pays after {rows[-1].warm_up_seconds / saved:,.0f} {unit}s" if saved > 0 else "does not pay"
    return f"{markdown_table([*header, 'eager / compiled'], lines)}\n\nCompiling {verdict}."
