"""`torchtubes detect` as a batch: which inputs are videos, and which are photographs."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import ExifTags

from torchtubes.batch.resume import assign_names
from torchtubes.batch.task import Task
from torchtubes.errors import InputError
from torchtubes.io.inputs import Job, find_videos
from torchtubes.io.video.images import open_image, read_exif, upright_size
from torchtubes.io.video.paths import is_heif, longest_series, possible_frames
from torchtubes.io.video.stack import is_stack
from torchtubes.learning.inference.detecting import COMMAND, SEPARATE_PICTURES
from torchtubes.tubes import Tubes


@dataclass(frozen=True, kw_only=True)
class DetectTask(Task):
    command, doing, done = COMMAND, "Detecting", "searched"

    photos: bool = False  # no images are frames

    def plan(self, inputs: Sequence[str], note: Callable[[str], None], passed_over: Counter[str]) -> list[Job]:
        jobs = find_videos(inputs, self.out, note, passed_over, lambda images: self.photos or _are_photographs(images))
        return assign_names(jobs, self.out, self.request)

    def _is_current(self, saved: Tubes, extractor: Any) -> bool:
        """Results without that setting filled gaps between a folder's pictures, or saw one page or tile of a file."""
        path = Path(saved.video.path or "")
        outdated = SEPARATE_PICTURES not in saved.settings and (path.is_dir() or is_heif(path) or is_stack(path))
        return not outdated and super()._is_current(saved, extractor)

    def _describe(self, tubes: Tubes) -> str:
        return tubes.summary()


def _are_photographs(images: list[Path]) -> bool:
    """A video's frames have one kind of name and one upright size, and do not say which camera took them."""
    if len(longest_series(possible_frames(images))) < len(images):
        return True
    sizes = set()
    for path in images:
        with suppress(InputError), open_image(path) as image:
            sizes.add(upright_size(image))
            if len(sizes) > 1 or ExifTags.Base.Make in read_exif(image):
                return True
    return False
