"""A result as a video with its boxes drawn, and as a contact sheet."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from torchtubes.atomic import atomic_path
from torchtubes.errors import InputError
from torchtubes.io.results import OVERLAY_SUFFIX, SHEET_SUFFIX, find_results, locate_video, result_name
from torchtubes.io.video import VideoSource, read_frames
from torchtubes.io.video.writer import write_mp4
from torchtubes.masks.masker import Masker
from torchtubes.progress import progress_bar
from torchtubes.tubes import Tubes
from torchtubes.viz.draw import BOXES_ONLY, FPS_WITHOUT_CLOCK, Extras, contact_sheet, draw_tubes
from torchtubes.viz.explain import render_explanation

_LONGEST_SIDE, _TILE_SIDE = 1920, 480
_TILES, _COLUMNS = 12, 4


def render_overlay(
    tubes: Tubes,
    video: VideoSource,
    path: Path,
    progress: Callable[[int], None] | None = None,
    extras: Extras = BOXES_ONLY,
) -> None:
    """Writes the processed frames as an MP4, each at its own time, with every one of ``tubes`` drawn."""
    tubes = tubes.to("cpu")
    fps, size = tubes.video.fps or FPS_WITHOUT_CLOCK, _fit(tubes, _LONGEST_SIDE)
    times = tubes.frames.double() / fps if tubes.timestamps is None else tubes.timestamps

    def drawn() -> Iterator[tuple[float, np.ndarray]]:
        for column, (_, frame) in enumerate(read_frames(video, tubes.frames.tolist())):
            yield float(times[column] - times[0]), np.asarray(draw_tubes(frame, tubes, column, size, extras))
            if progress:
                progress(1)

    write_mp4(path, drawn(), fps=fps / tubes.settings.get("stride", 1))


def render_sheet(tubes: Tubes, video: VideoSource, path: Path, extras: Extras = BOXES_ONLY) -> None:
    """Writes a JPEG of a dozen evenly spaced frames, with every one of ``tubes`` drawn."""
    tubes = tubes.to("cpu")
    columns = torch.linspace(0, len(tubes.frames) - 1, _TILES, device="cpu").round().long().unique()
    frames = read_frames(video, tubes.frames[columns].tolist())
    tiles = [
        (f"frame {index}", draw_tubes(frame, tubes, column, _fit(tubes, _TILE_SIDE), extras))
        for column, (index, frame) in zip(columns.tolist(), frames, strict=True)
    ]
    with atomic_path(path) as temporary:
        contact_sheet(tiles, _COLUMNS).save(temporary, "JPEG", quality=90)


def render_folder(
    results: Path,
    out: Path,
    *,
    all_tubes: bool = False,
    explain: bool = False,
    trail_seconds: float = 0.0,
    masker: Masker | None = None,
    video_root: str | os.PathLike[str] | None = None,
) -> list[Path]:
    """Renders every result, and returns the files written. One that fails is reported after all the others."""
    paths, written, errors = find_results(results), [], []
    extras = Extras(trail_seconds)
    with progress_bar("Rendering", len(paths)) as bar:
        for number, path in enumerate(paths):
            name = result_name(path, results)
            overlay, sheet = out / f"{name}{OVERLAY_SUFFIX}", out / f"{name}{SHEET_SUFFIX}"
            try:
                tubes = Tubes.load(path)
                shown, video = tubes if all_tubes else tubes[tubes.keep], locate_video(tubes, video_root)
                steps = bar.part(len(tubes.frames) + (len(shown.sparse) if masker else 0))
                if masker:
                    extras = replace(extras, masks=masker.of_kept(tubes, partial(Path, video), steps))
                render_sheet(shown, video, sheet, extras)
                render_overlay(shown, video, overlay, steps, extras)
                written += [overlay, sheet]
                if explain:
                    render_explanation(tubes, video, explained := out / f"{name}.explained{OVERLAY_SUFFIX}")
                    written.append(explained)
            except InputError as error:
                errors.append(str(error))
            bar.update(completed=number + 1)
    if errors:
        heading = [f"{len(errors)} of {len(paths)} results could not be rendered."] if len(paths) > 1 else []
        raise InputError("\n".join(heading + errors))
    return written


def _fit(tubes: Tubes, longest: int) -> tuple[int, int]:
    """The frame's size, shrunk to ``longest`` at most, with even sides."""
    width, height = tubes.video.width, tubes.video.height
    scale = min(1, longest / max(width, height))
    return max(2, 2 * round(width * scale / 2)), max(2, 2 * round(height * scale / 2))
