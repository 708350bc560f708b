import gc
import weakref
from contextlib import contextmanager, suppress

import pytest
import torch

from torchtubes.runtime.hot import map_chunks
from torchtubes.runtime.sharing import packed, share, side_by_side
from torchtubes.runtime.stages import stage, watching


def test_neighbours_are_packed_while_they_fit():
    assert list(packed([3, 4, 4, 12, 1, 9, 2], int, 10)) == [[3, 4], [4], [12], [1, 9], [2]]
    assert list(packed([1, 1], int, 0)) == [[1], [1]]


def test_a_full_group_does_not_wait_for_the_next_item():
    items = iter([10, 1])
    assert next(packed(items, int, 10)) == [10]
    assert list(items) == [1]


def test_jobs_fill_chunks_together_only_with_the_same_constants_and_shapes():
    sizes = []

    def scale(rows, factor):
        sizes.append(len(rows))
        return rows * factor, -rows

    jobs = [(torch.arange(3), 2), (torch.ones(2, 2).long(), 2), (torch.arange(10, 13), 2), (torch.arange(1), 5)]
    results = side_by_side(lambda job: map_chunks(scale, 4, job[0], factor=job[1]), jobs)
    assert sizes == [2, 1, 4, 2]
    torch.testing.assert_close(results, [(rows * factor, -rows) for rows, factor in jobs])


def test_a_job_that_makes_a_detour_catches_up():
    calls = []

    def note(names, step):
        calls.append((step, "".join(sorted(names))))
        return names

    def work(name):
        return [share(note, name, step) for step in ("first", "detour", "last") if step != "detour" or name == "b"]

    assert side_by_side(work, "abc") == [["a"] * 2, ["b"] * 3, ["c"] * 2]
    assert calls == [("first", "abc"), ("detour", "b"), ("last", "abc")]


def test_a_call_within_a_shared_call_does_not_wait():
    def doubled(numbers):
        return [2 * number for number in numbers]

    def one_by_one(numbers):
        return [share(doubled, number) for number in numbers]

    assert side_by_side(lambda number: share(one_by_one, number), [1, 2]) == [2, 4]


def test_an_error_reaches_every_job_and_ends_those_that_wait():
    ended = []

    def fail(_):
        raise KeyError("shared")

    def work(name):
        try:
            share(fail, name)
        except KeyError:
            if name == "b":
                raise
        try:
            share(list, name)
        finally:
            ended.append(name)

    with pytest.raises(KeyError, match="shared"):
        side_by_side(work, "abc")
    assert ended == ["a"]


def test_a_failed_call_frees_its_tensors_without_the_collector():
    held = []

    def fail(_):
        huge = torch.zeros(1)
        held.append(weakref.ref(huge))
        raise torch.OutOfMemoryError

    gc.disable()
    try:
        with suppress(torch.OutOfMemoryError):
            side_by_side(lambda item: share(fail, item), "abc")
        assert held[0]() is None
    finally:
        gc.enable()


def test_a_job_that_waits_is_in_no_stage():
    inside, seen = [], []

    @contextmanager
    def watch(name):
        inside.append(name)
        yield
        inside.remove(name)

    def look(items):
        seen.append(list(inside))
        return items

    def work(item):
        with stage("flow"):
            share(look, item)
            look([])

    with watching(watch):
        side_by_side(work, "abc")
    assert seen == [["flow"]] * 4 and not inside
