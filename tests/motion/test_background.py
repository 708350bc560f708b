"""The stages that see through a fixed or a travelling camera."""

import pytest
import torch

from torchtubes.demo.scene import make_scene
from torchtubes.motion.background import estimate_background, relight
from torchtubes.motion.parallax import scenery
from torchtubes.motion.shake import align, fine_detail, resample
from torchtubes.ops.images import pixel_grid


@pytest.fixture(scope="module")
def empty():
    return make_scene([], length=1, width=128, height=96).frames / 255


def test_an_object_that_rests_in_most_samples_stays_out_of_the_background(empty, device):
    samples = empty.repeat(18, 1, 1, 1)
    samples[4:, :, 30:60, 40:70] = 0.95
    for index in range(18):
        samples[index, :, 70:90, 5 * index : 5 * index + 20] = 0.0
    background = estimate_background(samples.to(device))
    assert (background.image.cpu() - empty).abs().max() < 0.05
    assert background.spread.max() < 0.02


def test_the_earlier_background_shows_what_an_object_hides_throughout_and_not_what_has_left(empty):
    samples, earlier = empty.repeat(6, 1, 1, 1), empty.clone()
    samples[..., 30:60, 20:50] = earlier[..., 30:60, 80:110] = 0.95
    assert (estimate_background(samples, earlier).image - empty).abs().max() < 0.05


def test_the_spread_is_wide_only_where_the_scene_flickers(empty):
    samples = empty.repeat(16, 1, 1, 1)
    samples[..., :32] += 0.1 * torch.randn(16, 1, 96, 32)
    spread = estimate_background(samples).spread[0, 0]
    assert spread[:, :28].mean() == pytest.approx(0.1, abs=0.02)
    assert spread[:, 40:].max() < 0.01


def test_relighting_undoes_a_gradient_of_light_and_leaves_an_object(empty):
    lit = (empty + 0.05) * torch.linspace(0.6, 0.75, 128) - 0.05
    lit[..., 30:60, 40:70] = 0.0
    relit, level = relight(lit, empty)
    error = (relit - empty).abs().mean(1)[0]
    assert error[30:60, 40:70].mean() > 0.3
    assert error[64:].mean() < 0.02
    assert float(level.exp()) == pytest.approx(0.67, abs=0.03)


def test_a_wall_that_brightens_more_than_the_rest_in_sunshine_is_learnt(empty):
    sun = torch.tensor([1.0, 1.3] * 6).view(-1, 1, 1, 1)
    samples = 0.6 * empty * sun
    samples[..., 20:50, 40:70] *= sun
    background = estimate_background(samples)
    torch.testing.assert_close(estimate_background(samples, chunk=5), background)
    relit, levels = relight(samples, background.image)
    assert (relit - background.image).abs()[..., 20:50, 40:70].mean() > 0.03
    assert (relit - levels * background.response - background.image).abs()[..., 20:50, 40:70].mean() < 0.012


def test_alignment_recovers_a_shake_and_knows_another_view(empty, device):
    shakes = torch.tensor([[[1, 0, 0], [0, 1, 0], [0, 0, 1]], [[1, 0.01, 5.3], [-0.01, 1, -2.6], [0, 0, 1]]])
    other = make_scene([], length=1, width=128, height=96, seed=1).frames.float()
    details = fine_detail(torch.cat([resample(255 * empty, shakes)[0], other]).to(device))
    poses, agreeing, differing = (part.cpu() for part in align(details, details[:1]))
    torch.testing.assert_close(poses[:2] @ shakes, torch.eye(3).expand(2, 3, 3), atol=0.3, rtol=0)
    assert (agreeing > differing).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("depth", "motion", "is_scenery"),
    [(1.0, (3.0, 0.0), True), (1.0, (-3.0, 0.0), False), (1.0, (2.0, 2.0), False), (0.0, (3.0, 0.0), False)],
    ids=["a near post", "followed", "across the camera's path", "before a flat scene"],
)
def test_only_what_moves_as_a_near_part_of_a_deep_scene_is_scenery(depth, motion, is_scenery, device):
    residual, weights = torch.zeros(1, 2, 32, 48), torch.ones(1, 1, 32, 48)
    residual[0, 0] = depth * (pixel_grid(residual)[1] / 16 - 1)
    residual[0, :, 8:20, 20:28], weights[..., 8:20, 20:28] = torch.tensor(motion)[:, None, None], 0
    flow = residual + torch.tensor([3.0, 0.0])[:, None, None]
    found = scenery(*(part.to(device) for part in (residual, flow, weights)))[..., 8:20, 20:28]
    assert float(found.mean()) == pytest.approx(float(is_scenery), abs=0.1)
