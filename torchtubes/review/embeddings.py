"""The embedding of each tube that may get a class. Each is made once, in the background, and kept on disk."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from threading import Event

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from torchtubes.atomic import atomic_path
from torchtubes.errors import InputError, MissingWeightsError, TorchtubesError
from torchtubes.export.format import digest
from torchtubes.io.results import folder_of, locate_any
from torchtubes.review.collection import Collection
from torchtubes.review.embedder import CropEmbedder, Sighting
from torchtubes.review.summary import TubeSummary, VideoSummary
from torchtubes.settings import resolve_device

FOLDER = ".review-embeddings"

_METHOD = 1  # raise it when embeddings change, so that the stored ones are made anew
_SAVE_EVERY = 256  # tubes of one video
_IDLE_SECONDS = 0.2
_WAYS_OUT = "Run `torchtubes fetch-weights` on a machine with internet access, and give --weights its folder."


def is_wanted(tube: TubeSummary) -> bool:
    """Whether it is exported, and so needs a class, or is an example of one."""
    return tube.verdict == "keep" or (tube.verdict == "doubtful" and tube.own_name is not None)


class Embeddings:
    """``run`` does the work, but nothing before ``start``, as it may download DINOv2.

    Attributes:
        known: by the video's key and then the tube's.
        unreadable: by a video's key, why its tubes have none.
        fault: why the work has stopped.
    """

    def __init__(
        self,
        collection: Collection,
        video_root: str | os.PathLike[str] | None = None,
        weights: str | os.PathLike[str] | None = None,
        device: str | None = None,
    ) -> None:
        self._collection, self._video_root, self._weights, self._device = collection, video_root, weights, device
        self.known: dict[str, dict[str, Tensor]] = {}
        self.unreadable: dict[str, str] = {}
        self.fault = ""
        self._started = False
        self._done: dict[str, VideoSummary] = {}  # an edit replaces a video's summary
        self._stored: dict[str, dict[str, Tensor]] = {}  # what each video's file holds, or would if it could be written

    def start(self) -> None:
        """Also tries again what has failed."""
        failed, self.unreadable = self.unreadable, {}
        for video in list(failed):
            self._done.pop(video, None)
        self._started, self.fault = True, ""

    def run(self, stopped: Event) -> None:
        while not stopped.wait(_IDLE_SECONDS):
            for _ in self.catch_up() if self._started and not self.fault else ():
                if stopped.is_set():
                    return

    def catch_up(self) -> Iterator[None]:
        """Works through the videos that are new or edited, those with examples first, and yields after each step."""
        with self._collection.lock:
            videos = [video for key, video in self._collection.summaries.items() if self._done.get(key) is not video]
        for video in sorted(videos, key=lambda video: not any(tube.own_name for tube in video.tubes.values())):
            self._done[video.key] = video
            try:
                yield from self._embed(video)
                self.unreadable.pop(video.key, None)
            except (InputError, OSError) as error:
                self.unreadable[video.key] = str(error)
            except Exception as error:  # of the weights or the device, so every video would fail
                self._done.pop(video.key, None)
                self.fault = str(error) or repr(error)
                return
            yield

    def _embed(self, video: VideoSummary) -> Iterator[None]:
        tubes = (tube for tube in video.tubes.values() if is_wanted(tube))
        shown = {tube.key: _sightings(video, tube) for tube in tubes}
        # They are stored by the boxes that they show, so that a corrected tube gets a new one.
        names = {key: digest(str((_METHOD, own))) for key, own in shown.items()}
        stored = self._stored[video.key] = self._stored.get(video.key) or self._load(video)
        known = self.known[video.key] = {key: stored[name] for key, name in names.items() if name in stored}
        if not (missing := [key for key in shown if key not in known]):
            return
        path = locate_any(video.results, self._video_root)
        found = self._embedder.of_tubes(path, [shown[key] for key in missing])
        try:
            for count, (place, embedding) in enumerate(found, 1):
                known[missing[place]] = stored[names[missing[place]]] = embedding.half()
                if count % _SAVE_EVERY == 0:
                    self._save(video, stored)
                yield
        finally:
            self._save(video, stored)

    @cached_property
    def _embedder(self) -> CropEmbedder:
        from torchtubes.io.weights import load_dino  # late, as it imports torchvision

        device = resolve_device(self._device)
        try:
            return CropEmbedder(load_dino(self._weights)[0]).to(device)
        except MissingWeightsError as error:  # the app has no --preset
            raise MissingWeightsError(error.args[0], _WAYS_OUT) from error

    def _load(self, video: VideoSummary) -> dict[str, Tensor]:
        with suppress(OSError, SafetensorError):  # a damaged file is written anew
            return load(self._file(video).read_bytes())
        return {}

    def _save(self, video: VideoSummary, stored: dict[str, Tensor]) -> None:
        with suppress(OSError, TorchtubesError), atomic_path(self._file(video)) as temporary:  # they only save time
            temporary.write_bytes(save(stored))

    def _file(self, video: VideoSummary) -> Path:
        return folder_of(self._collection.results) / FOLDER / f"{digest(video.key)}.safetensors"


def _sightings(video: VideoSummary, tube: TubeSummary) -> list[Sighting]:
    """Not its first or last, where it is often cut by the frame's edge."""
    return [Sighting(**own) for own in video.sightings(tube)[1::2]]
