import json
from collections import Counter

import numpy as np
import pytest
import torch
from device_check import strict_devices
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import box_iou
from torchvision.transforms.v2.functional import pil_to_tensor

from torchtubes import selective_search
from torchtubes.errors import InputError
from torchtubes.proposals import SelectiveSearch, search
from torchtubes.runtime.hot import Compiler, compiling


def noise(*shape, device="cpu"):
    return torch.randint(256, shape, dtype=torch.uint8, device=device)


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.counts[func] += 1
        return func(*args, **(kwargs or {}))


def test_plain_objects_rank_first_in_source_pixels(device):
    truth = torch.tensor([[40, 60, 200, 260], [380, 30, 560, 150], [300, 220, 360, 330]])
    image = noise(3, 360, 640) // 8 + 100
    for channel, (x1, y1, x2, y2) in enumerate(truth):
        image[channel, y1:y2, x1:x2] += 110
    (boxes,) = selective_search(image[None].to(device))
    assert boxes.device.type == device.type
    assert box_iou(truth, boxes[:20].cpu()).amax(1).min() > 0.85


def test_flow_reveals_an_object_that_colour_hides(device):
    frames, flow = noise(1, 3, 128, 224, device=device) // 8, torch.zeros(1, 2, 32, 56, device=device)
    flow[:, 0, 10:22, 30:38] = 1.5
    flow[0, :, 0, 0] = torch.nan
    truth = torch.tensor([[120.0, 40, 152, 88]], device=device)
    with_flow, without = (SelectiveSearch.for_video()(frames, torch.Generator(), f)[0][0, :3] for f in (flow, None))
    assert box_iou(truth, with_flow).max() > 0.85
    assert box_iou(truth, without).max() < 0.5


def check_boxes(image):
    (boxes,) = selective_search(image[None], max_boxes=50)
    assert boxes.dtype == torch.float32
    assert 1 <= len(boxes) == len(boxes.unique(dim=0)) <= 50
    assert (boxes[:, :2] >= 0).all() and (boxes[:, :2] < boxes[:, 2:]).all()
    assert (boxes[:, 2:] <= torch.tensor([image.shape[2], image.shape[1]])).all()


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([1, 2, 256]))
def test_small_and_flat_images_give_proper_boxes(height, width, levels):
    check_boxes(torch.randint(levels, (3, height, width), dtype=torch.uint8))


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 2), (1, 3001), (999, 7), (333, 517)])
def test_extreme_shapes_give_proper_boxes(shape):
    check_boxes(noise(3, *shape))
    check_boxes(torch.full((3, *shape), 255, dtype=torch.uint8))


def test_no_frames_give_no_lists():
    assert selective_search(noise(0, 3, 20, 20)) == []


def test_boxes_do_not_depend_on_batch_chunks_or_memory_layout(device, monkeypatch):
    frames = noise(3, 3, 37, 251, device=device)
    together = selective_search(frames)
    assert same(together, [selective_search(frame[None])[0] for frame in frames])
    assert same(together, selective_search(frames.contiguous(memory_format=torch.channels_last)))
    monkeypatch.setattr(search, "_CHUNK_PIXELS", 2 * 37 * 251)
    assert same(together, selective_search(frames))


def test_long_batches_are_searched_in_chunks(monkeypatch):
    sizes, planes = [], search.pixel_planes
    monkeypatch.setattr(
        search, "pixel_planes", lambda images, *rest: sizes.append(len(images)) or planes(images, *rest)
    )
    monkeypatch.setattr(search, "_CHUNK_NODES", 2 * 3 * 8 * 8)
    frames, flow = noise(5, 3, 8, 8), torch.randn(5, 2, 4, 4)
    boxes, _ = SelectiveSearch()(frames, torch.Generator(), flow)
    assert sizes == [2, 2, 1]
    assert torch.equal(boxes[4:], SelectiveSearch()(frames[4:], torch.Generator(), flow[4:])[0])


def test_the_seed_alone_decides_and_global_state_is_untouched(device):
    frames = noise(1, 3, 40, 50, device=device)
    state = torch.get_rng_state()
    assert same(selective_search(frames, seed=1), selective_search(frames, seed=np.int64(1)))
    assert not same(selective_search(frames, seed=1), selective_search(frames, seed=2))
    assert torch.equal(state, torch.get_rng_state())


def test_autocast_and_deterministic_mode_change_nothing(device):
    inputs = noise(2, 3, 60, 150, device=device), torch.Generator(device), torch.randn(2, 2, 9, 9, device=device)
    stage = SelectiveSearch.for_video()
    expected = stage(*inputs)
    with torch.autocast(device.type, dtype=torch.bfloat16):
        assert same(expected, stage(*inputs))
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        assert same(expected, stage(*inputs))
    finally:
        torch.use_deterministic_algorithms(before)


def test_every_tensor_is_made_on_the_frames_device():
    frames, flow = noise(2, 3, 30, 300), torch.randn(2, 2, 5, 5)
    with strict_devices():
        listed = selective_search(frames)
        boxes, _ = SelectiveSearch.for_video()(frames, torch.Generator(), flow)
    assert listed[0].device.type == boxes.device.type == "cpu"


def test_a_video_batch_takes_few_operations_and_never_reads_a_value():
    # Meta tensors have no values, so a synchronisation or a shape that depends on content raises.
    frames, flow = noise(64, 3, 256, 448, device="meta"), torch.empty(64, 2, 128, 224, device="meta")
    with pytest.MonkeyPatch.context() as patch, Operations() as operations:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.no_grad())  # it refuses the meta device
        boxes, _ = SelectiveSearch.for_video()(frames, torch.Generator(), flow)
    assert boxes.shape == (64, 300, 4)
    assert operations.counts.total() < 4000


def test_hot_functions_compile_whole_and_once(device):
    stage, compiler = (
        SelectiveSearch(spaces=("lab", "hsv", "rgi"), scales=(4,), max_boxes=8),
        Compiler(backend="aot_eager"),
    )
    frames, flow = noise(2, 3, 4, 4, device=device), torch.randn(2, 2, 3, 3, device=device)
    for images, stance in ((frames, "default"), (frames // 64, "fail_on_recompile")):
        with compiling(compiler), torch.compiler.set_stance(stance):
            compiled = stage(images, torch.Generator(), flow)
        assert same(compiled, stage(images, torch.Generator(), flow))
    assert len(compiler.compiled) == 9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: selective_search(np.zeros((1, 3, 8, 8), np.uint8)), "got ndarray"),
        (lambda: selective_search(noise(3, 8, 8)), r"image\[None\]"),
        (lambda: selective_search(noise(1, 8, 8, 3)), r"got \[1, 8, 8, 3\]"),
        (lambda: selective_search(noise(1, 3, 0, 8)), "at least 1"),
        (lambda: selective_search(torch.rand(1, 3, 8, 8)), "uint8, got torch.float32"),
        (lambda: selective_search(noise(1, 3, 8, 8), max_boxes=0), "max_boxes"),
        (lambda: selective_search(noise(1, 3, 8, 8), seed=None), "seed"),
        (lambda: SelectiveSearch(size=0.5), "size"),
        (lambda: SelectiveSearch(spaces=("yuv",)), "lab, hsv"),
        (lambda: SelectiveSearch(scales=100), "scales"),
        (lambda: SelectiveSearch(scales=(0,)), "scales"),
        (lambda: SelectiveSearch()(noise(2, 3, 8, 8), torch.Generator(), torch.zeros(1, 2, 8, 8)), "one per frame"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_quality_on_real_images(shared_data):
    best = []
    for name, truth in json.loads((shared_data / "voc" / "boxes.json").read_text()).items():
        (boxes,) = selective_search(pil_to_tensor(Image.open(shared_data / "voc" / name))[None])
        best.append(box_iou(torch.tensor(truth), boxes).amax(1))
    assert torch.cat(best).mean() >= 0.79
    assert (torch.cat(best) >= 0.5).float().mean() >= 0.94
