"""A class for every kept tube, from the few that a person has named. Nothing here saves a name."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchtubes.annotations.edits import Group
from torchtubes.review.collection import Collection
from torchtubes.review.embeddings import Embeddings, is_wanted
from torchtubes.review.listing import MAX_TUBES_LISTED, in_order
from torchtubes.review.summary import TubeSummary

_TUBES_AT_ONCE = 1024
_SAME, _FARTHEST = 1e-3, 2.0  # cosine distances. Stored embeddings are too coarse for any less


class Guess(NamedTuple):
    name: str | None  # None while there is no example
    lead: float  # over the next best name. The lowest is the first to ask a person about


class _Example(NamedTuple):
    name: str
    embedding: Tensor


class Suggester:
    def __init__(self, collection: Collection, embeddings: Embeddings) -> None:
        self._collection, self._embeddings = collection, embeddings

    def suggestions(self, detector: str = "", group: int = 0, start: bool = False) -> dict[str, Any]:
        """With ``detector``, only for the tubes of its ``group``, though examples count wherever they are.

        Each of ``tubes`` is a video's key, a tube's key and id, the suggested name, and whether that would change its
        class. Changes come first, and the least sure of them first. With no example, the longest tubes come first.
        """
        if start:
            self._embeddings.start()
        with self._collection.lock:
            videos, unread = in_order(self._collection), not self._collection.is_read
        keys, tubes, embeddings = [], [], []
        waiting, problem = 0, (fault := self._embeddings.fault)
        for video in videos:
            known, failure = self._embeddings.known.get(video.key, {}), self._embeddings.unreadable.get(video.key)
            for tube in filter(is_wanted, video.tubes.values()):
                if tube.key in known:
                    keys.append(video.key)
                    tubes.append(tube)
                    embeddings.append(known[tube.key])
                elif failure:
                    problem = problem or failure
                else:
                    waiting += 1

        ranked = []
        for key, tube, (name, lead) in zip(keys, tubes, guesses(tubes, embeddings), strict=True):
            if not tube.own_name and (not detector or tube.group == (detector, group)):
                changes = name is not None and not (tube.named and name == tube.name)
                ranked.append(((not changes, lead), (key, tube.key, tube.id, name, changes)))
        return {
            "tubes": [row for _, row in sorted(ranked)],
            "limit": MAX_TUBES_LISTED,
            "waiting": waiting,
            "complete": bool(fault) or not (waiting or unread),
            "problem": problem,
        }


def guesses(tubes: list[TubeSummary], embeddings: list[Tensor]) -> list[Guess]:
    """Each tube takes the name of the example most like it: a tube that was named singly, or a named group.

    An accepted name is no example, or a mistake would confirm itself.
    """
    singles: list[_Example] = []
    members: dict[tuple[str, Group] | None, list[int]] = defaultdict(list)
    for place, tube in enumerate(tubes):
        if tube.own_name:
            singles.append(_Example(tube.own_name, embeddings[place].float()))
        else:
            members[(tube.group_name, tube.group) if tube.group and tube.group_name else None].append(place)
    stacks = {group: torch.stack([embeddings[place] for place in places]) for group, places in members.items()}
    # A product with this mean is the mean likeness to the members, which one close example can beat.
    groups = {group: _Example(group[0], own.mean(0, dtype=torch.float32)) for group, own in stacks.items() if group}

    found = [Guess(tube.own_name, -tube.boxes) for tube in tubes]
    for group, places in members.items():
        # Only a tube that was named singly speaks against the name that a person gave to a group.
        if examples := [*singles, *([groups[group]] if group else groups.values())]:
            for place, guess in zip(places, _nearest(stacks[group], examples), strict=True):
                found[place] = guess
    return found


def _nearest(embeddings: Tensor, examples: list[_Example]) -> Iterator[Guess]:
    """The lead is Lowe's ratio test, which also doubts a tube that is far from every example."""
    names = sorted({example.name for example in examples})
    labels = torch.tensor([names.index(example.name) for example in examples])
    known = torch.stack([example.embedding for example in examples])  # [E, C]
    for part in embeddings.split(_TUBES_AT_ONCE):
        distances = (1 - part.float() @ known.T).clamp(min=_SAME)  # [N, E]
        by_class = distances.new_full((len(part), len(names) + 1), _FARTHEST)  # so that a lone class has a rival
        by_class.scatter_reduce_(1, labels.expand_as(distances), distances, "amin")
        best = by_class[:, :-1].argmin(1)
        nearest, rival = by_class.topk(2, largest=False).values.T
        yield from map(Guess, (names[label] for label in best.tolist()), (1 - nearest / rival).tolist())
