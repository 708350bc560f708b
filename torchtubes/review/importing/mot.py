"""MOTChallenge sequences. CVAT writes only ``gt/``, so the sequence that was exported says which frames these are."""

from pathlib import Path, PurePosixPath

from torchtubes.annotations.samples import DEFAULT_CLASS
from torchtubes.errors import InputError
from torchtubes.review.importing.bundle import Bundle, Label, LabelledImage, open_bundle

_IGNORED_CLASS = "ignore"


def read_mot(bundle: Bundle, sequence: Path | None) -> list[LabelledImage]:
    paths = bundle.matching("gt/gt.txt")
    if sequence is None:
        return [image for path in paths for image in _images(bundle, path, _stems(bundle, path.parents[1]))]
    if len(paths) != 1:
        raise InputError(f"--sequence goes with one gt/gt.txt, and {bundle.root} holds {len(paths)}.")
    with open_bundle(sequence) as exported:
        return _images(bundle, paths[0], _stems(exported, PurePosixPath()))


def _stems(bundle: Bundle, folder: PurePosixPath) -> dict[int, str]:
    """By the sequence's frame numbers, what a COCO export would call each image."""
    info = bundle.lines(folder / "seqinfo.ini") if folder / "seqinfo.ini" in bundle else []
    if not (name := next((line.removeprefix("name=") for line in info if line.startswith("name=")), None)):
        raise InputError(
            f"{bundle.root / folder} has no seqinfo.ini to say which video it shows. "
            "Give the exported sequence's folder, such as dataset/train/clip, as --sequence."
        )
    if (table := folder / "frames.csv") not in bundle:  # then frames have their place in the video
        numbers = [path.stem for path in bundle.matching("img1/*.jpg") if path.parents[1] == folder]
        return {int(number): f"{name}_{int(number) - 1:06d}" for number in numbers if number.isdecimal()}
    stems = {}
    for line_number, line in enumerate(bundle.lines(table)[1:], 2):
        if line:
            with bundle.at_line(table, line_number):
                number, frame = map(int, line.split(","))
            stems[number] = f"{name}_{frame:06d}"
    return stems


def _images(bundle: Bundle, path: PurePosixPath, stems: dict[int, str]) -> list[LabelledImage]:
    names = dict(enumerate(bundle.lines(listed), 1)) if (listed := path.with_name("labels.txt")) in bundle else {}
    images = {number: LabelledImage(stem, []) for number, stem in stems.items()}
    for line_number, line in enumerate(bundle.lines(path), 1):
        if not line:
            continue
        with bundle.at_line(path, line_number):
            if len(cells := line.split(",")) < 6:
                raise ValueError("it should be frame, id, left, top, width and height, with commas between")
            number, track, left, top, width, height, *rest = map(float, cells)
            if number not in images:
                raise ValueError(f"the sequence has no frame {number:g}")
            counts, kind = [*rest, 1, 1][:2]
            name = names.get(int(kind), DEFAULT_CLASS)
            box = left - 1, top - 1, left - 1 + width, top - 1 + height
            label = Label(box, name, int(track) if track > 0 else None, not counts or name == _IGNORED_CLASS)
        images[int(number)].labels.append(label)
    return list(images.values())
