"""Each box as an image, in a folder for its class, as torchvision's ImageFolder reads them."""

from math import ceil, floor

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.export.format import Format, Picture, boxes_by_frame, split_folder
from torchtubes.export.names import file_name


class Crops(Format):
    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        stems = {
            tube_id: f"{split_folder(video)}/{file_name(name)}/{file_name(video.name)}_{tube_id}"
            for tube_id, name in video.classes.items()
        }
        return {
            f"{stems[box.tube_id]}_{frame:06d}.jpg": Picture(
                frame, (floor(box.x1), floor(box.y1), ceil(box.x2), ceil(box.y2))
            )
            for frame, boxes in boxes_by_frame(video)
            for box in boxes
        }
