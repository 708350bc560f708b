"""Small videos and results whose pixels say which frame they are and where their boxes lie."""

import json
from dataclasses import replace

import av
import numpy as np
import torch

from torchtubes.io.video import open_video
from torchtubes.tubes import Tubes, VideoInfo

WIDTH, HEIGHT, FRAMES = 96, 64, 10
WHOLE = [0, 0, WIDTH, HEIGHT]  # as a doubtful box, it leaves its frames out


def walker(frame, lane=0):
    return [4 + 6 * frame, 4 + 32 * lane, 20 + 6 * frame, 28 + 32 * lane]


def tube(frames=range(FRAMES), *, lane=0, score=0.9, keep=None, note=None, box=None, group=None):
    boxes = {frame: box or walker(frame, lane) for frame in frames}
    keep = score >= 0.5 if keep is None else keep
    return {"boxes": boxes, "score": score, "keep": keep, "note": note, "group": group}


def make_tubes(*tubes, frames=range(FRAMES), video=None):
    frames = list(frames)
    boxes = torch.tensor([[t["boxes"].get(frame, [0] * 4) for frame in frames] for t in tubes], dtype=torch.float32)
    boxes = boxes.reshape(len(tubes), len(frames), 4)
    visible = boxes.any(-1)
    return Tubes(
        boxes=boxes,
        visible=visible,
        box_scores=visible * 0.75,
        scores=torch.tensor([t["score"] for t in tubes]),
        keep=torch.tensor([t["keep"] for t in tubes], dtype=torch.bool),
        ids=torch.arange(1, len(tubes) + 1),
        frames=torch.tensor(frames),
        notes={number: t["note"] for number, t in enumerate(tubes, 1) if t["note"]},
        groups={number: t["group"] for number, t in enumerate(tubes, 1) if t.get("group") is not None},
        video=video or VideoInfo(frames=frames[-1] + 1, width=WIDTH, height=HEIGHT, fps=25),
    )


def write_video(path, tint=0):
    """A red walker in each lane, over a green that rises with the frame. ``tint`` is the background's blue."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"crf": "8", "g": "4", "bf": "2"})
        stream.width, stream.height = WIDTH, HEIGHT
        for frame in range(FRAMES):
            pixels = np.full((HEIGHT, WIDTH, 3), (0, 20 * frame, tint), dtype=np.uint8)
            for x1, y1, x2, y2 in (walker(frame, 0), walker(frame, 1)):
                pixels[y1:y2, x1:x2, 0] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def write_result(root, name, *tubes, tint=0, frames=range(FRAMES), settings=None):
    """Writes ``root/videos/name.mp4`` and ``root/results/name.tubes.json``, and returns the results folder."""
    video = write_video(root / "videos" / f"{name}.mp4", tint)
    info = replace(open_video(video).info, frames=FRAMES)
    replace(make_tubes(*tubes, frames=frames, video=info), settings=settings).save(
        root / "results" / f"{name}.tubes.json"
    )
    return root / "results"


def write_grouped(root, name, *tubes, detector="d1", names=(), **options):
    """A result as `learn` writes it."""
    settings = {"command": "learn", "detector": detector, "group_names": list(names)}
    return write_result(root, name, *tubes, settings=settings, **options)


def write_review(results, videos):
    (results / "review.json").write_text(json.dumps({"format": 1, "videos": videos}))


def frame_shown(image):
    """The frame number that an image [H, W, 3] in 0..255 shows."""
    return round(float(np.median(np.asarray(image)[..., 1])) / 20)


def assert_on_walker(image, box):
    """The xyxy box is red to its edges, and its surroundings are not."""
    red, (x1, y1, x2, y2) = np.asarray(image)[..., 0] > 128, (round(float(value)) for value in box)
    assert red[y1:y2, x1:x2].all()
    assert red[y1 - 2 : y2 + 2, x1 - 2 : x2 + 2].sum() == (x2 - x1) * (y2 - y1)
