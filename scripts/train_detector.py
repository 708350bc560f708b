"""Trains a small detector on tubes, from saved results or straight from videos.

python scripts/train_detector.py --results results/
python scripts/train_detector.py --videos videos/*.mp4
"""

import argparse

import timm
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOS, FCOSHead
from torchvision.transforms import v2

import torchtubes

AUGMENT = v2.RandomHorizontalFlip()


def small_detector(classes: int) -> FCOS:
    """FCOS on the first half of ResNet-18, at one scale: small enough for a CPU. Any torchvision detector fits here."""
    resnet = timm.layers.freeze_batch_norm_2d(timm.create_model("resnet18.a1_in1k", pretrained=True))
    stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool, resnet.layer1).requires_grad_(False)
    backbone = nn.Sequential(stem, resnet.layer2, nn.Conv2d(128, 64, 1))
    backbone.out_channels = 64
    head = FCOSHead(64, num_anchors=1, num_classes=classes + 1, num_convs=2)  # label 0 is the background
    anchors = AnchorGenerator(sizes=((8,),), aspect_ratios=((1.0,),))
    return FCOS(backbone, classes + 1, min_size=288, max_size=512, anchor_generator=anchors, head=head, nms_thresh=0.5)


def train(model: nn.Module, loader: DataLoader, steps: int, device: torch.device) -> None:
    optimizer = torch.optim.AdamW(model.to(device).train().parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=2e-3, total_steps=steps, pct_start=0.15)
    batches = (batch for _ in range(steps) for batch in loader)  # as many epochs as it takes
    for step, (images, targets) in zip(range(1, steps + 1), batches, strict=False):
        images = [image.to(device) for image in images]
        targets = [{name: value.to(device) for name, value in target.items()} for target in targets]
        loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0 or step == steps:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--results", help="a folder that `torchtubes extract` wrote")
    source.add_argument("--videos", nargs="+", help="videos to extract from as the loop runs")
    parser.add_argument("--preset", default="default", help="of the extractor, with --videos")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", default="detector.pt")
    args = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    if args.results:
        data = torchtubes.TubeDataset(args.results, transforms=AUGMENT)
        loader = DataLoader(data, batch_size=2, shuffle=True, num_workers=2, collate_fn=data.collate)
    else:
        extractor = torchtubes.TubeExtractor(preset=args.preset).to(device)
        data = torchtubes.TubeStream(args.videos, extractor, transforms=AUGMENT, shuffle=True)
        loader = DataLoader(data, batch_size=2, collate_fn=data.collate)

    model = small_detector(len(data.classes))
    train(model, loader, args.steps, device)
    torch.save({"classes": data.classes, "model": model.state_dict()}, args.out)
    print(f"Saved {args.out}")


if __name__ == "__main__":
    main()
