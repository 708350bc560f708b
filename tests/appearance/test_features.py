import pytest
import torch
from torchvision.models import alexnet
from torchvision.ops import roi_align
from torchvision.transforms.v2.functional import normalize

from torchtubes.appearance.handcrafted import HogColourFeatures
from torchtubes.appearance.networks import AlexNetFeatures, TimmFeatures
from torchtubes.appearance.pooling import pool_boxes, warp_crops
from torchtubes.demo.scene import make_scene


@pytest.fixture(scope="module")
def network():
    return alexnet().eval()


def test_pooling_is_roi_align_frame_by_frame(device):
    maps, corners = torch.rand(2, 3, 9, 12, device=device), 50 * torch.rand(2, 4, 2, device=device)
    boxes = torch.cat([corners, corners + 30], 2)
    expected = roi_align(maps, list(boxes), 3, 1 / 8, 2, aligned=True)
    torch.testing.assert_close(pool_boxes(maps, boxes, 1 / 8, 3), expected.view(2, 4, -1))


def test_crops_have_sixteen_pixels_of_context_and_zeros_outside():
    image = torch.rand(1, 3, 240, 260)
    crops = warp_crops(image, torch.tensor([[[26.0, 21, 221, 216], [0, 0, 195, 195]]]), 227)
    torch.testing.assert_close(crops[0], image[0, :, 5:232, 10:237], atol=1e-3, rtol=0)
    assert crops[1, :, :15].abs().max() == 0


def test_warped_features_are_fc7_of_the_stock_network(network):
    frame = torch.randint(0, 256, (1, 3, 227, 227), dtype=torch.uint8)
    image = normalize(frame / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    expected = network.classifier[:-1](network.avgpool(network.features(image)).flatten(1))
    found = AlexNetFeatures(network, warped=True)(frame, torch.tensor([[[16.0, 16, 211, 211]]]))
    torch.testing.assert_close(found[0], expected, atol=1e-4, rtol=1e-3)


def assert_tells_objects_apart(stage, device):
    """Each object's box in a later frame is nearest to its own box in the first."""
    frames, truth = make_scene(length=4, width=256, height=160)
    features = stage.to(device)(frames[:2].to(device), truth.boxes.transpose(0, 1)[:2].to(device))
    assert features.dtype == torch.float32
    assert torch.cdist(features[0], features[1]).argmin(1).tolist() == [0, 1]


def test_shared_alexnet_features_tell_objects_apart(network, device):
    assert_tells_objects_apart(AlexNetFeatures(network), device)
    network.cpu()


def test_hog_and_colour_tell_objects_apart(device):
    assert_tells_objects_apart(HogColourFeatures(), device)


@pytest.mark.parametrize("warped", [False, True])
@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_timm_backbones_of_every_layout_tell_objects_apart(name, warped):
    timm = pytest.importorskip("timm")
    assert_tells_objects_apart(TimmFeatures(timm.create_model(name, num_classes=0), warped=warped), "cpu")
