from concurrent.futures import ThreadPoolExecutor

import pytest

from torchtubes.annotations.edits import Name
from torchtubes.annotations.journal import Action, History, Journal
from torchtubes.errors import InputError


def naming(name):
    return Action(id=name, edits=[Name(video="v", target="t", name=name)])


def names(*paths):
    return [edit.name for edit in History([Journal(path) for path in paths]).edits("v")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal"


def test_a_kill_at_any_byte_loses_only_the_unfinished_line(path):
    Journal(path).append(naming("é"))
    saved = path.read_bytes()
    Journal(path).append(naming("cut"))
    whole = path.read_bytes()
    for length in [*range(len(saved), len(whole) - 1, 7), len(whole) - 2]:
        path.write_bytes(whole[:length])
        assert names(path) == ["é"]
        Journal(path).append(naming("next"))
        assert names(path) == ["é", "next"]


def test_a_file_saved_by_an_editor_stays_whole(path):
    for name in "ab":
        Journal(path).append(naming(name))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    Journal(path).append(naming("c"))
    assert names(path) == ["a", "b", "c"]


def test_writers_at_once_lose_nothing_and_a_second_try_adds_nothing(path):
    def write(prefix):
        journal = Journal(path)
        for number in range(8):
            journal.append(naming(f"{prefix}{number}"))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "aab"))
    assert sorted(names(path)) == [f"{prefix}{number}" for prefix in "ab" for number in range(8)]
    assert len(path.read_bytes().splitlines()) == 16


def test_an_undoing_can_be_undone_also_from_another_journal(path, tmp_path):
    Journal(path).append(naming("a"))
    Journal(other := tmp_path / "other").append(naming("b"))
    Journal(path).append(naming("c"))
    Journal(other).append(Action(id="undo", undoes="a"))
    assert names(path, other) == ["b", "c"]
    Journal(path).append(Action(id="redo", undoes="undo"))
    assert names(path, other) == ["a", "b", "c"]


@pytest.mark.parametrize(("old", "new"), [(b'"op"', b"op"), (b'"name":', b'"nam":'), (b'"format":1', b'"format":2')])
def test_a_bad_line_is_named_and_never_written_over(path, old, new):
    Journal(path).append(naming("a"))
    path.write_bytes(spoilt := path.read_bytes() + path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=r"Line 2 of .*journal is not a usable edit"):
        Journal(path).append(naming("b"))
    assert path.read_bytes() == spoilt


@pytest.mark.parametrize("zeroed", [1, 30, 200])
def test_a_tail_of_zeros_is_reported_and_never_written_over(path, zeroed):
    for name in "abcd":
        Journal(path).append(naming(name))
    path.write_bytes(spoilt := path.read_bytes()[:-zeroed] + bytes(zeroed))
    for use in names, lambda path: Journal(path).append(naming("next")):
        with pytest.raises(InputError, match=rf"Line [34] of .*journal has {zeroed} zero bytes"):
            use(path)
    assert path.read_bytes() == spoilt


def test_a_slip_in_a_last_line_with_no_line_break_is_not_taken_for_a_kill(path):
    Journal(path).append(naming("a"))
    path.write_bytes(path.read_bytes().rstrip().replace(b'"op"', b"op"))
    with pytest.raises(InputError, match="Line 1 of"):
        names(path)
    path.write_text(path.read_text(), encoding="utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        names(path)
