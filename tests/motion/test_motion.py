import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kornia.geometry import transform_points
from torchvision.models.optical_flow import raft_large, raft_small

from torchtubes.demo.scene import SceneObject, make_scene
from torchtubes.io.video import open_video
from torchtubes.motion.camera import camera_flow, camera_poses, fit_homographies
from torchtubes.motion.change import find_cuts, largest_shift
from torchtubes.motion.inverse_search import InverseSearchFlow
from torchtubes.motion.raft import RaftFlow
from torchtubes.motion.tracks import STEPS, track_votes
from torchtubes.ops.images import sample


def still_scene(**options):
    return make_scene([], **{"length": 2, "width": 192, "height": 128} | options).frames


@pytest.mark.parametrize("pan", [(0.4, 0.0), (-3.0, 1.5), (14.0, -6.0)])
def test_inverse_search_recovers_a_pan_both_ways(pan, device):
    forward, backward = InverseSearchFlow()(still_scene(pan=pan).to(device))
    expected = torch.tensor(pan, device=device)[:, None, None]
    assert forward.shape == (1, 2, 64, 96)
    assert (forward[0] + expected)[:, 10:-10, 10:-10].norm(dim=0).mean() < 0.2
    assert (backward[0] - expected)[:, 10:-10, 10:-10].norm(dim=0).mean() < 0.2


def test_inverse_search_separates_an_object_from_the_pan(device):
    moving = SceneObject(path=((0.5, 0.5), (0.5 + 6 / 192, 0.5)), size=(0.4, 0.4))
    frames = make_scene([moving], length=2, width=192, height=128, pan=(2, 0)).frames
    flow = InverseSearchFlow()(frames.to(device))[0][0, 0]
    assert (flow[26:38, 42:54] - 6).abs().mean() < 0.3
    assert (flow[:, 5:28] + 2).abs().mean() < 0.3


def test_inverse_search_on_rubber_whale(shared_data):
    frames = next(open_video(shared_data / "flow").chunks(2)).frames
    truth = torch.from_numpy(np.fromfile(shared_data / "flow" / "flow10.flo", np.float32)[3:].reshape(388, 584, 2))
    flow = F.interpolate(InverseSearchFlow()(frames)[0], scale_factor=2.0, mode="bilinear")[0].permute(1, 2, 0)
    assert (flow - truth).norm(dim=2)[(truth.abs() < 1e9).all(2)].mean() <= 0.45


@pytest.mark.parametrize("build", [raft_small, raft_large])
def test_raft_over_a_sequence_matches_torchvision_on_each_pair(build, device):
    network, frames = build().eval().to(device), still_scene(length=3, width=144).to(device)
    images = frames / 127.5 - 1
    with torch.no_grad():
        expected = network(torch.cat([images[:-1], images[1:]]), torch.cat([images[1:], images[:-1]]), 2)[-1]
    stage = RaftFlow(network, updates=2, sharpen=False)
    stage.precision = torch.float32
    found = torch.cat(stage(frames))
    # RAFT-small's stock upsampling aligns corners, so the two grids agree only at their corners.
    corners = (..., [0, 0, -1, -1], [0, -1, 0, -1])
    expected = expected if build is raft_small else F.avg_pool2d(expected, 2)
    assert expected.abs().mean() > 0.1
    torch.testing.assert_close(found[corners], expected[corners], atol=0.05, rtol=0.02)


def test_raft_gives_the_same_forward_flow_without_the_backward():
    network, frames = raft_small().eval(), still_scene(length=3, width=144)
    [forward] = RaftFlow(network, updates=1, backward=False)(frames)
    torch.testing.assert_close(forward, RaftFlow(network, updates=1)(frames)[0], atol=0.01, rtol=0)


def test_homographies_survive_outliers_and_flag_failures(device):
    truth = torch.eye(3) + torch.randn(4, 3, 3) * torch.tensor([[0.02, 0.02, 5], [0.02, 0.02, 5], [2e-5, 2e-5, 0]])
    source = torch.rand(4, 300, 2) * torch.tensor([448, 256])
    exact = transform_points(truth, source)
    target, weights = exact + 0.2 * torch.randn_like(exact), torch.ones(4, 300)
    target[1, :120] += 7  # a large object
    target[2] = torch.rand(300, 2) * 256
    weights[3, 20:] = 0
    parts = [part.to(device) for part in (source, target, weights)]
    found, valid = fit_homographies(*parts, torch.Generator())
    assert valid.tolist() == [True, True, False, False]
    assert (transform_points(found[:2].cpu(), source[:2]) - exact[:2]).norm(dim=2).mean() < 0.15
    assert torch.equal(found[2:].cpu(), torch.eye(3).expand(2, 3, 3))
    alone, _ = fit_homographies(*(part[1:2] for part in parts), torch.Generator())
    torch.testing.assert_close(alone[0], found[1], atol=1e-3, rtol=1e-3)


def test_poses_chain_the_cameras(device):
    cameras = torch.eye(3) + 0.01 * torch.randn(10, 3, 3)
    expected = [torch.eye(3).double()]
    for camera in cameras.double():
        expected.append(camera @ expected[-1])
    torch.testing.assert_close(camera_poses(cameras.to(device)).cpu(), torch.stack(expected))


def votes_one_track_at_a_time(flow, shift, spacing):
    """Improved dense trajectories under a camera that moves the scene by ``shift`` in every frame."""
    pairs, height, width = len(flow), 2 * flow.shape[2], 2 * flow.shape[3]
    held, votes = set(), [[] for _ in range(pairs)]
    for start, row, column in np.ndindex(pairs, height // spacing, width // spacing):
        if (start, row, column) in held:
            continue
        path = [(torch.tensor([column, row]) + 0.5) * spacing - 0.5]
        for field in flow[start : start + STEPS]:
            path.append(path[-1] + sample(field[None], *((path[-1] + 0.5) / 2 - 0.5).view(2, 1, 1, 1)).flatten())
        path = torch.stack(path)
        inside = ((path >= 0) & (path <= torch.tensor([width - 1, height - 1]))).all(1)
        for age in range(1, min(STEPS, len(path))):
            if inside[age]:
                held.add((start + age, *((path[age] + 0.5) // spacing).long().flip(0).tolist()))
        residual = F.pad(path.diff(dim=0) - shift, (0, 0, 1, STEPS + 1 - len(path)))
        static = (residual.cumsum(0).std(0, correction=0) < 3**0.5).all()
        if inside.all() and not static and residual.norm(dim=1).max() > 1:
            for age in range(len(path) - 1):
                votes[start + age].append(torch.cat([path[age], path[age + 1]]) + 0.5)
    return votes


def test_tracks_match_a_loop_and_keep_an_object_that_the_camera_follows(device):
    shift = torch.tensor([-1.3, 0.1])
    flow = shift.view(1, 2, 1, 1).repeat(18, 1, 16, 24)
    flow[:, :, 4:12, 6:16] = 0.03 * torch.randn(18, 2, 8, 10)  # still in the picture
    cameras = torch.eye(3).repeat(18, 1, 1)
    cameras[:, :2, 2] = shift
    votes = track_votes(flow.to(device), cameras.to(device), torch.ones(18, 1, 16, 24, device=device), 4, 5)
    expected = votes_one_track_at_a_time(flow, shift, 4)
    assert len(expected[0]) >= 20
    for sources, targets, cast, reference in zip(*votes, expected, strict=True):
        found = torch.cat([sources, targets], 1)[cast].cpu()
        assert len(found) == len(reference)
        assert all((found - vote).norm(dim=1).min() < 1e-3 for vote in reference)


@pytest.mark.parametrize(
    ("steps", "kept"), [([2.0] * 15, True), ([12.0] * 15, False), ([25.0] + [0.2] * 14, False), ([0.9] * 15, False)]
)
def test_erratic_jumping_and_camera_like_tracks_are_pruned(steps, kept):
    flow = torch.zeros(15, 2, 10, 120)
    flow[:, 0] = torch.tensor(steps)[:, None, None]
    votes = track_votes(flow, torch.eye(3).repeat(15, 1, 1), torch.ones(15, 1, 10, 120), 5, 8)
    assert bool(votes.cast[0].any()) == kept


def test_camera_flow_is_in_frame_pixels():
    zoom = torch.diag(torch.tensor([1.1, 1.1, 1.0]))[None]
    assert camera_flow(zoom, torch.empty(8, 8), 4)[0, :, 2, 5].tolist() == pytest.approx([2.15, 0.95], abs=1e-5)


@pytest.mark.parametrize("bars", [0, 14])
def test_a_cut_is_found_but_a_flash_or_a_fast_pan_is_none(bars, device):
    frames = torch.cat([still_scene(length=3, pan=(9, 2)), still_scene(length=2, seed=1)])
    frames[1] = (frames[1] * 1.5).clamp(max=255)
    frames[:, :, :bars] = frames[:, :, 128 - bars :] = 0
    frames = frames.to(device)
    assert find_cuts(frames).tolist() == [False, False, True, False]


def test_a_jolt_that_blurs_the_picture_is_no_cut(device):
    generator = torch.Generator().manual_seed(0)
    layout = F.interpolate(torch.rand(1, 3, 12, 18, generator=generator), (288, 432), mode="bicubic")
    grain = F.interpolate(torch.rand(1, 1, 72, 108, generator=generator), (288, 432))
    scene = 20 + 100 * layout + 100 * grain
    jolted = F.avg_pool2d(scene, 15, 1, 7, count_include_pad=False)
    frames = torch.cat([scene[..., :384], jolted[..., 32:416], scene[..., :384].flip(2)]).byte()
    assert find_cuts(frames.to(device)).tolist() == [False, True]


def test_a_plain_pan_needs_no_flow_to_show_that_it_is_no_cut(monkeypatch):
    monkeypatch.delattr("torchtubes.motion.change.InverseSearchFlow")
    assert not find_cuts(still_scene(length=3, pan=(9, 2))).any()


def test_the_largest_shift_tells_noise_from_slow_and_fast_motion():
    noisy, slow, fast = (
        float(largest_shift(still_scene(pan=(speed, 0), noise=noise))) for speed, noise in ((0, 2), (0.6, 0), (5, 0))
    )
    assert noisy < 0.25 < slow < 1
    assert fast > 4
