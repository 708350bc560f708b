"""From a video's boxes to their masks, a few frames at a time."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from torchtubes.annotations.painting import Rectangle
from torchtubes.annotations.samples import Samples
from torchtubes.errors import InputError
from torchtubes.io.results import content_of
from torchtubes.io.video import VideoSource, read_frames
from torchtubes.io.weights import load_sam
from torchtubes.masks import foreground, prompting
from torchtubes.masks.cache import Known, cached
from torchtubes.masks.crops import Crop, longer_side
from torchtubes.masks.mask import VideoMasks, window_of, without_overlaps
from torchtubes.ops.boxes import clip, sides
from torchtubes.runtime.precision import run_finite
from torchtubes.segmentation.sam import Masks, Sam, sam_network
from torchtubes.settings import SEGMENTERS, check_choice, resolve_device
from torchtubes.tubes import Tubes, VideoInfo
from torchtubes.version import __version__

_BLOCK = 32  # frames that are worked on, and cached, together

Progress = Callable[[int], None]


class _Box(NamedTuple):
    frame: int
    tube_id: int
    window: Rectangle


class Masker:
    """Gives boxes their masks. The segmenter is loaded, and a video opened, only for masks that are not cached.

    Args:
        segmenter: "sam2-tiny", or "none" for masks from motion and colour alone.
        folder: masks are cached in its hidden folder ``.masks``.
    """

    def __init__(
        self,
        segmenter: str = SEGMENTERS[0],
        *,
        weights: str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        check_choice("segmenter", segmenter, SEGMENTERS)
        self._name, self._weights, self._device = segmenter, weights, resolve_device(device)
        self._cache = None if folder is None else Path(folder, ".masks", f"{__version__}-{segmenter}")

    @cached_property
    def _network(self) -> nn.Module:
        return Sam(load_sam(sam_network(), self._weights))

    def _segmenter(self, images: Tensor, prompts: Tensor) -> Masks:
        return run_finite(self._network.to(images.device), "segmenter", images, prompts)

    def to(self, device: Any) -> Self:
        self._device = torch.device(device)
        return self

    def of_samples(
        self, video: VideoInfo, samples: Samples, locate: Callable[[], VideoSource], progress: Progress = lambda _: None
    ) -> VideoMasks:
        return self._of_boxes(video, locate, samples.frames, samples.tube_ids, samples.boxes, progress)

    def of_kept(
        self, tubes: Tubes, locate: Callable[[], VideoSource], progress: Progress = lambda _: None
    ) -> VideoMasks:
        kept = tubes[tubes.keep].to("cpu")
        boxes = kept.sparse
        return self._of_boxes(
            tubes.video, locate, kept.frames[boxes.columns], kept.ids[boxes.rows], boxes.boxes, progress
        )

    def _of_boxes(
        self,
        video: VideoInfo,
        locate: Callable[[], VideoSource],
        frames: Tensor,
        tube_ids: Tensor,
        boxes: Tensor,
        progress: Progress,
    ) -> VideoMasks:
        """``progress`` hears of finished boxes. A box that is out of view gets no mask."""
        boxes = clip(boxes, video.height, video.width)
        columns = (values[(sides(boxes) > 0).all(1)].tolist() for values in (frames, tube_ids, boxes))
        wanted = sorted(_Box(frame, tube_id, window_of(box)) for frame, tube_id, box in zip(*columns, strict=True))
        masks, locate = VideoMasks(), cache(locate)
        for number, group in groupby(wanted, lambda box: box.frame // _BLOCK):
            block, path = list(group), self._cache_file(video, number)
            with cached(path) if path else nullcontext(Known()) as known:
                if missing := [box for box in block if (box.frame, box.window) not in known]:
                    known |= self._outline(missing, _checked_frames(locate(), video, missing))
            for frame, together in groupby(block, lambda box: box.frame):
                claims = {box.tube_id: known[frame, box.window] for box in together}
                masks[frame] = dict(zip(claims, without_overlaps([*claims.values()]), strict=True))
            progress(len(block))
        return masks

    def _cache_file(self, video: VideoInfo, block: int) -> Path | None:
        if self._cache is None or not (content := content_of(video, "")):  # frames from memory have no name
            return None
        return self._cache / hashlib.sha256(os.fsencode(content)).hexdigest()[:32] / f"{block}.json"

    @torch.no_grad()
    def _outline(self, boxes: Sequence[_Box], frames: Iterator[tuple[int, Tensor]]) -> Known:
        tubes: dict[int, dict[int, Rectangle]] = defaultdict(dict)
        for frame, tube_id, window in boxes:
            tubes[tube_id][frame] = window
        prompted = self._name != "none"
        objects: list[list[Crop]] = [[] for _ in tubes]
        with torch.autocast(self._device.type, enabled=False):
            for frame, pixels in frames:
                pixels = pixels.to(self._device)
                for crops, windows in zip(objects, tubes.values(), strict=True):
                    if frame in windows:
                        side = prompting.crop_side(max(map(longer_side, windows.values())))
                        shape = (prompting.GROWTH, side) if prompted else (foreground.GROWTH, foreground.SIDE)
                        crops.append(Crop.of(pixels, windows[frame], *shape))
            logits = (
                prompting.prompted_logits(objects, self._segmenter)
                if prompted
                else [foreground.foreground_maps(crops) for crops in objects]
            )
        return {
            (frame, crop.window): crop.mask(one)
            for windows, crops, own in zip(tubes.values(), objects, logits, strict=True)
            for frame, crop, one in zip(windows, crops, own, strict=True)
        }


def _checked_frames(source: VideoSource, video: VideoInfo, boxes: Sequence[_Box]) -> Iterator[tuple[int, Tensor]]:
    for frame, pixels in read_frames(source, [box.frame for box in boxes]):
        if (found := (pixels.shape[2], pixels.shape[1])) != (size := (video.width, video.height)):
            raise InputError(f"Its video.width and height are {size}, but the video's frames are {found}.")
        yield frame, pixels
