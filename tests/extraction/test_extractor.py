"""What the extractor promises to the program that calls it."""

import copy
import threading

import pytest
import torch
from device_check import strict_devices
from small_clips import assert_same_tubes, clip

import torchtubes
from torchtubes import TubeExtractor
from torchtubes.appearance.handcrafted import HogColourFeatures
from torchtubes.demo.scene import make_scene
from torchtubes.errors import InputError, NotFiniteError
from torchtubes.motion.inverse_search import InverseSearchFlow
from torchtubes.proposals import SelectiveSearch
from torchtubes.runtime.precision import Network
from torchtubes.streaming.feed import working_size
from torchtubes.streaming.window import Windowing, WindowTubes


@pytest.fixture(scope="module", params=["default", "paper"])
def extractor(request, untrained_weights):
    return TubeExtractor(request.param, weights=untrained_weights)


def test_the_same_seed_gives_the_same_tubes_whatever_the_callers_state(extractor, device):
    extractor, frames = copy.deepcopy(extractor).to(device), clip().to(device)
    torch.use_deterministic_algorithms(True)
    try:
        plain = extractor(frames)
        torch.manual_seed(5)
        state = torch.get_rng_state()
        with torch.autocast(device.type, torch.bfloat16), torch.inference_mode():
            assert_same_tubes(extractor(frames), plain)
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(torch.get_rng_state(), state)
    assert plain.boxes.device.type == device.type
    assert plain.boxes.dtype == torch.float32
    assert not plain.boxes.requires_grad


def test_every_tensor_is_made_on_the_frames_device(extractor):
    frames = clip(14)
    frames[:, :, :6] = frames[:, :, -6:] = 0
    windowed = copy.deepcopy(extractor)
    windowed.method.windowing = Windowing(10, min(4, extractor.method.windowing.overlap), 0.0)
    with strict_devices():
        tubes = windowed(frames)
    assert tubes.keep.any()


def test_a_parents_train_changes_nothing(untrained_weights):
    state = torch.get_rng_state()
    parent = torch.nn.ModuleList([TubeExtractor(weights=untrained_weights)]).train()
    assert not any(module.training for module in parent[0].modules())
    assert [parameter.requires_grad for parameter in parent.parameters()].count(True) == 0
    assert torch.equal(torch.get_rng_state(), state)


def test_a_list_gives_the_tubes_of_single_calls(device):
    extractor, clips = TubeExtractor("offline").to(device), [clip(10), clip(7, seed=1), clip(9, width=96)]
    for together, frames in zip(extractor(clips), clips, strict=True):
        assert_same_tubes(together, extractor(frames), pixels=0.5)
    assert extractor([]) == []


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_short_clips_and_shots_share_batches_and_keep_their_own_tubes(preset, untrained_weights, device):
    extractor = TubeExtractor(preset, flow="inverse-search", features="hog", weights=untrained_weights).to(device)
    extractor.chunk_frames, lengths = 32, []
    extractor.flow.register_forward_pre_hook(lambda _, inputs: lengths.append(len(inputs[0])))
    two_shots = torch.cat([clip(6, seed=1), 255 - clip(5, seed=2).flip(2)])
    clips = [clip(8), two_shots, clip(7, width=96)]
    together = extractor(clips)
    assert sorted(lengths) == [7, 8 + 6 + 5]  # the last clip has another working size
    for tubes, frames in zip(together, clips, strict=True):
        assert_same_tubes(tubes, extractor(frames, explain=lambda _: None), pixels=0.5)  # which shares nothing


def test_grey_frames_may_be_an_expanded_view(device):
    extractor, frames = TubeExtractor("offline").to(device), clip()[:, :1].expand(-1, 3, -1, -1)
    assert_same_tubes(extractor(frames), extractor(frames.contiguous()), pixels=0.5)


def test_the_chunk_size_follows_the_budget_and_does_not_shape_tubes():
    small, large = TubeExtractor("offline", memory_budget_gb=0.1), TubeExtractor("offline")
    assert (small.chunk, large.chunk) == (1, 4)
    assert small.describe() == large.describe()
    assert_same_tubes(small(clip()), large(clip()), pixels=0.5)


def test_on_a_gpu_only_the_stages_known_to_be_light_take_a_whole_window(monkeypatch):
    monkeypatch.setattr(TubeExtractor, "device", torch.device("cuda"))
    assert (TubeExtractor("offline").chunk, TubeExtractor("offline", memory_budget_gb=1).chunk) == (192, 50)
    assert TubeExtractor("offline", proposals=torch.nn.Identity()).chunk == 32
    assert TubeExtractor("offline").compile().chunk == 32


def test_batches_are_shared_only_on_a_gpu_and_by_our_own_code(monkeypatch):
    assert TubeExtractor("offline").shared_frames == 0
    monkeypatch.setattr(TubeExtractor, "device", torch.device("cuda"))
    assert TubeExtractor("offline").shared_frames == 192
    assert TubeExtractor("offline", flow=InverseSearchFlow()).shared_frames == 0
    for method in (torchtubes.Method(), torchtubes.DefaultMethod(linking=print)):
        assert TubeExtractor("offline", method=method).shared_frames == 0


def test_a_flow_of_unknown_size_keeps_to_the_budget_in_a_larger_chunk():
    flow, lengths = torch.nn.Sequential(TubeExtractor("offline").flow), []
    flow.register_forward_pre_hook(lambda _, inputs: lengths.append(len(inputs[0])))
    extractor = TubeExtractor("offline", flow=flow, memory_budget_gb=0.2)
    extractor.chunk_frames = 192
    extractor(clip()[:6])
    assert lengths == [3, 3, 2]


def test_boxes_are_in_source_pixels_and_frames_in_source_numbers():
    frames, truth = make_scene(length=24, width=640, height=400, pan=(1, 0))
    done = []
    tubes = torchtubes.extract(frames[:16], preset="offline", stride=2, progress=done.append)
    assert tubes.frames.tolist() == list(range(0, 16, 2))
    assert (tubes.video.frames, tubes.video.width, tubes.settings["stride"], sum(done)) == (16, 640, 2, 8)
    assert (tubes.boxes[:2, 4, None] - truth.boxes[:, 8]).abs().amax(2).amin(0).max() < 10


def test_stages_can_be_passed_in():
    calls = []

    class Spy(HogColourFeatures):
        def forward(self, frames, boxes):
            calls.append(len(frames))
            return super().forward(frames, boxes)

    tubes = TubeExtractor("paper", flow="inverse-search", features=Spy())(clip(6))
    assert sum(calls) == 6
    assert tubes.settings["features"] == "Spy"


@pytest.mark.parametrize("preset", ["offline", "paper"])
def test_the_shortest_clips(preset):
    extractor = TubeExtractor(preset, flow="inverse-search", features="hog")
    with pytest.warns(UserWarning, match="motion needs two frames"):
        assert len(extractor(clip()[:1])) == 0
    assert [extractor(clip()[:length]).boxes.shape[1] for length in (2, 3)] == [2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "fast"}, "preset 'fast'.*default, paper, offline"),
        ({"flow": "farneback"}, "flow 'farneback'"),
        ({"features": "vgg"}, "timm:NAME"),
        ({"appearance": "clip"}, "dinov2-small, none"),
        ({"crops": "warped"}, "need a network"),
        ({"device": "cuda:99"}, "--device cpu"),
        ({"device": "gpu"}, "Unknown device"),
    ],
)
def test_bad_options_name_the_remedy(options, message):
    with pytest.raises(InputError, match=message):
        torchtubes.extract(clip(2), **{"preset": "offline"} | options)


@pytest.mark.parametrize("change", [lambda x: x.float(), lambda x: x.permute(0, 2, 3, 1), lambda x: x[0]])
def test_bad_tensors_are_refused(change):
    with pytest.raises(InputError, match=r"uint8|\[T, 3, H, W\]"):
        torchtubes.extract(change(clip(2)), preset="offline")


def test_frames_count_as_done_after_their_window_and_not_when_they_are_read():
    events = []
    TubeExtractor("offline")(clip(6), progress=events.append, explain=lambda _: events.append("window"))
    assert events == ["window", 6]


def test_a_failure_leaves_no_decoding_thread():
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        TubeExtractor("offline")([clip(3), clip(3)], progress=interrupt)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("torchtubes-decode")]


@pytest.mark.parametrize("size", [(16, 16), (2160, 3840), (1920, 1080), (16, 8192)])
def test_working_sizes_suit_raft_and_are_bounded(size):
    height, width = working_size(*size)
    assert height % 16 == width % 16 == 0
    assert min(height, width) >= 128
    assert height * width <= 1.1 * 448 * 256


def test_ordinary_videos_share_six_working_sizes_and_are_stretched_by_under_a_fifth():
    videos = [(height, width) for height in (180, 480, 2160) for width in range(height, int(3.7 * height), 7)]
    sizes = [working_size(*video) for video in videos]
    assert len(set(sizes)) == 6
    assert all(1 / 1.2 < w / h * height / width < 1.2 for (h, w), (height, width) in zip(sizes, videos, strict=True))
    assert [working_size(*video[::-1])[::-1] for video in videos] == sizes


def test_a_changed_stage_or_setting_is_used_and_recorded():
    def doubt_all(terms, witness):
        return -terms["bias"]

    method = torchtubes.DefaultMethod(torchtubes.DefaultSettings(max_splits=1), scoring=doubt_all)
    tubes = TubeExtractor("offline", method=method)(clip(pan=0))
    assert tubes.scores.unique().tolist() == pytest.approx([0.269], abs=0.001)
    assert tubes.settings["method"]["settings"]["max_splits"] == 1
    assert tubes.settings["method"]["stages"]["scoring"] == "doubt_all"


def test_a_method_of_ones_own_gets_windows_and_a_memory_for_each_shot():
    class Counting(torchtubes.Method):
        windowing = Windowing(frames=4, overlap=0, max_skip_seconds=0)

        def forward(self, window, stages, memory):
            memory["windows"] = memory.get("windows", 0) + 1
            length = len(window.frames)
            boxes = torch.tensor([0.0, 0, 8, 8]).expand(1, length, 4)
            ones = torch.ones(1, length)
            return WindowTubes(boxes, ones.bool(), ones, torch.tensor([memory["windows"] / 10]))

    results = TubeExtractor("offline", method=Counting())([clip(12, pan=0), clip(4, pan=0)])
    assert [tubes.scores.tolist() for tubes in results] == [pytest.approx([0.3, 0.2, 0.1]), pytest.approx([0.1])]
    assert results[0].settings["method"] == {"name": "Counting"}


def test_an_explanation_holds_the_steps_behind_the_tubes():
    seen = []
    tubes = TubeExtractor("offline")(clip(), explain=seen.append)
    assert [step.evidence.witness for step in seen] == ["flow"]
    flow = seen[0]
    assert flow.indices == list(range(10))
    assert flow.evidence.cameras[:, 0, 2].tolist() == pytest.approx([-2.4] * 9, abs=0.2)
    assert flow.tubes.scores.max() == pytest.approx(float(tubes.scores[0]))
    assert flow.terms["quality"].shape == flow.tubes.scores.shape


def test_a_fixed_camera_needs_no_flow_and_makes_its_tensors_on_the_frames_device():
    class NoFlow(torch.nn.Module):
        def forward(self, frames):
            raise AssertionError("flow was computed")

    frames = make_scene(length=20, width=128, height=72, pan=(0, 0)).frames
    method = torchtubes.DefaultMethod(torchtubes.DefaultSettings(window_frames=14, overlap_frames=7))
    extractor = TubeExtractor("offline", method=method, flow=NoFlow())
    with strict_devices():
        assert int(extractor(frames).keep.sum()) == 2


@pytest.mark.parametrize("stage", ["flow", "features"])
def test_a_stage_that_overflows_is_redone_in_float32_or_fails_by_name(stage):
    class Overflowing(Network):
        def __init__(self, even_in_float32):
            super().__init__()
            self.inner = InverseSearchFlow() if stage == "flow" else HogColourFeatures()
            self.always = even_in_float32

        def forward(self, *inputs):
            result = self.inner(*inputs)
            if self.always or self.precision != torch.float32:
                result[0][0, 0] = torch.nan if stage == "flow" else torch.inf
            return result

    def extract(**change):
        search = SelectiveSearch(size=64, spaces=["lab"], scales=[32], max_boxes=50)
        options = {"flow": "inverse-search", "features": "hog", "proposals": search, "precision": torch.float16}
        return TubeExtractor("paper", **options | change)(clip(5))

    redone = extract(**{stage: Overflowing(False)})
    assert len(redone) > 0
    assert torch.equal(redone.boxes, extract().boxes)
    with pytest.raises(NotFiniteError, match=f"In .*, the {stage} stage"):
        extract(**{stage: Overflowing(True)})
