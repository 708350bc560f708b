"""Which video and frame each image is of. The tag in its name says; without one, that takes the name and evidence."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from torchtubes.annotations.samples import spread
from torchtubes.errors import InputError
from torchtubes.export.bundle import SHARES, LabelledImage
from torchtubes.export.format import Picture, digest
from torchtubes.export.names import ROBOFLOW_SUFFIX, UPLOAD_PREFIX, file_name, parse_stem, video_tag
from torchtubes.io.results import content_of, locate_any
from torchtubes.io.video import read_frames
from torchtubes.review.importing.likeness import shows
from torchtubes.review.summary import VideoSummary

_IMAGES_COMPARED = 4
_KEYS_TRIED = 16

_Images = list[tuple[int, LabelledImage]]  # of one video, each with its frame


class Found(NamedTuple):
    frames: list[tuple[VideoSummary, int, LabelledImage]]
    unmatched: dict[str, str]  # by stem, why an image is of no frame here: a phrase that follows its name


class _NoVideoError(Exception):
    """Its text says why."""


def find_frames(images: list[LabelledImage], videos: Iterable[VideoSummary]) -> Found:
    finder, found = _Finder(videos), Found([], {})
    groups: dict[tuple[str | None, str, object], _Images] = defaultdict(list)
    for image in images:
        if (parsed := parse_stem(image.stem)) is None:
            found.unmatched[image.stem] = "is not named as an export names its images"
        elif parsed.tag:
            groups[parsed.tag, "", None].append((parsed.frame, image))
        else:  # two folders may hold two videos of one name
            name = finder.without_prefixes(parsed.name)
            groups[None, name, image.file and image.file.path.parent].append((parsed.frame, image))
    finder.rule_out_namesakes(name for _, name, _ in groups)
    for (tag, name, _), group in groups.items():
        try:
            video = finder.by_tag(tag) if tag else finder.by_name(name, group)
        except _NoVideoError as error:
            found.unmatched.update((image.stem, str(error)) for _, image in group)
            continue
        processed = set(video.frames.tolist())
        for frame, image in group:
            if frame in processed:
                found.frames.append((video, frame, image))
            else:
                found.unmatched[image.stem] = f"is of a frame that the results of {video.name} do not hold"
    return found


class _Finder:
    def __init__(self, videos: Iterable[VideoSummary]) -> None:
        self._tagged = {video_tag(video.key): video for video in videos}
        self._named: dict[str, list[tuple[str, VideoSummary]]] = defaultdict(list)
        self._hashed: dict[str, VideoSummary] = {}
        self._ruled_out: set[VideoSummary] = set()
        for video in self._tagged.values():
            # An export of several folders added this to the second video of a name.
            suffix = hashlib.sha256(os.fsencode(_content(video))).hexdigest()[:8]
            for name in video.result_names:
                self._named[_loosely(file_name(name))].append((file_name(name), video))
                self._hashed[_loosely(file_name(f"{name}-{suffix}"))] = video

    def rule_out_namesakes(self, names: Iterable[str]) -> None:
        """Where a video's name came with its hash, the name alone was another's."""
        self._ruled_out = {self._hashed[name] for name in map(_loosely, names) if name in self._hashed}

    def by_tag(self, tag: str) -> VideoSummary:
        if tag not in self._tagged:
            raise _NoVideoError("is of another recording than any in these results")
        return self._tagged[tag]

    def without_prefixes(self, name: str) -> str:
        """A result's own name may start as Label Studio's prefixes do."""
        while (prefix := UPLOAD_PREFIX.match(name)) and not self._is_known(_loosely(name)):
            name = name[prefix.end() :]
        return name

    def _is_known(self, name: str) -> bool:
        return name in self._named or name in self._hashed

    def by_name(self, name: str, group: _Images) -> VideoSummary:
        if hashed := self._hashed.get(_loosely(name)):
            return hashed
        named = [(own, video) for own, video in self._named.get(_loosely(name), []) if video not in self._ruled_out]
        if all(image.stem.startswith(name) and not ROBOFLOW_SUFFIX.search(image.stem) for _, image in group):
            named = [pair for pair in named if pair[0] == name] or named  # no tool has changed it
        candidates = list({video.key: video for _, video in named}.values())
        keys = [(frame, key) for frame, image in group if image.file and (key := image.file.recorded_key)]
        if keys:  # they find a result under any name
            few = [keys[place] for place in spread(len(keys), _KEYS_TRIED)]
            for video in chain(candidates, self._tagged.values()):
                tried = keys if video in candidates else few
                if any(key == digest(Picture(frame).recipe(_content(video))) for frame, key in tried):
                    return video
        if not candidates:
            raise _NoVideoError("is of no video in these results")
        objections = {video: _objection(video, group, bool(keys)) for video in candidates}
        fitting = [video for video, objection in objections.items() if objection is None]
        if len(fitting) > 1:
            raise _NoVideoError(f"may be of {' or of '.join(repr(video.name) for video in fitting)}")
        if not fitting:
            raise _NoVideoError(objections[candidates[0]])
        return fitting[0]


def _objection(video: VideoSummary, group: _Images, is_recorded: bool) -> str | None:
    """Why images that bear a video's name may not be of it. The record cannot vouch for painted ones."""
    if (alike := _look_alike(video, group)) is not None:
        return None if alike else f"shows another recording than {video.name} of these results"
    doubt = f"may be of another recording called {video.name}"
    remedy = "To compare them, the images must be with the labels, and the video in its place"
    if is_recorded:
        return f"{doubt}, as the export's record does not show it to be this one. {remedy}"
    for size in {image.size for _, image in group if image.size} - {SHARES, video.size}:
        return f"{doubt}: it is {size[0]:g}x{size[1]:g}, and this one {video.size[0]}x{video.size[1]}. {remedy}"
    return None


def _look_alike(video: VideoSummary, group: _Images) -> bool | None:
    """Whether a few of the images show the video's frames. None without the images or the video."""
    processed = set(video.frames.tolist())
    files = {frame: image.file for frame, image in group if frame in processed and image.file and image.file.exists}
    frames = sorted(files)
    if not files:
        return None
    try:
        chosen = [frames[place] for place in spread(len(frames), _IMAGES_COMPARED)]
        decoded = list(read_frames(locate_any(video.results), chosen))
    except InputError:
        return None
    for frame, pixels in decoded:
        with files[frame].open() as image:
            if not shows(image, pixels):
                return False
    return True


def _content(video: VideoSummary) -> str:
    return content_of(video.results[0].video, video.name)


def _loosely(name: str) -> str:
    """Label Studio turns spaces into underscores, and Roboflow into hyphens."""
    return re.sub(r"[ _-]+", "_", name)
