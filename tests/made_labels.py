"""Labels as other tools hand them back."""

import json
import zipfile

from made_results import HEIGHT, WIDTH


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def coco(boxes, name="my clip_{:06d}.jpg", first_id=1, **image):
    """``boxes`` holds, by frame, each box's xyxy, class and further fields."""
    classes = sorted({kind for own in boxes.values() for _, kind, _ in own})
    annotations = [
        {"image_id": frame, "category_id": classes.index(kind) + first_id, "bbox": [x1, y1, x2 - x1, y2 - y1], **more}
        for frame, own in boxes.items()
        for (x1, y1, x2, y2), kind, more in own
    ]
    images = [{"id": f, "file_name": name.format(f), "width": WIDTH, "height": HEIGHT} | image for f in boxes]
    categories = [{"id": number, "name": kind} for number, kind in enumerate(classes, first_id)]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations})
