"""An export from start to end: choose the samples, check the folder, write each video, write the index."""

import io
import os
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Literal

import torch
from PIL import Image

from torchtubes.errors import InputError
from torchtubes.export.coco import Coco
from torchtubes.export.crops import Crops
from torchtubes.export.format import Crop, Format, Picture, digest, encode
from torchtubes.export.ledger import Ledger, Plan
from torchtubes.export.mot import Mot
from torchtubes.export.yolo import Yolo
from torchtubes.io.labels import LabelledVideo, read_labels
from torchtubes.io.results import locate_video
from torchtubes.io.video import read_frames
from torchtubes.progress import progress_bar
from torchtubes.samples import Samples, Selection
from torchtubes.threads import map_in_threads, until

FormatName = Literal["coco", "yolo", "mot", "crops"]
FORMATS: dict[str, type[Format]] = {"coco": Coco, "yolo": Yolo, "mot": Mot, "crops": Crops}
JPEG_QUALITY = 95
_INDEX = "index"


@dataclass(frozen=True, kw_only=True)
class ExportSummary:
    results: int
    videos: int  # those that gave a sample
    processed_frames: int
    frames: int  # those that are samples
    boxes: int
    classes: list[str]
    images_written: int  # by this run; the others were already there
    reviews: list[Path]
    failures: dict[str, str]  # by result name, why its video could not be read


@dataclass(frozen=True)
class _Outcome:
    exported: LabelledVideo
    images_written: int
    error: str | None = None


def export_dataset(
    results: str | os.PathLike[str],
    out: str | os.PathLike[str],
    format: FormatName,
    *,
    min_score: float | None = None,
    skip_duplicates: bool = False,
    class_name: str | None = None,
    class_from_folder: bool = False,
    val_fraction: float = 0.0,
    review: str | os.PathLike[str] | None = None,
    video_root: str | os.PathLike[str] | None = None,
    workers: int | None = None,
) -> ExportSummary:
    """Makes ``out`` hold the samples of a folder of results, writing only what is missing or out of date.

    A video that cannot be read is listed in the summary's ``failures`` and stops nothing else. The options that
    choose samples are those of :class:`TubeDataset`.
    """
    if format not in FORMATS:
        raise InputError(f"Unknown format {format!r}. Choose from {', '.join(FORMATS)}.")
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers must be at least 1, got {workers}.")
    selection = Selection(
        min_score=min_score, skip_duplicates=skip_duplicates, class_name=class_name, class_from_folder=class_from_folder
    )
    labels = read_labels(results, selection, review=review, val_fraction=val_fraction)
    layout, ledger = FORMATS[format](labels.classes), Ledger(Path(out))
    _clear(ledger, layout, labels.videos, {"format": format, "results": str(Path(results).resolve())})

    with progress_bar("Exporting", len(labels.videos)) as progress:
        outcomes = map_in_threads(partial(_export_video, ledger, layout, video_root), labels.videos, workers, progress)
    videos = [outcome.exported for outcome in outcomes if outcome.exported.samples]
    index = layout.index(videos) if videos else {}
    for name in ledger.follow(_INDEX, _text_keys(index)):
        ledger.write(name, encode(index[name]))
    ledger.remove_emptied_folders()
    return ExportSummary(
        results=labels.results,
        videos=len(videos),
        processed_frames=labels.processed_frames,
        frames=sum(len(video.samples.frames.unique()) for video in videos),
        boxes=sum(len(video.samples) for video in videos),
        classes=labels.classes,
        images_written=sum(outcome.images_written for outcome in outcomes),
        reviews=labels.reviews,
        failures={outcome.exported.name: outcome.error for outcome in outcomes if outcome.error},
    )


def _clear(ledger: Ledger, layout: Format, videos: list[LabelledVideo], origin: dict[str, str]) -> None:
    """Refuses, before any change, an export that would lose something; then drops what is no longer wanted.

    The index goes too and is written last, so that an unfinished export cannot pass for a whole one.
    """
    before = origin | ledger.origin()
    dropped = ledger.parts() - {digest(video.name) for video in videos} - {_INDEX}
    if before["format"] != origin["format"] or (dropped and before != origin):
        raise InputError(
            f"{ledger.out} holds a {before['format']} export of {before['results']}, which this one would delete. "
            "Choose another --out, or remove that folder."
        )
    ledger.check(_INDEX, dict.fromkeys(layout.index_files, ""))
    for part in dropped:
        ledger.check(part, {})
    for video in videos:
        ledger.check(digest(video.name), _plan(video, layout.labels(video), layout.pictures(video)))

    ledger.begin(origin)
    for part in (_INDEX, *dropped):
        ledger.follow(part, {})
    for name in layout.caches:
        (ledger.out / name).unlink(missing_ok=True)


def _export_video(
    ledger: Ledger, layout: Format, video_root: str | os.PathLike[str] | None, video: LabelledVideo, stop: Event
) -> _Outcome:
    missing, written = _write_labels(ledger, layout, video), 0
    try:
        frames = read_frames(locate_video(video.result, video_root), list(missing)) if missing else ()
        for frame, pixels in until(stop, frames):
            image = Image.fromarray(pixels.permute(1, 2, 0).numpy())
            for name, crop in missing[frame].items():
                ledger.write(name, _jpeg(image.crop(crop) if crop else image))
                written += 1
            del missing[frame]
    except InputError as error:
        rest = _without_frames(video, list(missing))  # so that no label is left without its image
        _write_labels(ledger, layout, rest)
        return _Outcome(rest, written, str(error))
    return _Outcome(video, written)


def _write_labels(ledger: Ledger, layout: Format, video: LabelledVideo) -> dict[int, dict[str, Crop | None]]:
    """Returns the crops still to be written, by frame. Labels go first: an image with none reads as background."""
    labels, pictures = (layout.labels(video), layout.pictures(video)) if video.samples else ({}, {})
    missing: dict[int, dict[str, Crop | None]] = defaultdict(dict)
    for name in ledger.follow(digest(video.name), _plan(video, labels, pictures)):
        if name in labels:
            ledger.write(name, encode(labels[name]))
        else:
            missing[pictures[name].frame][name] = pictures[name].crop
    return missing


def _plan(video: LabelledVideo, labels: dict[str, str], pictures: dict[str, Picture]) -> Plan:
    recipes = {name: f"{video.content} {picture.frame} {picture.crop}" for name, picture in pictures.items()}
    return _text_keys(labels | recipes)


def _text_keys(texts: dict[str, str]) -> Plan:
    return {name: digest(text) for name, text in texts.items()}


def _without_frames(video: LabelledVideo, frames: list[int]) -> LabelledVideo:
    stays = ~torch.isin(video.samples.frames, video.samples.frames.new_tensor(frames))
    samples = Samples(**{item.name: getattr(video.samples, item.name)[stays] for item in fields(Samples)})
    return replace(video, samples=samples, classes={i: video.classes[i] for i in samples.tube_ids.unique().tolist()})


def _jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()
