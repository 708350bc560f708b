"""Saved results as a map-style dataset."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import Dataset

from torchtubes.annotations.folders import Folders
from torchtubes.annotations.ignoring import Area, Ignored
from torchtubes.annotations.labelled import LabelledVideo, Split
from torchtubes.annotations.labels import read_labels
from torchtubes.annotations.samples import Place, Samples
from torchtubes.annotations.selection import BACKGROUND_FRACTION, Selection, Unsure
from torchtubes.errors import InputError
from torchtubes.io.video import read_frames
from torchtubes.masks.mask import VideoMasks
from torchtubes.masks.masker import Masker
from torchtubes.progress import progress_bar
from torchtubes.settings import SEGMENTERS
from torchtubes.threads import map_in_threads
from torchtubes.training.cache import FrameCache
from torchtubes.training.sample import Sample, SampleMaker, Transforms, collate


class TubeDataset(Dataset[Sample]):
    """``(image, target)`` pairs from a folder of results, decoded from the videos on demand.

    ``image`` is a ``tv_tensors.Image`` in 0..1. ``target`` holds ``boxes`` (xyxy ``tv_tensors.BoundingBoxes``),
    ``labels`` (from 1: label ``n`` is ``classes[n - 1]``), ``video`` (a place in ``videos``) and ``frame``.

    Args:
        results: a folder that ``extract`` or ``discover`` wrote, or a list of them.
        transforms: called as ``transforms(image, target)``, as those of ``torchvision.transforms.v2`` are.
        split: "train" or "val", to take that side of a split, or None for all.
        val_fraction: the share of the samples in "val", as in ``torchtubes export --val-fraction``.
        val_videos: in its place, the names, folders or patterns of the results in "val".
        min_score: use the tubes that score at least this, in place of those marked ``keep``.
        skip_duplicates: leave out frames whose boxes have hardly moved since the last sample.
        class_name: the class of every tube; "object" when not given.
        class_from_folder: the class is the name of the folder that holds the video.
        ignore: take no label from these ``(x1, y1, x2, y2)`` boxes, or from where these mask images are white.
        min_size: take no label with a side of fewer pixels than this.
        unsure: "paint" greys out what may be an object and has no label. "skip" leaves out doubtful frames instead.
        background_fraction: the share of each video's samples that are empty frames, where it has enough of them.
        review: a review file to obey in place of ``review.json`` in ``results``. The review app's edits always hold.
        video_root: the folder that the videos have moved to.
        cache: a folder in which to keep the frames as JPEGs, which are far faster to read in a shuffled order.
        dtype: of the image. ``torch.uint8`` is faster for transforms that end in ``ToDtype``.
        box_details: add ``tube_ids``, ``scores`` and ``box_scores`` to the target.
        masks: add ``masks`` (``tv_tensors.Mask``, uint8 [N, H, W]). They are worked out now, and kept in ``cache``.
        segmenter, weights, device: what works them out, as in ``torchtubes export --masks``.
    """

    collate = staticmethod(collate)

    def __init__(
        self,
        results: Folders,
        transforms: Transforms | None = None,
        *,
        split: Split | None = None,
        val_fraction: float | None = None,
        val_videos: str | Sequence[str] = (),
        min_score: float | None = None,
        skip_duplicates: bool = False,
        class_name: str | None = None,
        class_from_folder: bool = False,
        ignore: Area | Sequence[Area] = (),
        min_size: float = 0.0,
        unsure: Unsure = "paint",
        background_fraction: float = BACKGROUND_FRACTION,
        review: str | os.PathLike[str] | None = None,
        video_root: str | os.PathLike[str] | None = None,
        cache: str | os.PathLike[str] | None = None,
        dtype: torch.dtype = torch.float32,
        box_details: bool = False,
        masks: bool = False,
        segmenter: str = SEGMENTERS[0],
        weights: str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        if split not in (("train", "val") if val_fraction or val_videos else (None,)):
            raise InputError(
                "Give split='train' or 'val' with val_videos or a val_fraction above 0, or none of them; "
                f"got {split=}, {val_fraction=}, {val_videos=}."
            )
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
        labels = read_labels(results, selection, review=review, val_fraction=val_fraction or 0.0, val_videos=val_videos)
        if labels.failures:
            raise InputError("\n".join(labels.failures.values()))
        for note in labels.notes:
            warnings.warn(note, stacklevel=2)
        videos = [video for video in labels.videos if video.split == split]
        self.classes = labels.classes
        self.videos = map_in_threads(lambda video, _: video.locate(video_root), videos)
        self._make_sample = SampleMaker(transforms, dtype, box_details)
        # A few long tensors: workers share their memory, where many small ones would each cost a file descriptor.
        self._samples, self._places = Samples.concatenate([video.samples for video in videos])
        label_of = {name: label for label, name in enumerate(self.classes, 1)}
        self._labels = torch.cat([_box_labels(video, label_of) for video in videos])
        self._video_of = torch.cat([torch.full_like(video.samples.images, n) for n, video in enumerate(videos)])
        self._masks: list[VideoMasks | None] = [None] * len(videos)
        if masks:
            masker = Masker(segmenter, weights=weights, device=device, folder=cache)
            with progress_bar("Outlining", len(self._samples)) as progress:
                self._masks = [
                    masker.of_samples(video.video, video.samples, partial(Path, path), progress)
                    for video, path in zip(videos, self.videos, strict=True)
                ]
        self._cache = None
        if cache is not None:
            self._cache = FrameCache(cache, self.videos, [video.samples.images for video in videos])

    def __len__(self) -> int:
        return len(self._video_of)

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        """A DataLoader's batch. Frames of one video are decoded in one pass."""
        places = [self._place(index) for index in indices]
        wanted = defaultdict(list)
        for video, place in places:
            wanted[video].append(place.frame)
        pixels = {video: dict(self._read(video, frames)) for video, frames in wanted.items()}
        return [
            self._make_sample(
                pixels[video][place.frame], self._samples, place, self._labels[place.rows], video, self._masks[video]
            )
            for video, place in places
        ]

    def _read(self, video: int, frames: list[int]) -> Iterator[tuple[int, Tensor]]:
        return self._cache.read(video, frames) if self._cache else read_frames(self.videos[video], frames)

    def _place(self, index: int) -> tuple[int, Place]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"Sample {index} is out of range: the dataset has {len(self)}.")
        index = int(index) % len(self)
        return int(self._video_of[index]), Place(*self._places[index].tolist())


def _box_labels(video: LabelledVideo, label_of: dict[str, int]) -> Tensor:
    tube_ids = video.samples.tube_ids
    return tube_ids.new_tensor([label_of[video.classes[tube_id]] for tube_id in tube_ids.tolist()])
