from functools import partial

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
