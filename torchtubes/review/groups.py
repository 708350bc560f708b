"""The groups from `learn` as the page lists them, across all the videos read so far."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from torchtubes.annotations.edits import Group
from torchtubes.annotations.groups import GroupDecision, decide
from torchtubes.annotations.journal import History
from torchtubes.review.collection import Collection
from torchtubes.review.summary import VideoSummary

CROPS = 12  # of each group


def has_groups(collection: Collection) -> bool:
    """The first result is read for it, so that the page can open with them."""
    while not collection.summaries and collection.catch_up():
        pass
    # A video with no tube has no group, but its settings tell that the next ones will.
    return any(video.groups or "group_names" in video.results[0].settings for video in collection.summaries.values())


def groups(collection: Collection) -> dict[str, Any]:
    """``gone`` has the decisions on groups that no result has, such as those of an earlier `learn`."""
    homes: dict[Group, list[VideoSummary]] = defaultdict(list)
    for video in collection.summaries.values():
        for group in video.groups:
            homes[group].append(video)
    absent = sorted(collection.history.group_steps.keys() - homes.keys()) if collection.is_read else []
    gone = ((group, decide(group, GroupDecision(), collection.history)) for group in absent)
    return {
        "groups": [_describe(collection, group, homes[group]) for group in sorted(homes)],
        "gone": [group._asdict() | decision._asdict() for group, decision in gone if decision != GroupDecision()],
    }


def decisions_on(group: Group, videos: Iterable[VideoSummary], history: History) -> set[GroupDecision]:
    """From the journal, as summaries take minutes to follow an edit on thousands of videos."""
    saved = {GroupDecision(video.saved_names[group]) for video in videos if group in video.groups}
    return {decide(group, own, history) for own in saved}


def _describe(collection: Collection, group: Group, videos: list[VideoSummary]) -> dict[str, Any]:
    decisions = decisions_on(group, videos, collection.history)
    tubes = [tube for video in videos for tube in video.groups[group]]
    return group._asdict() | {
        "names": sorted(decision.name or "" for decision in decisions),  # results of different runs can disagree
        "rejected": any(decision.rejected for decision in decisions),
        "videos": len(videos),
        "tubes": len(tubes),
        "exported": sum(tube.exported for tube in tubes),
        "doubtful": sum(tube.verdict == "doubtful" for tube in tubes),
        "apart": sum(tube.apart for tube in tubes),
        "crops": _crops(group, videos),
    }


def _crops(group: Group, videos: list[VideoSummary]) -> list[dict[str, Any]]:
    """A tube from each video before a second from any. Keys are digests, so their order is a lasting random one."""
    chosen = heapq.nsmallest(CROPS, videos, key=lambda video: (video.groups[group][0].atypical, video.key))
    tubes = [(turn, video, tube) for video in chosen for turn, tube in enumerate(video.groups[group][:CROPS])]
    shown = heapq.nsmallest(CROPS, tubes, key=lambda entry: (entry[2].atypical, entry[0]))
    return [
        video.identity | {"key": tube.key, "verdict": tube.verdict, "sightings": video.sightings(tube)}
        for _, video, tube in shown
    ]
