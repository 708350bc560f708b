from types import SimpleNamespace

import pytest
import torch

from torchtubes.discovery.default.linking import Sightings, add_look_alikes
from torchtubes.discovery.findings import LEFT, LOST, Findings
from torchtubes.sparse import SparseBoxes

LENGTH = 91
SETTINGS = SimpleNamespace(threshold=0.8, max_objects=100, prune=False)
VIDEO = SimpleNamespace(width=400, height=300)


def walker(y, frames, score=1.0):
    return {frame: [100 + 2 * frame, y, 120 + 2 * frame, y + 20, score] for frame in frames}


def add_shot(findings, objects, marked=None):
    """Detects ``objects`` in every third frame, and returns the frames of each row of ``findings``."""
    shot = Sightings(list(range(LENGTH)))
    for frame in range(0, LENGTH, 3):
        rows = [[*path[frame], 0.5] for path in [marked or {}, *objects] if frame in path]
        shot.detected[frame] = torch.tensor(rows).view(-1, 6)
    if marked:
        table = torch.tensor([list(marked.values())])
        findings.add(list(marked), table[..., :4], table[..., 4])
    add_look_alikes(findings, shot, findings.parts[0] if marked else findings.parts[0][:0], SETTINGS, VIDEO)
    found = SparseBoxes.concatenate(findings.parts)
    return {row: sorted(found.columns[found.rows == row].tolist()) for row in found.rows.unique().tolist()}


def test_a_look_alike_that_hides_stays_one_tube_and_only_its_short_gaps_are_filled():
    hiding = walker(150, [*range(10), *range(18, 31), *range(60, 82)])
    findings = Findings()
    frames = add_shot(findings, [hiding], walker(50, range(LENGTH)))
    assert list(frames.values()) == [list(range(LENGTH)), [*range(31), *range(60, 82)]]
    assert findings.endings[max(frames)][1] == LOST[1]


@pytest.mark.parametrize("ending", [LOST, LEFT])
def test_the_tracker_continues_a_marked_object_that_was_lost_but_not_one_that_left(ending):
    findings, before, after = Findings(), list(range(31)), list(range(57, LENGTH))
    findings.endings[0][1] = ending[1]
    frames = add_shot(findings, [walker(50, after)], walker(50, before))
    assert list(frames.values()) == ([before + after] if ending is LOST else [before, after])
    assert findings.endings[0][1] == ("" if ending is LOST else LEFT[1])


def test_a_weak_track_is_not_kept_and_leaves_no_mark_on_later_shots():
    findings, whole = Findings(), range(LENGTH)
    weak = walker(150, whole, 0.62) | walker(150, [30], 0.9)
    first = add_shot(findings, [weak, walker(250, whole, 0.62)], walker(50, whole))
    assert len(first) == 2
    assert max(first) in findings.rejections
    assert add_shot(findings, []) == first
    (later,) = add_shot(findings, [walker(150, whole)]).keys() - first
    assert later not in findings.rejections


def test_what_stays_in_one_place_needs_a_higher_score_than_what_moves():
    findings, moving = Findings(), walker(150, range(LENGTH), 0.74) | walker(150, [30], 0.9)
    still = {frame: [20, 250, 40, 270, row[4]] for frame, row in moving.items()}
    frames = add_shot(findings, [moving, still], walker(50, range(LENGTH)))
    assert [row in findings.rejections for row in frames] == [False, False, True]
