"""Views of what motion never labels rightly: crowds, far objects and poor light.

Motion gives objects that touch one box. In a crowd that is pasted together from single objects, each has its own.
"""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from random import Random

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from torchtubes.appearance.dino import DinoTokens
from torchtubes.learning.training.cutouts import Cutout, cutouts_of
from torchtubes.learning.training.views import Picture, read_picture, tokens_of, write_view
from torchtubes.ops.boxes import centres, iom, sides

_MAX_CUTOUTS = 128  # of a video
_OWN_SCENE_SHARE, _CROWDED_SHARE, _DIMMED_SHARE = 0.7, 0.8, 0.6  # of the collages
_SIZES = (14, 90)  # pixels: of a crowd's members
_SIZE_SPREAD = 1.3  # a factor: among them, and the most by which a cutout is enlarged
_MEMBERS, _USUAL_SIZE = (3, 10), 40  # smaller objects come in larger numbers
_BESIDE_SHARE = 0.8  # of the members stand beside another
_SPACINGS = (0.6, 1.15)  # between their centres, where 1 is touching
_MAX_OVERLAP, _TRIES = 0.5, 8
_MIN_VISIBLE = 0.4  # of an object. One that is more hidden is unsure
_GREY_SHARE, _RECOLOURED_SHARE, _BLURRED_SHARE = 0.25, 0.4, 0.5  # of the dimmed pictures
_BLURS, _LEAST_CONTRAST, _VEILS = (1.2, 3.0), 0.25, (30, 225)  # a factor, a share, and grey levels


def make_collages(
    own: Sequence[Path],
    everyones: Sequence[Path],
    probe: Tensor,
    backbone: DinoTokens,
    seed: int,
    progress: Callable[[int], None],
) -> list[Path]:
    """Writes one beside each of a video's ``own`` views, if it is missing. It shows that video's objects."""
    collages = [file.with_stem(f"{file.stem}-collage") for file in own]
    if all(collage.exists() for collage in collages):
        progress(len(collages))
        return collages
    cutouts = list(islice((part for file in own for part in cutouts_of(*read_picture(file), probe)), _MAX_CUTOUTS))
    for view, collage in zip(own, collages, strict=True):
        if not collage.exists():
            random = Random(f"{seed} {view.name}")
            picture, _ = read_picture(view if random.random() < _OWN_SCENE_SHARE else random.choice(everyones))
            if cutouts and random.random() < _CROWDED_SHARE:
                picture = paste(picture, arrange_crowd(cutouts, picture.pixels.shape[1], random))
            if random.random() < _DIMMED_SHARE:
                picture = picture._replace(pixels=_dimmed(picture.pixels, random))
            write_view(collage, picture._replace(masks=None), tokens_of(picture.pixels, backbone))
        progress(1)
    return collages


def arrange_crowd(cutouts: list[Cutout], side: int, random: Random) -> list[tuple[Cutout, Tensor]]:
    """Some cutouts of about one size, each with its box in whole pixels, from the back to the front."""
    size = math.exp(random.uniform(*map(math.log, _SIZES)))
    count = round(random.randint(*_MEMBERS) * (_USUAL_SIZE / size) ** 0.7)
    members: list[Cutout] = []
    boxes = torch.zeros(0, 4)
    for cutout in random.choices(cutouts, [cutout.trust + 1e-3 for cutout in cutouts], k=count):
        shape = torch.tensor(cutout.mask.shape[:0:-1])
        scale = min(_SIZE_SPREAD, size * _SIZE_SPREAD ** random.uniform(-1, 1) / math.sqrt(shape.prod()))
        shape = (scale * shape).round().clamp(3, side)
        for _ in range(_TRIES):
            corner = (_spot(boxes, shape, side, random) - shape / 2).round().clamp(min=0).minimum(side - shape)
            if (iom(box := torch.cat([corner, corner + shape]), boxes) < _MAX_OVERLAP).all():
                members.append(cutout if random.random() < 0.5 else _mirrored(cutout))
                boxes = torch.cat([boxes, box[None]])
                break
    return sorted(zip(members, boxes, strict=True), key=lambda member: float(member[1][3]))


def _mirrored(cutout: Cutout) -> Cutout:
    return cutout._replace(pixels=cutout.pixels.flip(2), mask=cutout.mask.flip(2))


def _spot(others: Tensor, shape: Tensor, side: int, random: Random) -> Tensor:
    if not len(others) or random.random() > _BESIDE_SHARE:
        return torch.tensor([random.uniform(0, side), random.uniform(0, side)])
    other, angle = others[random.randrange(len(others))], random.uniform(0, math.tau)
    way = random.uniform(*_SPACINGS) * torch.tensor([math.cos(angle), math.sin(angle)])
    return centres(other) + way * (shape + sides(other)) / 2


def paste(picture: Picture, crowd: list[tuple[Cutout, Tensor]]) -> Picture:
    """Each member of the ``crowd`` hides what was there before it."""
    pixels, labels = picture.pixels.float(), picture.labels
    boxes = torch.cat([labels.boxes, *(box[None] for _, box in crowd)])
    trust = torch.cat([labels.trust, torch.tensor([cutout.trust for cutout, _ in crowd])])
    covered, visible = torch.zeros(pixels.shape[1:], dtype=torch.bool), torch.ones(len(boxes))
    shapes = [torch.ones(1, 1, 1)] * len(labels.boxes) + [cutout.mask for cutout, _ in crowd]

    def place(box: Tensor) -> tuple[slice, slice, list[int]]:
        (left, top), (right, bottom) = box[:2].floor().long().tolist(), box[2:].ceil().long().tolist()
        return slice(top, bottom), slice(left, right), [bottom - top, right - left]

    for cutout, box in crowd:
        rows, columns, size = place(box)
        colours, mask = resize(torch.cat([cutout.pixels * cutout.mask, cutout.mask]), size).split(3)
        pixels[:, rows, columns] = (1 - mask) * pixels[:, rows, columns] + colours
    for number in reversed(range(len(boxes))):
        rows, columns, size = place(boxes[number])
        body = resize(shapes[number], size)[0] > 0.5
        visible[number] = (body & ~covered[rows, columns]).sum() / body.sum().clamp(min=1)
        if number >= len(labels.boxes):
            covered[rows, columns] |= body
    shown = visible > _MIN_VISIBLE
    labels = labels._replace(boxes=boxes[shown], trust=trust[shown], unsure=torch.cat([labels.unsure, boxes[~shown]]))
    return picture._replace(pixels=pixels.round().clamp(0, 255).byte(), labels=labels)


def _dimmed(pixels: Tensor, random: Random) -> Tensor:
    """As through fog, a poor lens or another kind of sensor."""
    image, size, draw = pixels.float(), list(pixels.shape[1:]), random.random()
    if draw < _GREY_SHARE:
        image = image.mean(0, keepdim=True).expand(3, -1, -1)
    elif draw < _GREY_SHARE + _RECOLOURED_SHARE:
        image = image[random.sample(range(3), 3)]
    if random.random() < _BLURRED_SHARE:
        image = resize(resize(image, [round(size[0] / random.uniform(*_BLURS))]), size)
    contrast = _LEAST_CONTRAST ** random.random()
    return (contrast * image + (1 - contrast) * random.uniform(*_VEILS)).round().byte()
