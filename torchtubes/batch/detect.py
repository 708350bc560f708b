"""`torchtubes detect` as a batch: which inputs are videos, and which are photographs."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image

from torchtubes.batch.resume import assign_names
from torchtubes.batch.task import Task
from torchtubes.io.inputs import Job, find_videos
from torchtubes.io.video.paths import longest_series
from torchtubes.learning.detecting import COMMAND
from torchtubes.tubes import Tubes

_SAMPLED_IMAGES = 32


@dataclass(frozen=True, kw_only=True)
class DetectTask(Task):
    command, doing, done = COMMAND, "Detecting", "searched"

    photos: bool = False  # no images are frames

    def plan(self, inputs: Sequence[str], note: Callable[[str], None], passed_over: Counter[str]) -> list[Job]:
        jobs = find_videos(inputs, self.out, note, passed_over, lambda images: self.photos or _are_photographs(images))
        return assign_names(jobs, self.out, self.request)

    def _describe(self, tubes: Tubes) -> str:
        return tubes.summary()


def _are_photographs(images: list[Path]) -> bool:
    """A video's frames have one kind of name and one size, and do not say which camera took them."""
    sizes = set()
    for path in images[:: 1 + len(images) // _SAMPLED_IMAGES]:
        with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
            sizes.add(image.size)
            if ExifTags.Base.Make in image.getexif():
                return True
    return len(sizes) > 1 or len(longest_series(images)) < len(images)
