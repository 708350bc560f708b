"""The collection as the page lists it: tubes, the images of an export, videos and totals."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Literal

import torch

from torchtubes.annotations.samples import spread
from torchtubes.errors import InputError
from torchtubes.export.format import digest
from torchtubes.review.collection import Collection
from torchtubes.review.summary import TubeSummary, VideoSummary
from torchtubes.review.video import rounded

MAX_TUBES_LISTED = 5000
IMAGES_AT_ONCE = 24
VIDEOS_AT_ONCE = 50

Show = Literal["all", "undecided", "unnamed", "keep", "doubtful", "reject"]
Sort = Literal["effect", "video", "shape", "size", "best", "worst"]
State = Literal["all", "changed", "failed", "damaged", "empty"]

_FILTERS: dict[Show, Callable[[TubeSummary], bool]] = {
    "all": lambda tube: True,
    "undecided": lambda tube: not tube.reviewed,
    "unnamed": lambda tube: tube.verdict == "keep" and not tube.named,
    "keep": lambda tube: tube.verdict == "keep",
    "doubtful": lambda tube: tube.verdict == "doubtful",
    "reject": lambda tube: tube.verdict == "reject",
}
_ORDERS: dict[Sort, Callable[[TubeSummary], float]] = {
    "effect": lambda tube: -tube.effect,
    "video": lambda tube: 0,
    "shape": lambda tube: tube.box_width / max(tube.box_height, 1),
    "size": lambda tube: -tube.box_width * tube.box_height,
    "best": lambda tube: -tube.score,
    "worst": lambda tube: tube.score,
}


def tubes(
    collection: Collection,
    search: str = "",
    show: Show = "all",
    sort: Sort = "effect",
    detector: str = "",
    group: int = 0,
    name: str = "",
) -> dict[str, Any]:
    """With ``detector``, only those of its ``group``. With ``name``, only those of that very class."""
    wanted, order, words = _FILTERS[show], _ORDERS[sort], search.casefold()
    found = [
        (video, tube)
        for video in in_order(collection)
        for tube in video.tubes.values()
        if wanted(tube)
        and (not detector or tube.group == (detector, group))
        and name in ("", tube.name)
        and (words in video.name.casefold() or words in tube.name.casefold())
    ]
    first = heapq.nsmallest(MAX_TUBES_LISTED, found, key=lambda pair: order(pair[1]))
    listed = [{"video": video.key, "key": tube.key, "id": tube.id} for video, tube in first]
    return {"tubes": listed, "total": len(found), "complete": not collection.backlog}


def cards(collection: Collection, tubes: list[dict[str, Any]]) -> list[dict[str, Any] | None]:
    """All that the grid shows of each tube, or None for one that is gone."""

    def card(video_key: str, key: str) -> dict[str, Any] | None:
        try:
            video = collection.summary(video_key)
        except InputError:
            return None
        tube = video.tubes.get(key)
        return None if tube is None else tube._asdict() | video.identity | {"sightings": video.sightings(tube)}

    return [card(str(tube.get("video")), str(tube.get("key"))) for tube in tubes]


def gallery(collection: Collection, search: str = "", each: int = 0, offset: int = 0) -> dict[str, Any]:
    """Images of an export, from ``offset`` on. ``each`` takes only so many from a video, evenly spread."""
    videos = [video for video in in_order(collection) if video.mentions(search)]

    def images(skipped: int) -> Iterator[dict[str, Any]]:
        for video in videos:
            count = min(video.images, each) if each > 0 else video.images
            if skipped < count:
                yield from islice(video_images(collection, video.key, count), skipped, None)
            skipped = max(skipped - count, 0)

    return {"images": list(islice(images(max(offset, 0)), IMAGES_AT_ONCE)), "total": sum(v.images for v in videos)}


def video_images(collection: Collection, key: str, count: int) -> Iterator[dict[str, Any]]:
    """At most ``count`` of a video's samples, evenly spread, each with its labels."""
    labelled, identity = collection.video(key).labelled, collection.summary(key).identity
    samples, places = labelled.samples, labelled.samples.places()
    for place in map(places.__getitem__, spread(len(places), count)):
        boxes = zip(samples.tube_ids[place.rows].tolist(), rounded(samples.boxes[place.rows]), strict=True)
        shown = [{"id": tube_id, "box": box, "name": labelled.classes[tube_id]} for tube_id, box in boxes]
        if not samples.painted:
            shown += [{"box": box, "verdict": "reject"} for box in rounded(samples.unsure_boxes[place.unsure_rows])]
        painting = samples.painting(place)
        yield identity | {
            "frame": place.frame,
            "boxes": shown,
            "painting": digest(str(painting)) if painting.hidden else None,
        }


def overview(collection: Collection) -> dict[str, Any]:
    videos = collection.summaries.values()
    classes, states = Counter[str](), Counter(state for video in videos for state in video.states)
    for video in videos:
        classes.update(video.boxes_by_class)
    return {
        "totals": {
            "images": sum(video.images for video in videos),
            "frames": sum(len(video.frames) for video in videos),
            "blocked": sum(video.blocked for video in videos),
            "tubes": sum(len(video.tubes) for video in videos),
            "reviewed": sum(tube.reviewed for video in videos for tube in video.tubes.values()),
        },
        "classes": [{"name": name, "boxes": boxes} for name, boxes in classes.most_common()],
        "states": {"all": len(videos) + len(collection.failures), "failed": len(collection.failures), **states},
        "problems": collection.problems(),
    }


def videos(collection: Collection, search: str = "", show: State = "all", offset: int = 0) -> list[dict[str, Any]]:
    """Rows from ``offset`` on: the videos that have a result, and then those that failed."""
    rows: list[VideoSummary | str] = [
        video for video in in_order(collection) if show in ("all", *video.states) and video.mentions(search)
    ]
    if show in ("all", "failed"):
        rows += [name for name in collection.failures if search.casefold() in name.casefold()]
    return [
        {"name": row, "error": collection.failures[row], "states": ["failed"]} if isinstance(row, str) else _row(row)
        for row in rows[offset : offset + VIDEOS_AT_ONCE]
    ]


def misfits(collection: Collection, search: str = "") -> list[dict[str, str]]:
    listed = (video for video in collection.summaries.values() if video.mentions(search))
    return [{"video": video.key, "key": key} for video in listed for key in video.misfits]


def _row(video: VideoSummary) -> dict[str, Any]:
    frames = torch.cat([video.covers[:1], video.frames[:1]]).tolist()
    return {
        "video": video.key,
        "name": video.name,
        "poster": frames[0] if frames else 0,
        "states": video.states,
        "tubes": len(video.tubes),
        "classes": sorted(video.boxes_by_class),
        "frames": len(video.frames),
        "images": video.images,
        "blocked": video.blocked,
    }


def in_order(collection: Collection) -> list[VideoSummary]:
    return sorted(collection.summaries.values(), key=lambda video: video.name)
