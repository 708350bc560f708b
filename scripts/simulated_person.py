"""A person who knows the true boxes, and has only the review app's actions to correct a video with."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple
from uuid import uuid4

import torch
from torch import Tensor

from torchtubes.annotations.edits import Edit, Erase, Judge, Verdict
from torchtubes.errors import InputError
from torchtubes.evaluation.frames import annotated_frames
from torchtubes.evaluation.matching import judge
from torchtubes.io.truth import NO_IDENTITY, Truth
from torchtubes.ops.boxes import iou
from torchtubes.review.collection import Collection
from torchtubes.review.editing import act
from torchtubes.review.following import Follower
from torchtubes.review.summary import SIGHTINGS
from torchtubes.review.video import ReviewedVideo, rounded
from torchtubes.tubes import Tubes

ON_AN_OBJECT = 0.2  # IoU
WORTH_MENDING = 15  # frames; a shorter fault is left as it is


def labels_of(video: ReviewedVideo) -> Tubes:
    """The boxes that an export takes as labels, in tubes that are all marked ``keep``."""
    tubes = video.tubes
    return replace(tubes, sparse=tubes.sparse[video.has_role("label")], keep=torch.ones_like(tubes.keep))


class Sight(NamedTuple):
    """What a person sees of one tube and round it. All go by frame."""

    boxes: dict[int, Tensor]  # the tube's own
    wrong: set[int]  # it fits no object, or one that another tube has
    astray: set[int]  # of those, it is not even near an object that lacks a box
    missed: dict[int, Tensor]  # Tensor[N, 4]: the objects that no label fits

    def unboxed(self, frame: int, box: Tensor, step: int) -> dict[int, Tensor]:
        """The object at ``box`` in the next frames, or in the previous ones, for as long as it is missed."""
        frames, run = sorted(self.missed), {}
        for following in frames[frames.index(frame) :: step][1:]:
            overlaps = iou(self.missed[following], box)
            if not (overlaps >= ON_AN_OBJECT).any():
                break
            run[following] = box = self.missed[following][overlaps.argmax()]
        return run


class Person:
    """Each method that yields does one action before each yield, and names it."""

    def __init__(self, collection: Collection, follower: Follower, video: str, truth: Truth, threshold: float) -> None:
        self.collection, self.follower, self.video = collection, follower, video
        self.truth, self.threshold = truth, threshold
        self.drawn_from: set[tuple[float, ...]] = set()

    def review(self, key: str) -> Iterator[str]:
        """At least one action, even on a tube that is right."""
        summary = self.collection.summary(self.video)
        tube, sight = summary.tubes[key], self.look(key)
        shown = summary.sightings(tube)[SIGHTINGS // 2]["frame"]
        if 2 * len(sight.wrong) > tube.boxes:
            yield self.give(key, "reject" if 2 * len(sight.astray) > tube.boxes else "doubtful")
        else:
            if tube.verdict != "keep":
                yield self.give(key, "keep")
            yield from self.mend(key)
        yield from self.draw_missed(key, shown)
        if self.collection.summary(self.video) is summary:
            yield self.give(key, "keep")

    def mend(self, key: str) -> Iterator[str]:
        """Follows the tube on at either end while that helps, and erases its stretches that are on no object."""
        for step, end in (-1, min), (1, max):
            gained = WORTH_MENDING
            while gained >= WORTH_MENDING:
                sight = self.look(key)
                frame = end(sight.boxes)
                if frame in sight.wrong or len(sight.unboxed(frame, sight.boxes[frame], step)) < WORTH_MENDING:
                    break
                with suppress(InputError):  # a box too small to follow costs its action too
                    self.follower.follow(uuid4().hex, "Follow", self.video, key, frame, backwards=step < 0)
                yield "follow"
                gained = self.collection.summary(self.video).tubes[key].boxes - len(sight.boxes)
        sight = self.look(key)
        for is_astray, run in groupby(sorted(sight.boxes), sight.astray.__contains__):
            if is_astray and len(frames := list(run)) >= WORTH_MENDING:
                self.save("Remove", Erase(video=self.video, target=key, first=frames[0], last=frames[-1]))
                yield "erase"

    def draw_missed(self, key: str, frame: int) -> Iterator[str]:
        """Of the objects with no box in the frame, draws the one that is missed longest, from where that begins."""
        sight, runs = self.look(key), []
        for box in sight.missed[frame]:
            run = sight.unboxed(frame, box, -1) | {frame: box} | sight.unboxed(frame, box, 1)
            if (start := (min(run), *rounded(run[min(run)]))) not in self.drawn_from:
                runs.append((len(run), start))
        if runs and max(runs)[0] >= WORTH_MENDING:
            self.drawn_from.add(start := max(runs)[1])
            self.follower.draw(uuid4().hex, "Draw a box", self.video, new := uuid4().hex, start[0], list(start[1:]))
            yield "draw"
            if self.collection.summary(self.video).tubes[new].boxes >= WORTH_MENDING:
                yield from self.mend(new)

    def give(self, key: str, verdict: Verdict) -> str:
        self.save("Judge", Judge(video=self.video, target=key, verdict=verdict))
        return verdict

    def save(self, title: str, edit: Edit) -> None:
        act(self.collection, uuid4().hex, title, [edit])

    def look(self, key: str) -> Sight:
        video = self.collection.video(self.video)
        tubes, shared = video.tubes, self.truth.ids == NO_IDENTITY
        row = video.keys.index(key) if key in video.keys else -1
        shown = replace(tubes, sparse=tubes.sparse[video.has_role("label") | (tubes.sparse.rows == row)])
        is_kept = row >= 0 and video.verdicts[row] == "keep"
        numbers = sorted({*tubes.frames.tolist(), *self.truth.frames.tolist()})
        sight = Sight({}, set(), set(), {})
        for number, frame in zip(numbers, annotated_frames(shown, self.truth, every_frame=True), strict=True):
            own, merged = frame.tubes == row, shared[frame.objects]
            labels = judge(frame.with_found(~own | is_kept), self.threshold, merged)
            sight.missed[number] = frame.true[~labels.matched]
            if own.any():
                sight.boxes[number] = frame.found[own][0]
                others = judge(frame.with_found(~own), self.threshold, merged)
                if judge(frame.with_found(own), self.threshold, merged, taken=others.matched).wrong:
                    sight.wrong.add(number)
                    if not (frame.iou[~others.matched][:, own] >= ON_AN_OBJECT).any():
                        sight.astray.add(number)
        return sight
