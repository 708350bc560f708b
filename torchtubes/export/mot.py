"""MOTChallenge sequences. Frames keep their place in the video, counted from 1 as pixels are."""

from torchtubes.export.format import Format, Picture, boxes_by_frame, file_name, split_folder
from torchtubes.io.labels import LabelledVideo


class Mot(Format):
    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        return {f"{_sequence(video)}/img1/{frame + 1:06d}.jpg": Picture(frame) for frame, _ in video.samples.by_frame()}

    def labels(self, video: LabelledVideo) -> dict[str, str]:
        # In truth files the seventh column is a flag, not a score: readers ignore rows where it is under 1.
        rows = [
            f"{frame + 1},{box.tube_id},{box.x1 + 1:.2f},{box.y1 + 1:.2f},{box.x2 - box.x1:.2f},{box.y2 - box.y1:.2f},"
            f"1,{self.class_index[video.classes[box.tube_id]] + 1},1\n"
            for frame, boxes in boxes_by_frame(video)
            for box in boxes
        ]
        info = {
            "name": file_name(video.name),
            "imDir": "img1",
            "frameRate": max(round(video.video.fps or 25), 1),  # trackers parse it as an integer
            "seqLength": video.video.frames,
            "imWidth": video.video.width,
            "imHeight": video.video.height,
            "imExt": ".jpg",
        }
        return {
            f"{_sequence(video)}/gt/gt.txt": "".join(rows),
            f"{_sequence(video)}/gt/labels.txt": "".join(f"{' '.join(name.splitlines())}\n" for name in self.classes),
            f"{_sequence(video)}/seqinfo.ini": "[Sequence]\n" + "".join(f"{k}={v}\n" for k, v in info.items()),
        }


def _sequence(video: LabelledVideo) -> str:
    return f"{split_folder(video)}/{file_name(video.name)}"
