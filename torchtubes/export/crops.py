"""Each box as an image, in a folder for its class, as torchvision's ImageFolder reads them."""

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.export.format import Format, Picture, boxes_by_frame, split_folder
from torchtubes.export.names import file_name
from torchtubes.masks.mask import window_of


class Crops(Format):
    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        stems = {
            tube_id: f"{split_folder(video)}/{file_name(name)}/{file_name(video.name)}_{tube_id}"
            for tube_id, name in video.classes.items()
        }
        pictures = {}
        for frame, boxes in boxes_by_frame(video):
            for box in boxes:
                mask = self.mask(video, frame, box.tube_id)
                name = f"{stems[box.tube_id]}_{frame:06d}.{'png' if mask else 'jpg'}"
                pictures[name] = Picture(frame, window_of(box[:4]), alpha=mask)
        return pictures
