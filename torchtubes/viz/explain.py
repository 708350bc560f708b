"""The default method's reasoning as a video: one picture for each frame and witness."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw

from torchtubes.errors import InputError
from torchtubes.extraction.default.explanation import Explanation
from torchtubes.extraction.default.method import DefaultMethod
from torchtubes.extraction.default.settings import DefaultSettings
from torchtubes.extraction.extractor import TubeExtractor
from torchtubes.io.video import VideoSource
from torchtubes.io.video.writer import write_mp4
from torchtubes.motion.camera import project
from torchtubes.settings import resolve_device
from torchtubes.streaming.window import KEEP_SCORE
from torchtubes.tubes import Tubes
from torchtubes.viz.draw import draw_label, tube_colour

_ZOOM = 2
_FPS = 10.0
_TEXT = 12  # pixels
_SHOWN_SCORE = 0.05
_LISTED_TUBES = 4
_CAMERA_GAIN = 4  # the camera's arrows are this many times as long as its motion


def render_explanation(tubes: Tubes, video: VideoSource, path: Path) -> None:
    """Repeats the extraction that gave ``tubes``, and writes what each witness saw as an MP4."""
    settings = tubes.settings
    method = settings.get("method", {})
    if method.get("name") != DefaultMethod.__name__ or method["stages"] != DefaultMethod().describe()["stages"]:
        raise InputError(
            f"{path.name}: only results of this version's default method can be explained. "
            "Extract the video again with the preset default or offline."
        )
    extractor = TubeExtractor(
        settings["preset"],
        method=DefaultMethod(DefaultSettings(**method["settings"])),
        flow=settings["flow"],
        appearance=settings.get("appearance", "none"),
        seed=settings["seed"],
    ).to(resolve_device(None))
    with tempfile.TemporaryDirectory() as folder:  # a long video's pictures would not fit in memory
        files: list[Path] = []

        def save(explanation: Explanation) -> None:
            for picture in draw_explanation(explanation):
                files.append(Path(folder, f"{len(files)}.jpg"))
                picture.save(files[-1], quality=90)

        span = {name: settings[name] for name in ("start_seconds", "end_seconds", "stride")}
        extractor(video, explain=save, **span)
        if not files:
            raise InputError(
                f"{path.name}: there is nothing to explain, as nothing changes, or no shot has two frames."
            )
        write_mp4(path, ((number / _FPS, np.asarray(Image.open(file))) for number, file in enumerate(files)), fps=_FPS)


def draw_explanation(explanation: Explanation) -> Iterator[Image.Image]:
    """For each frame: its tubes and their score terms, beside the foreground, candidates and camera motion."""
    indices, frames, evidence, candidates, tubes, terms = explanation
    height, width = (_ZOOM * side for side in frames.shape[2:])
    grid = torch.cartesian_prod(*(torch.linspace(0.1, 0.9, 5) * side for side in frames.shape[:1:-1])).T
    arrows = _CAMERA_GAIN * (project(evidence.cameras.cpu(), grid) - grid)
    order = tubes.scores.argsort(descending=True)
    for column, index in enumerate(indices):
        frame = frames[column, None].float()
        tinted = frame / 4 + 190 * F.interpolate(evidence.probability[column, None], frame.shape[2:], mode="bilinear")
        pair = F.interpolate(torch.cat([frame, tinted], 3), scale_factor=_ZOOM, mode="bilinear")[0]
        picture = Image.fromarray(pair.byte().permute(1, 2, 0).cpu().numpy())
        canvas = ImageDraw.Draw(picture)

        for (x, y), (dx, dy) in zip(grid.T.tolist(), arrows[min(column, len(arrows) - 1)].T.tolist(), strict=True):
            canvas.line((width + _ZOOM * x, _ZOOM * y, width + _ZOOM * (x + dx), _ZOOM * (y + dy)), "#00e5ff", 2)
        for box, quality in zip(*(part[column].flip(0).tolist() for part in candidates), strict=True):
            if quality > 0:
                left, top, right, bottom = (_ZOOM * edge for edge in box)
                canvas.rectangle((width + left, top, width + right, bottom), outline=(255, round(255 * quality), 0))

        shown = order[(tubes.visible[:, column] & (tubes.scores >= _SHOWN_SCORE))[order]].tolist()
        for place, row in reversed(list(enumerate(shown))):
            score = float(tubes.scores[row])
            colour = tube_colour(row + 1) if score >= KEEP_SCORE else "#aaa"
            left, top, right, bottom = (_ZOOM * tubes.boxes[row, column]).tolist()
            canvas.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=2)
            draw_label(canvas, f"{score:.2f}", left, top, colour, _TEXT)
            if place < _LISTED_TUBES:
                reasons = "  ".join(f"{name} {float(term[row]):.2f}" for name, term in terms.items() if name != "bias")
                draw_label(canvas, f"{score:.2f}:  {reasons}", 0, height - place * (_TEXT + 3), colour, _TEXT)
        draw_label(canvas, f"frame {index}, witness: {evidence.witness}", width, 0, "#eee", _TEXT)
        yield picture
