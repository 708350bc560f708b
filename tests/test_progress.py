from functools import partial

import pytest
from rich.console import Console

from torchtubes import progress


def test_a_log_gets_lines_at_a_falling_rate_and_a_short_run_gets_none(capsys, monkeypatch):
    now = 1
    monkeypatch.setattr(progress, "Console", partial(Console, get_time=lambda: now, force_terminal=False))
    with progress.progress_bar("Work", 200) as bar, progress.progress_bar("Hidden", 200, show=False) as hidden:
        while now <= 200:
            now += 1
            bar(1)
            hidden(1)
            if now == 10:
                assert capsys.readouterr().err == ""
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "Work: 10 of 200 (5%) after 0:00:10, about 0:03:10 left"
    assert [int(line.split()[1]) for line in lines if line] == [10, 20, 40, 80, 140, 200]


@pytest.fixture
def times_left(monkeypatch):
    """The bar's last column after each second of a run, in which the work that is given is done."""

    def run(total, amounts):
        now, shown = 0, []
        monkeypatch.setattr(progress, "Console", partial(Console, get_time=lambda: now, force_terminal=False))
        with progress.progress_bar("Work", total) as bar:
            for amount in amounts:
                now += 1
                bar(amount)
                shown.append(str(bar._progress.columns[-1](bar._progress.tasks[0])))
        return shown

    return run


def test_the_time_left_does_not_stand_still_with_the_count(times_left, capsys):
    shown = times_left(100, [5] * 19 + [0] * 200)
    assert shown[9] == "0:00:10"
    assert {shown[22], *shown[40:]} == {"-:--:--"}
    assert "Work: 95 of 100 (95%) after 0:00:40\n" in capsys.readouterr().err


def test_the_time_left_counts_the_wait_for_work_that_arrives_in_bursts(times_left):
    assert times_left(100, [0] * 28 + [5, 5])[-1] == "0:04:30"


def test_work_from_an_earlier_run_does_not_shorten_the_time_left(times_left):
    assert times_left(1000, [900] + [1] * 40)[-1] == "0:01:00"
