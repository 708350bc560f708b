"""An export from start to end: choose the samples, check the folder, write each video, write the index."""

import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Literal

import torch
from PIL import Image

from torchtubes.annotations.folders import Folders, as_folders
from torchtubes.annotations.ignoring import Area, Ignored
from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.annotations.labels import Labels, read_labels
from torchtubes.annotations.selection import BACKGROUND_FRACTION, Selection, Unsure
from torchtubes.errors import InputError
from torchtubes.export.coco import Coco
from torchtubes.export.crops import Crops
from torchtubes.export.format import Format, Picture, digest, encode
from torchtubes.export.ledger import Ledger, Plan
from torchtubes.export.mot import Mot
from torchtubes.export.summary import Count, ExportSummary, count_samples
from torchtubes.export.table import Csv, read_kept_boxes
from torchtubes.export.yolo import Yolo
from torchtubes.io.video import read_frames
from torchtubes.masks.mask import VideoMasks
from torchtubes.progress import progress_bar
from torchtubes.settings import SEGMENTERS
from torchtubes.threads import map_in_threads, until

if TYPE_CHECKING:
    from torchtubes.masks.masker import Masker

FormatName = Literal["coco", "yolo", "mot", "crops", "csv"]
FORMATS: dict[str, type[Format]] = {"coco": Coco, "yolo": Yolo, "mot": Mot, "crops": Crops, "csv": Csv}
JPEG_QUALITY = 95
_INDEX = "index"
_UNBALANCED = 0.1  # how far the share of held-out images may be from the wanted one before the summary remarks on it


@dataclass(frozen=True)
class _Outcome:
    exported: list[LabelledVideo]
    images_written: int
    error: str | None = None
    frames_lost: int = 0


def export_dataset(
    results: Folders,
    out: str | os.PathLike[str],
    format: FormatName,
    *,
    min_score: float | None = None,
    skip_duplicates: bool = False,
    class_name: str | None = None,
    class_from_folder: bool = False,
    ignore: Area | Sequence[Area] = (),
    min_size: float = 0.0,
    unsure: Unsure = "paint",
    background_fraction: float = BACKGROUND_FRACTION,
    val_fraction: float = 0.0,
    val_videos: str | Sequence[str] = (),
    review: str | os.PathLike[str] | None = None,
    video_root: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    masks: bool = False,
    segmenter: str = SEGMENTERS[0],
    weights: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
) -> ExportSummary:
    """Makes ``out`` hold the samples of folders of results, writing only what is missing or out of date.

    A result or video that cannot be read is listed in the summary's ``failures`` and stops nothing else. The options
    that choose samples, and those for ``masks``, are those of :class:`TubeDataset`.
    """
    if format not in FORMATS:
        raise InputError(f"Unknown format {format!r}. Choose from {', '.join(FORMATS)}.")
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers must be at least 1, got {workers}.")
    selection = Selection(
        min_score=min_score,
        skip_duplicates=skip_duplicates,
        class_name=class_name,
        class_from_folder=class_from_folder,
        ignored=Ignored.read(ignore),
        min_size=min_size,
        unsure=unsure,
        background_fraction=background_fraction,
    )
    if format == "crops":  # an empty frame has none
        selection = replace(selection, background_fraction=0)
    folders = as_folders(results)
    if format != "csv":
        labels = read_labels(folders, selection, review=review, val_fraction=val_fraction, val_videos=val_videos)
    elif val_fraction or val_videos or skip_duplicates or unsure != "paint":
        raise InputError(
            "A csv export has every kept box. Leave out --val-fraction, --val-video, --skip-duplicates and --unsure."
        )
    else:
        labels = read_kept_boxes(folders, selection, review)
    ledger, outlined = Ledger(Path(out)), None
    origin = {"format": format, "results": ", ".join(sorted(str(folder.resolve()) for folder in folders))}
    if masks:
        from torchtubes.masks.masker import Masker  # late, as it imports torchvision

        _refuse_another_export(ledger, {video.name for video in labels.videos}, origin)  # before hours of work
        labels, outlined = _with_masks(
            labels, Masker(segmenter, weights=weights, device=device, folder=out), video_root
        )
    layout = FORMATS[format](labels.classes, outlined)
    sides = defaultdict(list)  # a video that is split has two
    for video in layout.arrange(labels.videos):
        sides[video.name].append(video)
    _clear(ledger, layout, sides, origin)

    with progress_bar("Exporting", len(sides)) as progress:
        outcomes = map_in_threads(partial(_export_video, ledger, layout, video_root), sides.values(), workers, progress)
    videos = [video for outcome in outcomes for video in outcome.exported]
    index = layout.index(videos) if videos else {}
    for name in ledger.follow(_INDEX, _text_keys(index)):
        ledger.write(name, encode(index[name]))
    ledger.remove_emptied_folders()
    failures = labels.failures | {name: done.error for name, done in zip(sides, outcomes, strict=True) if done.error}
    if not failures:
        ledger.discard_retired()

    splits, by_class = count_samples(videos)
    return ExportSummary(
        results=labels.results,
        videos=len({video.name for video in videos}),
        processed_frames=labels.processed_frames,
        frames=sum(count.images for count in splits.values()),
        painted=sum(len(v.samples.unsure_frames.unique()) for v in videos if v.samples.painted and format != "crops"),
        backgrounds=sum(len(v.samples.images) - len(v.samples.frames.unique()) for v in videos),
        boxes=sum(count.boxes for count in splits.values()),
        classes=labels.classes,
        splits=splits,
        by_class=by_class,
        left_out=labels.left_out + Counter({"unreadable": sum(outcome.frames_lost for outcome in outcomes)}),
        images_written=sum(outcome.images_written for outcome in outcomes),
        reviews=labels.reviews,
        notes=labels.notes + layout.remarks(videos) + _remark_on_balance(splits, val_fraction),
        failures=failures,
        has_images=layout.has_images,
    )


def _with_masks(
    labels: Labels, masker: "Masker", video_root: str | os.PathLike[str] | None
) -> tuple[Labels, dict[str, VideoMasks]]:
    """Each video's masks by its name, and the labels of the videos that could be read for them."""
    masks: dict[str, VideoMasks] = defaultdict(dict)
    failures = {}
    with progress_bar("Outlining", sum(len(video.samples) for video in labels.videos)) as progress:
        for video in labels.videos:
            try:
                masks[video.name] |= masker.of_samples(
                    video.video, video.samples, partial(video.locate, video_root), progress
                )
            except InputError as error:
                failures[video.name] = str(error)
    if not (videos := [video for video in labels.videos if video.name not in failures]):
        raise InputError("\n".join((labels.failures | failures).values()))
    return replace(labels, videos=videos, failures=labels.failures | failures), masks


def _remark_on_balance(splits: dict[str, Count], val_fraction: float) -> list[str]:
    share = splits.get("val", Count(0, 0)).images / max(sum(count.images for count in splits.values()), 1)
    if not val_fraction or abs(share - val_fraction) <= _UNBALANCED:
        return []
    return [f"Validation has {share:.0%} of the images, not {val_fraction:.0%}, as videos are held out whole."]


def _clear(ledger: Ledger, layout: Format, sides: dict[str, list[LabelledVideo]], origin: dict[str, str]) -> None:
    """Refuses, before any change, an export that would lose something; then drops what is no longer wanted.

    The index goes too and is written last, so that an unfinished export cannot pass for a whole one.
    """
    _refuse_another_export(ledger, sides, origin)
    dropped = _dropped(ledger, sides)
    ledger.check(_INDEX, dict.fromkeys(layout.index_files, ""))
    for part in dropped:
        ledger.check(part, {})
    for name, videos in sides.items():
        ledger.check(digest(name), _plan(layout, videos)[0])

    ledger.begin(origin)
    for part in (_INDEX, *dropped):
        ledger.follow(part, {})
    for name in layout.caches:
        (ledger.out / name).unlink(missing_ok=True)


def _refuse_another_export(ledger: Ledger, names: Iterable[str], origin: dict[str, str]) -> None:
    before = origin | ledger.origin()
    if before["format"] != origin["format"] or (_dropped(ledger, names) and before != origin):
        raise InputError(
            f"{ledger.out} holds a {before['format']} export of {before['results']}, which this one would delete. "
            "Choose another --out, or remove that folder."
        )


def _dropped(ledger: Ledger, names: Iterable[str]) -> set[str]:
    return ledger.parts() - set(map(digest, names)) - {_INDEX}


def _export_video(
    ledger: Ledger, layout: Format, video_root: str | os.PathLike[str] | None, sides: list[LabelledVideo], stop: Event
) -> _Outcome:
    missing, written = _write_labels(ledger, layout, sides), 0
    try:
        frames = read_frames(sides[0].locate(video_root), list(missing)) if missing else ()
        for frame, pixels in until(stop, frames):
            if (found := (pixels.shape[2], pixels.shape[1])) != (size := (sides[0].video.width, sides[0].video.height)):
                raise InputError(f"Its video.width and height are {size}, but the video's frames are {found}.")
            for name, picture in missing[frame].items():
                ledger.write(name, _image_file(pixels, picture))
                written += 1
            del missing[frame]
    except InputError as error:
        rest = [_without_frames(video, list(missing)) for video in sides]  # so that no label is left without its image
        _write_labels(ledger, layout, rest)
        return _Outcome([video for video in rest if video.samples], written, str(error), len(missing))
    return _Outcome(sides, written)


def _write_labels(ledger: Ledger, layout: Format, sides: list[LabelledVideo]) -> dict[int, dict[str, Picture]]:
    """Returns the pictures still to be written, by frame. Labels go first: an image with none reads as background."""
    plan, labels, pictures = _plan(layout, sides)
    missing: dict[int, dict[str, Picture]] = defaultdict(dict)
    for name in ledger.follow(digest(sides[0].name), plan):
        if name in labels:
            ledger.write(name, encode(labels[name]))
        else:
            missing[pictures[name].frame][name] = pictures[name]
    return missing


def _plan(layout: Format, sides: list[LabelledVideo]) -> tuple[Plan, dict[str, str], dict[str, Picture]]:
    """One video's plan, with the labels and the pictures that it names."""
    filled = [video for video in sides if video.samples or not layout.has_images]  # an empty table says: nothing found
    labels = {name: text for video in filled for name, text in layout.labels(video).items()}
    pictures = {name: picture for video in filled for name, picture in layout.pictures(video).items()}
    recipes = {name: picture.recipe(sides[0].content) for name, picture in pictures.items()}
    return _text_keys(labels | recipes), labels, pictures


def _text_keys(texts: dict[str, str]) -> Plan:
    return {name: digest(text) for name, text in texts.items()}


def _without_frames(video: LabelledVideo, frames: list[int]) -> LabelledVideo:
    own = video.samples.images
    return video.only(own[~torch.isin(own, own.new_tensor(frames))])


def _image_file(frame: torch.Tensor, picture: Picture) -> bytes:
    pixels = picture.painting.apply(frame)
    if picture.crop:
        x1, y1, x2, y2 = picture.crop
        pixels = pixels[:, y1:y2, x1:x2]
    buffer, image = io.BytesIO(), Image.fromarray(pixels.permute(1, 2, 0).numpy())
    if picture.alpha:
        image.putalpha(Image.fromarray(picture.alpha.pixels))
        image.save(buffer, "PNG")
    else:
        image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()
