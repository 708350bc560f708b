"""Samples extracted as the training loop runs."""

import copy
import os
import random
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data import IterableDataset, get_worker_info

from torchtubes.annotations.ignoring import Area, Ignored
from torchtubes.annotations.samples import Place, Samples, select_samples
from torchtubes.annotations.selection import BACKGROUND_FRACTION, Selection, Unsure
from torchtubes.annotations.table import Annotations
from torchtubes.errors import InputError
from torchtubes.io.inputs import find_videos
from torchtubes.io.video import Selection as FrameSelection
from torchtubes.io.video import VideoSource, estimate_frames, read_frames
from torchtubes.learning.inference.detecting import VideoDetector
from torchtubes.learning.model.detector import Detector
from torchtubes.masks.mask import VideoMasks
from torchtubes.masks.masker import Masker
from torchtubes.runtime.sharing import packed
from torchtubes.settings import SEGMENTERS
from torchtubes.training.ahead import Progress, working_ahead
from torchtubes.training.order import in_step, shuffled
from torchtubes.training.sample import Sample, SampleMaker, Transforms, collate
from torchtubes.tubes import Tubes


class _Frame(NamedTuple):
    video: int
    pixels: Tensor
    place: Place


class _Teacher(VideoDetector):
    """A detector's frozen copy, so that the loop may train the original meanwhile."""

    def __init__(self, detector: Detector) -> None:
        super().__init__(copy.deepcopy(detector).requires_grad_(False))

    @property
    def device(self) -> torch.device:
        return self.detector.group_labels.device


class TubeStream(IterableDataset[Sample]):
    """The samples of :class:`TubeDataset`, extracted on the extractor's device while the loop runs.

    Nothing is written. Boxes are remembered, so later epochs only decode. Under ``torch.distributed`` each rank
    takes its share of the videos and all yield the same number of samples, so every rank must iterate.

    Args:
        videos: what ``torchtubes extract`` takes, or uint8 frames ``Tensor[T, 3, H, W]``; the same on every rank.
        extractor: a :class:`TubeExtractor`, or a :class:`Detector`, which is copied and gives the classes. Samples
            arrive on its device.
        shuffle: a new order of videos each epoch, with frames mixed through a buffer of ``buffer_size``.
        background: extract ahead of the loop, on a thread. A compiled extractor always runs in the loop's thread.
        start_seconds, end_seconds, stride: which frames of each video to process.

    The other arguments are those of :class:`TubeDataset`.
    """

    collate = staticmethod(collate)

    def __init__(
        self,
        videos: Iterable[VideoSource] | VideoSource,
        extractor: nn.Module,
        transforms: Transforms | None = None,
        *,
        shuffle: bool = False,
        buffer_size: int = 128,
        seed: int = 0,
        background: bool = True,
        start_seconds: float | None = None,
        end_seconds: float | None = None,
        stride: int = 1,
        min_score: float | None = None,
        skip_duplicates: bool = False,
        class_name: str | None = None,
        class_from_folder: bool = False,
        ignore: Area | Sequence[Area] = (),
        min_size: float = 0.0,
        unsure: Unsure = "paint",
        background_fraction: float = BACKGROUND_FRACTION,
        dtype: torch.dtype = torch.float32,
        box_details: bool = False,
        masks: bool = False,
        segmenter: str = SEGMENTERS[0],
        weights: str | os.PathLike[str] | None = None,
    ) -> None:
        if buffer_size < 1:
            raise InputError(f"buffer_size must be at least 1, got {buffer_size}.")
        self.videos = _listed(videos)
        self.extractor = _Teacher(extractor) if isinstance(extractor, Detector) else extractor
        self.failures: dict[int, str] = {}  # by place in ``videos``
        self._selection = Selection(
            min_score=min_score,
            skip_duplicates=skip_duplicates,
            class_name=class_name,
            class_from_folder=class_from_folder,
            ignored=Ignored.read(ignore),
            min_size=min_size,
            unsure=unsure,
            background_fraction=background_fraction,
        )
        self._class_names = [self._selection.class_of(v if isinstance(v, str) else None) for v in self.videos]
        self.classes = sorted(set(self._class_names))
        if isinstance(extractor, Detector):
            if class_name or class_from_folder:
                raise InputError("A Detector gives the classes. Leave out class_name and class_from_folder.")
            self.classes = list(extractor.classes)
        self._make_sample = SampleMaker(transforms, dtype, box_details)
        self._range: dict[str, Any] = {"start_seconds": start_seconds, "end_seconds": end_seconds, "stride": stride}
        self._shuffle, self._buffer_size, self._seed, self._epoch = shuffle, buffer_size, seed, 0
        self._background = background
        self._samples: dict[int, Samples] = {}
        self._labels: dict[int, Tensor] = {}  # of those samples' boxes
        self._masks: dict[int, VideoMasks] = {}
        self._masker = Masker(segmenter, weights=weights, device="cpu") if masks else None
        self._world_size = _world()[1]  # a spawned DataLoader worker cannot see the process group

    def set_epoch(self, epoch: int) -> None:
        """Fixes the next pass's shuffling. Without it, epochs count up by themselves, except in DataLoader workers."""
        self._epoch = epoch

    def __iter__(self) -> Iterator[Sample]:
        generator = random.Random(f"{self._seed} {self._epoch}")
        self._epoch += 1
        device: Any = self.extractor.device
        share, shares = self._share(device)
        order = list(range(len(self.videos)))
        if self._shuffle:
            generator.shuffle(order)
        own, empty = order[share::shares], True
        new = [video for video in own if video not in self._samples]
        with working_ahead(partial(self._extract, new), new if self._may_work_ahead() else []) as ahead:
            frames = self._frames(own, new, ahead)
            if self._shuffle:
                frames = shuffled(frames, self._buffer_size, generator)
            if _world()[1] > 1:
                # Padding comes from this rank's own videos first, as those need no new extraction.
                frames = in_step(frames, lambda: self._frames(own + order, [], ahead))
            for video, pixels, place in frames:
                empty = False
                labels = self._labels[video][place.rows]
                yield self._make_sample(
                    pixels.to(device), self._samples[video], place, labels, video, self._masks.get(video)
                )
        if empty and get_worker_info() is None:
            cause = next(iter(self.failures.values()), "Each frame has no kept tube, or is too unsure.")
            raise InputError(f"None of the {len(self.videos)} videos gave a sample. {cause}")

    def _may_work_ahead(self) -> bool:
        # Compiling rewinds the global random state, and CUDA graphs belong to one thread. Workers are ahead already.
        return self._background and getattr(self.extractor, "compiler", None) is None and get_worker_info() is None

    def _share(self, device: torch.device) -> tuple[int, int]:
        if (worker := get_worker_info()) is None:
            return _world()
        if device.type != "cpu" or max(self._world_size, _world()[1]) > 1:
            raise InputError(
                "TubeStream runs in the training process when it uses a GPU or several ranks. "
                f"Give its DataLoader num_workers=0, not {worker.num_workers}."
            )
        return worker.id, worker.num_workers

    def _frames(self, videos: list[int], new: list[int], ahead: Mapping[int, Future[None]]) -> Iterator[_Frame]:
        device: Any = self.extractor.device
        for video in videos:
            try:
                if video in ahead:
                    ahead[video].result()
                elif video not in self._samples:
                    # Only here: on another thread, restoring the random state would undo the loop's draws.
                    with torch.random.fork_rng([device] if device.type == "cuda" else []):
                        self._extract(new, video)
                if places := {place.frame: place for place in self._samples[video].places()}:
                    for frame, pixels in read_frames(self.videos[video], list(places)):
                        yield _Frame(video, pixels, places[frame])
                self.failures.pop(video, None)
            except InputError as error:  # one corrupt file must not end a night's training
                self.failures[video] = str(error)
                warnings.warn(f"TubeStream skips video {video}: {error}", stacklevel=1)

    def _extract(self, new: list[int], video: int, progress: Progress = lambda _: None) -> None:
        """A short video takes along the short ones that follow it in ``new``, so that they share batches."""
        extract = partial(self.extractor, progress=progress, **self._range)
        device: Any = self.extractor.device
        # Nothing yields inside these contexts, so none of them can leak into the caller's loop.
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            with suppress(InputError, torch.OutOfMemoryError):  # alone, each video tells its own fault
                if video not in self._samples and len(group := self._group(new, video)) > 1:
                    for member, tubes in zip(group, extract([self.videos[i] for i in group]), strict=True):
                        self._remember(member, tubes, progress)
            if video not in self._samples:
                self._remember(video, extract(self.videos[video]), progress)

    def _remember(self, video: int, tubes: Tubes, progress: Progress) -> None:
        table = Annotations.of(tubes)
        samples, rows = select_samples(table, self._selection), dict(zip(tubes.ids.tolist(), table.rows, strict=True))
        named = isinstance(self.extractor, _Teacher)
        names = [(named and rows[tube_id].name) or self._class_names[video] for tube_id in samples.tube_ids.tolist()]
        self._labels[video] = samples.tube_ids.new_tensor([self.classes.index(name) + 1 for name in names])
        if self._masker:
            masker = self._masker.to(self.extractor.device)
            self._masks[video] = masker.of_samples(tubes.video, samples, lambda: self.videos[video], progress)
        self._samples[video] = samples

    def _group(self, new: list[int], video: int) -> list[int]:
        room: int = getattr(self.extractor, "shared_frames", 0)
        if not room or video not in new:
            return [video]

        def length(member: int) -> int:
            return estimate_frames(self.videos[member], FrameSelection(**self._range)) or room

        return next(packed(new[new.index(video) :], length, room))


def _listed(videos: Any) -> list[VideoSource]:
    single = isinstance(videos, str | os.PathLike) or (isinstance(videos, Tensor) and videos.ndim != 5)
    listed: list[VideoSource] = []
    for item in [videos] if single or hasattr(videos, "get_batch") else videos:  # get_batch: a decord reader
        if isinstance(item, str | os.PathLike):
            listed += [job.video for job in find_videos([os.fspath(item)], Path(os.devnull), warnings.warn)]
        else:
            listed.append(item)
    if not listed:
        raise InputError("TubeStream got no videos.")
    return listed


def _world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)
