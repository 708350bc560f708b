import errno
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import torch
import unruly_extractor
from made_results import write_review
from numbered_clips import write_clip
from small_detector import InProcess
from unruly_extractor import CrashingOnHeaders, Unruly, wait_until

from torchtubes import Tubes
from torchtubes.batch.ranks import rank_device
from torchtubes.batch.run import run_batch
from torchtubes.batch.task import Task
from torchtubes.batch.worker import Worker
from torchtubes.errors import DeviceError, InputError
from torchtubes.io.inputs import Job, find_videos
from torchtubes.io.results import find_results, locate_video, result_name


@pytest.fixture
def videos(tmp_path):
    def write(*names):
        for number, name in enumerate(names):
            write_clip(tmp_path / "videos" / name, range(number, number + 3))
        return tmp_path / "videos"

    return write


@pytest.fixture
def run(tmp_path):
    def run(*inputs, weights="abc", shared_frames=0, device="cpu", **options):
        build = partial(Unruly, tmp_path / "log", weights, shared_frames)
        task = Task(build=build, out=tmp_path / "out")
        return run_batch([str(item) for item in inputs], task, torch.device(device), **options)

    return run


def results(tmp_path):
    """For each result's name, its video under ``tmp_path``."""
    out = tmp_path / "out"
    return {
        result_name(path, out): locate_video(Tubes.load(path)).relative_to(tmp_path).as_posix()
        for path in find_results(out)
    }


def starts(tmp_path, name):
    return [tuple(map(int, line.split())) for line in (tmp_path / "log" / name).read_text().splitlines()]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_folders_are_searched_for_videos_and_frames(tmp_path):
    touch(tmp_path, "10.mp4", "2.MOV", "2.jpg", "10.jpg", "._2.MOV", "notes.txt", "été/a b.v2.mkv", ".trash/x.mp4")
    touch(tmp_path, "seq/img1/1.jpg", "seq/img1/2.jpg", "seq/cover.jpg", "thumbs/cat.jpg", "thumbs/dog.jpg")
    touch(tmp_path, "out/2.tubes.mp4", "out/report/1.jpg", "out/report/2.jpg")
    touch(tmp_path, "shot/f1.png", "shot/f2.png", "shot/f3.png", "shot/preview.mp4")
    touch(tmp_path, "phone/IMG_1.JPG", "phone/IMG_2.JPG", "phone/IMG_3.JPG", "phone/IMG_4.MOV")
    touch(tmp_path, "coco/.torchtubes/origin", "coco/images/2_000000.jpg", "coco/images/2_000001.jpg")
    (tmp_path / "été" / "loop").symlink_to(tmp_path)
    jobs = find_videos([str(tmp_path), str(tmp_path / "10.mp4")], tmp_path / "out", pytest.fail)
    assert [job.name for job in jobs] == ["2", "10", "phone/IMG_4", "seq/img1", "shot", "shot/preview", "été/a b.v2"]
    assert find_videos([str(tmp_path / "seq" / "img1")], tmp_path / "out", pytest.fail)[0].name == "img1"


@pytest.mark.parametrize(
    "text",
    [
        "a.mp4\nsub dir/é.mp4\n",
        "\ufeffa.mp4\r\nsub dir/é.mp4",
        '# tonight\n\n  a.mp4\t\n"sub dir/é.mp4"\n\n',
        "./a.mp4\ra.mp4\rsub dir\r",
    ],
)
def test_list_files_as_people_save_them(tmp_path, text):
    touch(tmp_path, "a.mp4", "sub dir/é.mp4")
    (tmp_path / "list.TXT").write_bytes(text.encode())
    jobs = find_videos([str(tmp_path / "list.TXT")], tmp_path / "out", pytest.fail)
    assert [job.video for job in jobs] == [str(tmp_path / "a.mp4"), str(tmp_path / "sub dir" / "é.mp4")]


@pytest.mark.parametrize(
    "text",
    [
        'a.mp4\n"b, c.mp4"\nframes\n',
        "a.mp4\nb, c.mp4\nframes",
        'a.mp4,\n"b, c.mp4",\nframes,\n,\n',
        '\ufeffvideo,label\r\na.mp4,car\r\n"b, c.mp4","two\r\nlines"\r\nframes,car\r\n',
        'label, Datei\ncar, a.mp4\ncar, "b, c.mp4"\ncar, frames\n',
        "sep=;\n;path;rate\n1;a.mp4;29,97\n2;b, c.mp4;25\n3;frames;25\n",
        "Tonight,\nfile,label\na.mp4,\nb, c.mp4\nframes,\n",
        "videos\na.mp4\nb, c.mp4\nframes\n",
        "a.mp4\tcar\nb, c.mp4\tcar\nframes\tcar\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    touch(tmp_path, "a.mp4", "b, c.mp4", "frames/1.jpg", "frames/2.jpg", "car/x.mp4", "videos/y.mp4")
    (tmp_path / "list.csv").write_bytes(text.encode())
    jobs = find_videos([str(tmp_path / "list.csv")], tmp_path / "out", print)
    assert [job.name for job in jobs] == ["a", "b, c", "frames"]


def test_a_missing_video_in_the_first_row_is_no_heading(tmp_path):
    touch(tmp_path, "a.mp4")
    (tmp_path / "list.csv").write_text("gone.mp4,car\na.mp4,car\n")
    assert [job.name for job in find_videos([str(tmp_path / "list.csv")], tmp_path, pytest.fail)] == ["gone", "a"]


def test_other_files_are_counted_by_extension(tmp_path):
    touch(tmp_path, "a.264", "b.265", "a.jpg", "x/1.SEQ", "x/2.seq", "x/named.raw", "README", ".hidden", "a.tubes.json")
    touch(tmp_path, "frames/1.png", "frames/2.png", "out/report.html")
    counts = Counter()
    jobs = find_videos([str(tmp_path), str(tmp_path / "x" / "named.raw")], tmp_path / "out", pytest.fail, counts)
    assert [job.name for job in jobs] == ["a", "b", "frames", "named"]
    assert counts == {".seq": 2, ".jpg": 1, "": 1}
    with pytest.raises(InputError, match=r"Found no video .* Passed over 3 other files: 2 .seq, 1 .raw"):
        find_videos([str(tmp_path / "x")], tmp_path / "out", print)


def test_the_summary_tells_of_damage_and_other_files(tmp_path, run, capsys):
    path = write_clip(tmp_path / "videos" / "cut.mp4", muxer={"movflags": "faststart"})
    os.truncate(path, path.stat().st_size - 5)
    touch(path.parent, "notes.txt")
    assert str(run(path.parent)) == (
        "1 extracted, 0 up to date, 0 failed. Left out the damaged frames of 1 video. Passed over 1 other file: 1 .txt"
    )
    printed = capsys.readouterr().err
    assert "Using the CPU." in printed and "damaged frames left out" in printed
    assert Tubes.load(tmp_path / "out" / "cut.tubes.json").video.damaged


def test_a_full_disk_stops_the_run(tmp_path, videos, run):
    summary = run(videos("a.mp4", "disk-full.mp4", "y.mp4", "z.mp4"))
    assert str(summary) == "1 extracted, 0 up to date, 1 failed, 2 not started"
    assert summary.failures[0].startswith(f"Cannot write to {tmp_path / 'out'}: No space left")


def test_a_read_only_folder_is_noticed_before_the_work(tmp_path, videos, monkeypatch):
    def refuse(path, data):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    job = Job(str(videos("a.mp4") / "a.mp4"), "a")
    monkeypatch.setattr(Path, "write_bytes", refuse)
    [outcome] = Task(build=Unruly, out=tmp_path / "out").run(Unruly(tmp_path / "log"), [job], print)
    assert outcome.stops_run and "Read-only" in outcome.detail
    assert not (tmp_path / "log").exists()


@pytest.mark.parametrize("call", ["replace", "rename"])
def test_a_result_that_another_program_holds_fails_alone(tmp_path, videos, monkeypatch, call):
    def as_windows(source, target, move=getattr(Path, call)):  # noqa: B008
        if held in (source, target):
            raise PermissionError(errno.EACCES, "Access is denied", str(source), 5, str(target))
        move(source, target)

    held, folder = tmp_path / "out" / "a.tubes.json", videos("a.mp4", "b.mp4")
    touch(held.parent, held.name)  # as it cannot be read, it is renamed first
    monkeypatch.setattr(Path, call, as_windows)
    monkeypatch.setattr("torchtubes.atomic._RETRY_SECONDS", (0,))
    monkeypatch.setattr("torchtubes.batch.run.Worker", InProcess)
    task = Task(build=partial(Unruly, tmp_path / "log"), out=held.parent)
    summary = run_batch([str(folder)], task, torch.device("cpu"))
    assert str(summary) == "1 extracted, 0 up to date, 1 failed"
    assert f"{held}: Access is denied" in summary.failures[0] and "room" not in summary.failures[0]


def test_a_gpu_that_does_not_work_gives_way_to_the_cpu(videos, run, capsys, monkeypatch):
    def start(worker, start=Worker.start):
        worker._start_method = "forkserver"  # which saves importing torch again
        start(worker)

    monkeypatch.setattr(Worker, "start", start)
    folder = videos("a.mp4")
    with pytest.raises(DeviceError, match="cannot run on cuda:99"):
        run(folder, device="cuda:99")
    assert run(folder, device="cuda:99", or_cpu=True).done == 1
    printed = capsys.readouterr().err
    assert "cannot run on cuda:99" in printed and "Using the CPU." in printed


def test_nothing_to_do_is_an_error(tmp_path, run):
    with pytest.raises(InputError, match="Found no video"):
        run(tmp_path)
    with pytest.raises(InputError, match=r"typo\.mp4 does not exist"):
        run(tmp_path / "typo.mp4")
    (tmp_path / "list.txt").write_text("a.mp4", encoding="utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        run(tmp_path / "list.txt")
    assert not (tmp_path / "out").exists()


def test_a_rerun_redoes_only_what_is_stale(tmp_path, videos, run):
    folder = videos("a.mp4", "b.mp4", "sub/c.mp4")
    assert str(run(folder)) == "3 extracted, 0 up to date, 0 failed"
    os.utime(folder / "a.mp4", (0, 0))
    assert str(run(folder)) == "0 extracted, 3 up to date, 0 failed"
    (tmp_path / "out" / "sub" / "c.tubes.json").write_text('{"format": 1, "vid')
    assert str(run(folder)) == "1 extracted, 2 up to date, 0 failed"
    assert len(starts(tmp_path, "a")) == 1
    write_review(tmp_path / "out", {"a": [{"id": 1, "verdict": "reject"}]})
    assert str(run(folder, weights="def")) == "2 extracted, 0 up to date, 1 left as reviewed, 0 failed"
    assert results(tmp_path) == {"a": "videos/a.mp4", "b": "videos/b.mp4", "sub/c": "videos/sub/c.mp4"}


def test_one_stem_never_overwrites_another(tmp_path, videos, run):
    folder = videos("x/clip.mp4", "y/clip.mp4", "y/CLIP.mkv")
    run(folder / "x")
    run(folder / "y" / "clip.mp4", folder / "y" / "CLIP.mkv")
    before = results(tmp_path)
    assert len({name.lower() for name in before}) == len(set(before.values())) == 3
    assert before["clip"] == "videos/x/clip.mp4"

    moved = shutil.move(folder, tmp_path / "moved")
    assert str(run(moved)) == "0 extracted, 3 up to date, 0 failed"
    assert results(tmp_path) == {name: path.replace("videos", "moved") for name, path in before.items()}


def test_bad_videos_fail_alone_and_are_retried(tmp_path, videos, run):
    folder = videos("bug.mp4", "crash.mp4", "crowded.mp4", "good.mp4", "hang.mp4", "slow.mp4")
    (folder / "corrupt.mp4").write_text("not a video")
    summary = run(folder, timeout_seconds=1.5)
    causes = {"bug": "oops", "corrupt": "not a video", "crash": "signal 15", "crowded": "out of memory", "hang": "hung"}
    assert results(tmp_path).keys() == {"good", "slow"}
    for (name, cause), reported in zip(causes.items(), summary.failures, strict=True):
        assert f"{name}.mp4" in reported and cause in reported
        saved = json.loads((tmp_path / "out" / f"{name}.failed.json").read_text())
        assert saved == {"video": str(folder / f"{name}.mp4"), "error": reported}

    write_clip(folder / "corrupt.mp4")
    assert str(run(folder)) == "5 extracted, 2 up to date, 0 failed"
    assert not list((tmp_path / "out").glob("*.failed.json"))


def test_workers_overlap_and_a_video_that_lacked_memory_gets_a_turn_alone(tmp_path, videos, run):
    summary = run(videos("crowded.mp4", "greedy.mp4", "wait-for-z.mp4", "z.mp4"), workers=2)
    assert results(tmp_path).keys() == {"crowded", "wait-for-z", "z"}
    assert len(summary.failures) == 1 and "greedy.mp4 ran out of memory" in summary.failures[0]


def test_short_videos_are_extracted_together_and_long_ones_alone(tmp_path, videos, run):
    folder = videos(*(f"{name}.mp4" for name in "abcdfg"))
    write_clip(folder / "e.mp4", range(12))
    run(folder / "b.mp4")
    assert str(run(folder, shared_frames=10)) == "6 extracted, 1 up to date, 0 failed"
    assert (tmp_path / "log" / "groups").read_text().split() == ["c+d", "f+g"]
    assert results(tmp_path) == {name: f"videos/{name}.mp4" for name in "abcdefg"}


def test_a_bad_video_does_not_fail_those_that_shared_its_batch(tmp_path, videos, run):
    folder = videos("a.mp4", "greedy.mp4", "h.mp4", "i.mp4", "j.mp4", "k/crash.mp4", "x.mp4")
    (folder / "corrupt.mp4").write_text("not a video")
    summary = run(folder, shared_frames=10)
    assert (tmp_path / "log" / "groups").read_text().split() == ["greedy+h+i", "j+x+crash"]
    assert results(tmp_path).keys() == {"a", "h", "i", "j", "k/crash", "x"}  # it crashes only once
    assert [Path(failure.split()[0]).name for failure in summary.failures] == ["corrupt.mp4", "greedy.mp4"]


def test_a_header_that_crashes_a_worker_loses_no_video(tmp_path, videos):
    task = CrashingOnHeaders(build=partial(Unruly, tmp_path / "log", shared_frames=10), out=tmp_path / "out")
    assert run_batch([str(videos("a.mp4", "b.mp4", "header.mp4", "x.mp4"))], task, torch.device("cpu")).done == 4
    assert (tmp_path / "log" / "groups").read_text().split() == ["a+b"]


def test_a_full_disk_in_a_shared_batch_starts_no_further_video(tmp_path, videos, run):
    folder = videos("a.mp4", "disk-full.mp4")
    write_clip(folder / "long.mp4", range(12))
    assert str(run(folder, shared_frames=10)) == "0 extracted, 0 up to date, 2 failed, 1 not started"


def test_workers_share_a_long_video_and_a_part_that_crashed_is_done_again(tmp_path, run):
    video = write_clip(tmp_path / "shared-crash.mp4", range(48))
    assert str(run(video, workers=2)) == "1 extracted, 0 up to date, 0 failed"
    first, crashed, last = (starts(tmp_path, f"shared-crash.{frame}") for frame in (0, 16, 32))
    assert (len(first), len(crashed), len(last)) == (1, 2, 1)
    assert first[0] != crashed[0]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["shared-crash.tubes.json"]
    assert Tubes.load(tmp_path / "out" / "shared-crash.tubes.json").frames.tolist() == list(range(48))


def test_a_short_video_starts_no_spare_worker(videos, run, monkeypatch):
    started = set()
    monkeypatch.setattr("torchtubes.batch.run.Worker", InProcess)
    monkeypatch.setattr(InProcess, "start", lambda worker: started.add(worker))
    assert run(videos("a.mp4"), workers=3).done == len(started) == 1


def test_only_old_temporary_files_are_removed(tmp_path, videos, run):
    old, recent, users = f".{'a' * 32}.part", f".{'b' * 32}.part", ".download.part"
    abandoned, resumable = f".{'a' * 32}.checkpoint", f".{'b' * 32}.checkpoint"
    touch(tmp_path / "out", old, recent, users, f"{abandoned}/part", f"{resumable}/part")
    os.utime(tmp_path / "out" / resumable, (time.time() - 7 * 24 * 3600,) * 2)
    for name in (old, users, abandoned):
        os.utime(tmp_path / "out" / name, (0, 0))
    run(videos("a.mp4"))
    assert {path.name for path in (tmp_path / "out").iterdir()} == {recent, users, resumable, "a.tubes.json"}


def test_each_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert [str(rank_device(name)) for name in (None, "cuda", "cuda:1", "cpu")] == ["cuda:2", "cuda:2", "cuda:1", "cpu"]


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_two_ranks_with_one_killed_and_the_job_restarted(tmp_path, videos):
    folder = videos("a.mp4", "b.mp4", "kill-rank.mp4", "wait-for-z.mp4", "x.mp4", "z.mp4")
    write_clip(folder / "zz" / "shared.mp4", range(48))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --max-restarts 1 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [sys.executable, *launch.split(), unruly_extractor.__file__, folder, tmp_path / "out", tmp_path / "log"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)

    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("0 failed") == 1
    assert results(tmp_path) == {
        name: f"videos/{name}.mp4" for name in ("a", "b", "kill-rank", "wait-for-z", "x", "z", "zz/shared")
    }
    assert starts(tmp_path, "shared.0")[-1][0] != starts(tmp_path, "shared.16")[-1][0]
    assert min(len(starts(tmp_path, name)) for name in "ab") == 1  # finished before the kill, and not done again
    (_, orphan), _ = starts(tmp_path, "kill-rank")
    wait_until(lambda: not is_running(orphan))
    assert starts(tmp_path, "wait-for-z")[-1][0] != starts(tmp_path, "z")[-1][0]  # z went to the rank that was free
