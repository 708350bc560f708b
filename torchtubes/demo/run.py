"""Makes a clip, extracts its tubes, draws them and scores them."""

from pathlib import Path

from torchtubes.atomic import atomic_path
from torchtubes.demo.scene import make_scene
from torchtubes.evaluation import Scores, score_tubes
from torchtubes.extraction.extractor import TubeExtractor
from torchtubes.io.results import OVERLAY_SUFFIX, RESULT_SUFFIX, SHEET_SUFFIX
from torchtubes.io.truth import Truth
from torchtubes.io.video.writer import write_mp4
from torchtubes.progress import progress_bar
from torchtubes.settings import resolve_device
from torchtubes.tubes import Tubes
from torchtubes.viz.render import render_overlay, render_sheet

_NAME = "torchtubes-demo"  # unlike any file of the user's own
_FPS = 24


def run_demo(out: Path, device: str | None = None) -> str:
    """Writes the demo's files into ``out``, and returns what to tell the user."""
    extractor = TubeExtractor("offline").to(resolve_device(device))
    suffixes = (".mp4", ".txt", RESULT_SUFFIX, OVERLAY_SUFFIX, SHEET_SUFFIX)
    clip, truth, result, overlay, sheet = (out / f"{_NAME}{suffix}" for suffix in suffixes)
    scene = make_scene()
    pictures = scene.frames.permute(0, 2, 3, 1).contiguous().numpy()
    write_mp4(clip, ((index / _FPS, picture) for index, picture in enumerate(pictures)), fps=_FPS)
    _write_mot(scene.truth, truth)
    with progress_bar("Extracting", len(scene.frames)) as bar:
        tubes = extractor(clip, progress=bar)
    tubes.save(result)
    render_overlay(tubes[tubes.keep], clip, overlay)
    render_sheet(tubes[tubes.keep], clip, sheet)
    files = f"Tubes: {result}\nWatch: {overlay}\nLook:  {sheet}"
    return f"{_verdict(tubes, score_tubes(tubes, scene.truth))}\n{files}"


def _verdict(tubes: Tubes, scores: Scores) -> str:
    objects = len(scores.best_overlaps)
    return (
        f"Kept {int(tubes.keep.sum())} tubes in a clip with {objects} moving objects and a moving camera.\n"
        f"Against the true boxes: mBAO {scores.mbao(objects):.2f} with the first {objects} tubes, "
        f"precision {scores.precision:.2f}, recall {scores.recall:.2f}."
    )


def _write_mot(truth: Truth, path: Path) -> None:
    lines = []
    for column, row in truth.visible.T.nonzero().tolist():
        left, top, right, bottom = truth.boxes[row, column].tolist()
        cells = (truth.frames[column] + 1, truth.ids[row], left + 1, top + 1, right - left, bottom - top, 1, -1, -1, -1)
        lines.append(",".join(f"{float(cell):g}" for cell in cells) + "\n")
    with atomic_path(path) as temporary:
        temporary.write_text("".join(lines), encoding="utf-8")
