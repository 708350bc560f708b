import pickle
from dataclasses import replace

import pytest
import torch
from made_results import HEIGHT, WIDTH, make_tubes, tube
from red_segmenter import LENGTH, overlap, ring, use_red_segmenter, write_rings
from torch import nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.models.detection.mask_rcnn import MaskRCNNPredictor
from torchvision.ops import MultiScaleRoIAlign
from torchvision.transforms import v2

from torchtubes import TubeDataset, Tubes, TubeStream
from torchtubes.io.video import open_video


@pytest.fixture(autouse=True)
def segmenter(monkeypatch):
    return use_red_segmenter(monkeypatch)


class Gives(nn.Module):
    def __init__(self, tubes, device="cpu"):
        super().__init__()
        self.tubes, self.device = tubes, torch.device(device)

    def forward(self, video, **_):
        return self.tubes


def small_mask_rcnn():
    backbone, pool = nn.Conv2d(3, 4, 8, 8), MultiScaleRoIAlign(["0"], 2, 1)
    backbone.out_channels = 4
    parts = {"box_roi_pool": pool, "mask_roi_pool": pool, "mask_head": nn.Identity()}
    parts |= {
        "rpn_anchor_generator": AnchorGenerator(((16,),), ((1.5,),)),
        "mask_predictor": MaskRCNNPredictor(4, 4, 2),
    }
    model = MaskRCNN(backbone, min_size=HEIGHT, box_predictor=FastRCNNPredictor(1024, 2), **parts)
    return model.train()


def test_masks_follow_transforms_are_cached_and_train_mask_rcnn(tmp_path, segmenter):
    options = {"transforms": v2.RandomHorizontalFlip(1), "masks": True, "cache": tmp_path / "cache"}
    TubeDataset(results := write_rings(tmp_path), **options)
    data = pickle.loads(pickle.dumps(TubeDataset(results, **options)))
    assert segmenter.images == 1 and "masks" not in TubeDataset(results)[0][1]
    images, targets = data.collate([data[frame] for frame in range(LENGTH)])
    for frame, target in enumerate(targets):
        assert all(overlap(target["masks"][lane].flip(1), ring(frame, lane)) > 0.9 for lane in (0, 1))
    assert 0 < small_mask_rcnn()(images, targets)["loss_mask"] < 10


def test_a_stream_gives_the_datasets_masks_once_for_all_epochs(tmp_path, segmenter, device):
    tubes = Tubes.load((results := write_rings(tmp_path)) / "a.tubes.json")
    live = TubeStream(tubes.video.path, Gives(tubes, device), masks=True)
    epochs = [[target["masks"] for _, target in live] for _ in range(2)]
    assert segmenter.images == 1 and epochs[0][0].device.type == device.type
    expected = [target["masks"].tolist() for _, target in TubeDataset(results, masks=True, device=device)]
    assert [[masks.tolist() for masks in epoch] for epoch in epochs] == [expected] * 2


def test_a_background_image_has_no_masks():
    frames = torch.zeros(4, 3, HEIGHT, WIDTH, dtype=torch.uint8)
    tubes = make_tubes(tube([0], box=[0, 4, 16, 28]), frames=range(4), video=replace(open_video(frames).info, fps=1))
    images, targets = zip(*TubeStream(frames, Gives(tubes), masks=True, background_fraction=0.5), strict=True)
    assert [target["masks"].shape for target in targets] == [(1, HEIGHT, WIDTH), (0, HEIGHT, WIDTH)]
    assert small_mask_rcnn()(images, targets)["loss_mask"].isfinite()
