import json
import pickle
import random
import re
import shlex
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from made_results import FRAMES, WHOLE, assert_on_walker, frame_shown, make_tubes, tube, write_result, write_review
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import tv_tensors
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.transforms import v2

import torchtubes.training.order
from torchtubes import TubeDataset, TubeExtractor, Tubes, TubeStream
from torchtubes.annotations.painting import GREY
from torchtubes.cli import main
from torchtubes.errors import InputError
from torchtubes.export import export_dataset
from torchtubes.io.video import open_video

NAMES = ["cats/a", "dogs/b", "dogs/c"]
TIMEOUT_SECONDS = 2


@pytest.fixture
def results(tmp_path):
    write_result(tmp_path, "cats/a", tube(), tube([8, 9], lane=1, score=0.6), tube([4, 5], box=WHOLE, score=0.3))
    write_result(tmp_path, "dogs/b", tube([2, 4, 6], lane=1), tint=60)
    return write_result(tmp_path, "dogs/c", tint=120)


@pytest.fixture
def videos(results):
    return [results.with_name("videos") / f"{name}.mp4" for name in NAMES]


class Replay(nn.Module):
    """An extractor that answers with the saved results, and ``draws`` on the global random state."""

    def __init__(self, device="cpu", draws=False):
        super().__init__()
        self.device, self.draws, self.calls = torch.device(device), draws, []

    def forward(self, video, **_):
        self.calls.append((torch.is_grad_enabled(), torch.is_autocast_enabled(self.device.type)))
        if self.draws:
            torch.rand(1), torch.rand(1, device=self.device)
        if isinstance(video, torch.Tensor):
            return make_tubes(tube([1, 2]))
        open_video(video)
        return Tubes.load(str(video).replace("videos/", "results/").replace(".mp4", ".tubes.json")).to(self.device)


class Slow(Replay):
    """Calls ``meanwhile(progress)`` when it comes to the video ``name``."""

    def __init__(self, name, meanwhile):
        super().__init__()
        self.name, self.meanwhile = name, meanwhile

    def forward(self, video, progress, **_):
        if Path(video).stem == self.name:
            self.meanwhile(progress)
        return super().forward(video)


def keys(samples):
    return [(int(target["video"]), int(target["frame"])) for _, target in samples]


def through_loader(data, **options):
    loader = DataLoader(data, batch_size=4, collate_fn=data.collate, **options)
    return [sample for batch in loader for sample in zip(*batch, strict=True)]


def assert_true_to_pixels(samples):
    for image, target in samples:
        pixels = (image * 255).permute(1, 2, 0).cpu()
        assert frame_shown(pixels) == target["frame"]
        for box in target["boxes"]:
            assert_on_walker(pixels, box)


def test_dataset_gives_typed_samples_that_transforms_move_together(results):
    flip = v2.Compose([v2.RandomHorizontalFlip(1), v2.SanitizeBoundingBoxes()])
    data = TubeDataset(results, flip, class_from_folder=True)
    image, target = data[-1]
    assert isinstance(image, tv_tensors.Image) and image.dtype == torch.float32
    assert isinstance(target["boxes"], tv_tensors.BoundingBoxes) and target["boxes"].canvas_size == image.shape[1:]
    assert (data.classes, target["labels"].tolist()) == (["cats", "dogs"], [2])
    assert len(list(data)) == len(data) == 11
    assert_true_to_pixels(data)


def test_a_torchvision_detector_trains_on_a_batch(results):
    backbone = nn.Conv2d(3, 32, 8, stride=8)
    backbone.out_channels = 32
    model = FCOS(backbone, 2, min_size=64, anchor_generator=AnchorGenerator(((8,),), ((1.0,),)))
    data = TubeDataset(results)
    sum(model(*next(iter(DataLoader(data, 2, collate_fn=data.collate)))).values()).backward()
    assert backbone.weight.grad.abs().sum() > 0


def test_dataset_under_workers_after_use_in_the_parent(results):
    data = TubeDataset(results)
    expected = keys(data)
    samples = through_loader(data, shuffle=True, num_workers=2, timeout=60)
    assert sorted(keys(samples)) == expected
    assert_true_to_pixels(samples)
    assert keys(pickle.loads(pickle.dumps(data))) == expected


def test_cache_holds_an_exports_images_and_decodes_each_frame_once(results, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    assert len(TubeDataset(results, cache=cache, split="val", val_videos="dogs/b")) == len([*cache.rglob("*.jpg")]) == 3
    TubeDataset(results, cache=cache)
    export_dataset(results, tmp_path / "out", "coco")
    cached, exported = (sorted(path.read_bytes() for path in at.rglob("*.jpg")) for at in (cache, tmp_path / "out"))
    assert cached == exported
    expected = [target for _, target in TubeDataset(results)]
    for module in ("cache", "dataset"):
        monkeypatch.setattr(f"torchtubes.training.{module}.read_frames", lambda *_: pytest.fail("decoded again"))
    data = pickle.loads(pickle.dumps(TubeDataset(results, cache=cache)))
    assert_true_to_pixels(data)
    torch.testing.assert_close([target for _, target in data], expected)
    next(cache.rglob("*.jpg")).write_bytes(b"")
    with pytest.raises(InputError, match=r"\.jpg is missing or damaged"):
        list(data)


def test_cache_gives_no_frame_of_a_video_that_was_replaced(tmp_path):
    results = write_result(tmp_path, "a", tube())
    before, _ = TubeDataset(results, cache=tmp_path / "cache")[0]
    write_result(tmp_path, "a", tube(), tint=120)
    after, _ = TubeDataset(results, cache=tmp_path / "cache")[0]
    assert (after - TubeDataset(results)[0][0]).abs().mean() < 0.02 < (after - before).abs().mean()


def test_changing_a_sample_changes_no_other(results):
    frames = torch.ones(FRAMES, 3, 64, 96, dtype=torch.uint8)
    for data in (TubeDataset(results, dtype=torch.uint8), TubeStream(frames, Replay(), dtype=torch.uint8)):
        image, target = next(iter(data))
        image.zero_(), target["boxes"].zero_(), target["labels"].zero_()
        image, target = next(iter(data))
        assert image.dtype == torch.uint8 and image.any() and target["boxes"].any() and target["labels"].all()


def test_dataset_obeys_the_review_and_splits_as_the_export_does(results, tmp_path):
    write_review(results, {"cats/a": [{"id": 3, "verdict": "reject"}, {"id": 2, "class": "lynx"}]})
    export_dataset(results, tmp_path / "out", "coco", val_fraction=0.5)
    sizes = []
    for split in ("train", "val"):
        data = TubeDataset(results, split=split, val_fraction=0.5)
        coco = json.loads((tmp_path / "out" / f"annotations_{split}.json").read_text())
        assert data.classes == [row["name"] for row in coco["categories"]] == ["lynx", "object"]
        assert [frame for _, frame in keys(data)] == [row["frame_id"] for row in coco["images"]]
        assert torch.cat([t["labels"] for _, t in data]).tolist() == [row["category_id"] for row in coco["annotations"]]
        sizes.append(len(data))
    assert sorted(sizes) == [3, 10]


def test_dataset_refuses_at_once_what_would_fail_later(results, videos):
    for options in ({"split": "val"}, {"val_fraction": 0.2}, {"split": "test", "val_fraction": 0.2}):
        with pytest.raises(InputError, match="split="):
            TubeDataset(results, **options)
    videos[1].unlink()
    with pytest.raises(InputError, match="is missing"):
        TubeDataset(results)
    with pytest.raises(InputError, match="does not exist"):
        TubeStream(videos, Replay())


@pytest.mark.parametrize("options", [{}, {"min_score": 0.8, "class_from_folder": True, "box_details": True}])
def test_stream_gives_the_datasets_samples(results, videos, device, options):
    streamed = list(TubeStream(videos[0].parents[1], Replay(device), **options))
    assert all(value.device.type == device.type for image, target in streamed for value in (image, *target.values()))
    torch.testing.assert_close(streamed, list(TubeDataset(results, **options)), check_device=False)


def test_datasets_and_streams_paint_the_same_regions(tmp_path, device):
    write_result(tmp_path, "a", tube([0, 1]), tube([1], lane=1, score=0.3))
    results = write_result(tmp_path, "b", tube(range(4), lane=1), tube([0, 2]), tint=60)
    saved = list(TubeDataset(results, dtype=torch.uint8))
    streamed = list(TubeStream(tmp_path / "videos", Replay(device), dtype=torch.uint8))
    torch.testing.assert_close(streamed, saved, check_device=False)
    for samples in saved, TubeDataset(results, dtype=torch.uint8, cache=tmp_path / "cache"):
        grey = [(image == GREY).all(0) for image, _ in samples]
        assert [bool(own.any()) for own in grey] == [False, True, False, True, False, False]
        assert grey[1][36:60, 10:26].all() and grey[3][4:28, 10:26].all()


def test_stream_with_the_real_extractor_equals_extracting_then_loading(videos, tmp_path, device):
    extractor = TubeExtractor("offline").to(device)
    extractor(videos[0], stride=2).save(tmp_path / "real" / "a.tubes.json")
    streamed = list(TubeStream(videos[0], extractor, stride=2, min_score=0))
    saved = list(TubeDataset(tmp_path / "real", min_score=0))
    torch.testing.assert_close(streamed, saved, atol=0.01, rtol=0, check_device=False)


@pytest.mark.parametrize("background", [False, True])
def test_stream_leaves_the_callers_state_alone(videos, device, background):
    extractor = Replay(device, draws=not background)

    def state():
        generators = torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device.type == "cuda" else [])
        modes = torch.is_grad_enabled(), torch.is_autocast_enabled(device.type), extractor.training
        return [generator.tolist() for generator in generators], random.getstate(), modes

    with torch.autocast(device.type):
        before = state()
        for image, _ in TubeStream(videos, extractor, shuffle=True, buffer_size=3, background=background):
            assert state() == before
            assert not image.is_inference()
    assert extractor.calls == [(False, False)] * 3


def test_stream_extracts_ahead_and_stops_when_the_loop_is_left(videos):
    begun, finished = threading.Event(), threading.Event()

    def long_video(progress):
        begun.set()
        for _ in range(3000):
            progress(1)
            time.sleep(0.01)
        finished.set()

    extractor = Slow("b", long_video)
    for _ in TubeStream(videos, extractor):
        assert begun.wait(30)
        draw = torch.rand(4)
        break
    assert not finished.is_set() and len(extractor.calls) == 1
    assert "torchtubes-extract" not in [thread.name for thread in threading.enumerate()]
    assert not torch.equal(torch.rand(4), draw)  # the thread has not rewound the loop's random state


def test_an_error_in_the_background_reaches_the_loop(videos):
    with pytest.raises(ZeroDivisionError):
        list(TubeStream(videos, Slow("b", lambda _: 1 / 0)))


def test_stream_shuffles_by_epoch_and_extracts_once(videos):
    extractor = Replay()
    stream = TubeStream(videos, extractor, shuffle=True, buffer_size=4)
    first, second = keys(stream), keys(stream)
    assert first != second and sorted(first) == sorted(second)
    stream.set_epoch(0)
    assert keys(stream) == first
    assert len(extractor.calls) == 3
    assert_true_to_pixels(stream)


def test_stream_workers_share_the_videos(videos):
    stream = TubeStream(videos, Replay(), shuffle=True)
    assert sorted(keys(through_loader(stream, num_workers=2, timeout=60))) == sorted(keys(stream))


def test_stream_skips_a_corrupt_video_but_never_ends_empty_in_silence(videos):
    videos[0].write_bytes(b"not a video")
    stream = TubeStream(videos, Replay())
    with pytest.warns(UserWarning, match=r"a\.mp4"):
        assert keys(stream) == [(1, 2), (1, 4), (1, 6)]
    assert list(stream.failures) == [0]
    with pytest.raises(InputError, match="gave a sample"):
        list(TubeStream(videos[2:], Replay()))


class Together(Replay):
    """Takes lists of up to two videos, and notes the names of each call's."""

    shared_frames = 2 * FRAMES

    def forward(self, videos, **_):
        many = isinstance(videos, list)
        self.calls.append("+".join(Path(video).stem for video in (videos if many else [videos])))
        if many and self.calls[-1] in self.failing:
            raise InputError("One of them is damaged.")
        return [Replay()(video) for video in videos] if many else Replay()(videos)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(("failing", "calls"), [([], ["a+b", "c"]), (["a+b"], ["a+b", "a", "b+c"])])
def test_stream_extracts_short_videos_together_and_alone_if_that_fails(videos, background, failing, calls):
    extractor = Together()
    extractor.failing = failing
    found = [target["boxes"].tolist() for _, target in TubeStream(videos, extractor, background=background)]
    assert extractor.calls == calls
    assert found == [target["boxes"].tolist() for _, target in TubeStream(videos, Replay())]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_examples_in_the_docs_run(results, monkeypatch):
    docs = "".join(
        (Path(__file__).parents[2] / "docs" / page).read_text("utf-8") for page in ("export.md", "training.md")
    )
    monkeypatch.chdir(results.parent)
    monkeypatch.setattr("torchtubes.TubeExtractor", Replay)
    for command in re.findall(r"^torchtubes (export .*)", docs, re.MULTILINE):
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(command))
    trained_on = []
    names = {"detector": lambda images, targets: trained_on.extend(targets)}
    for example in re.findall(r"```python\n(.*?)```", docs, re.DOTALL):
        exec(example, names)
    assert Path("dataset/data.yaml").exists() and names["summary"].frames == 11 and len(trained_on) == 2 * 11


def train_rank(rank, results, videos):
    store = (results / "store").as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2, timeout=timedelta(seconds=60))
    model, seen = nn.parallel.DistributedDataParallel(nn.Linear(4, 1)), {}
    torchtubes.training.order._BLOCK = 3
    # Rank 1 takes longer than the timeout over "b": as its own video, and then as padding.
    slow = Slow("b", lambda _: time.sleep(rank * 1.5 * TIMEOUT_SECONDS))
    saved = TubeDataset(results)
    sources = {
        "dataset": (saved, DistributedSampler(saved)),
        "uneven": (TubeStream(videos, slow), None),
        "one video": (TubeStream(videos[1:2], slow), None),
    }
    for name, (data, sampler) in sources.items():
        for images, targets in DataLoader(data, 2, sampler=sampler, collate_fn=data.collate):
            model(targets[0]["boxes"]).sum().backward()
            seen.setdefault(name, []).extend(keys(zip(images, targets, strict=True)))
        dist.group.WORLD.set_timeout(timedelta(seconds=TIMEOUT_SECONDS))  # once both ranks are warm
    (results / f"{rank}.pickle").write_bytes(pickle.dumps(seen))
    dist.destroy_process_group()


def test_two_ranks_cover_every_sample_in_equal_steps_though_a_video_outlasts_the_timeout(results, videos, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_rank, (results, videos), nprocs=2)
    first, second = (pickle.loads((results / f"{rank}.pickle").read_bytes()) for rank in (0, 1))
    assert {name: (len(first[name]), len(second[name])) for name in first} == {
        "dataset": (6, 6),
        "uneven": (8, 8),
        "one video": (3, 3),
    }
    everything = set(keys(TubeDataset(results)))
    assert {*first["dataset"], *second["dataset"]} == {*first["uneven"], *second["uneven"]} == everything
    assert {video for video, _ in first["uneven"]} == {0}
