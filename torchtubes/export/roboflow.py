"""Roboflow exports copies of the images, and only its README says how they were changed."""

import re

from torchtubes.errors import InputError
from torchtubes.export.bundle import SHARES, Bundle, LabelledImage
from torchtubes.export.names import ROBOFLOW_SUFFIX

_README = "README.roboflow.txt"
_HARMLESS_STEP = re.compile(r"Auto-orientation .*|Resize to \d+x\d+ \((Stretch|Fit within)\)")
_REMEDY = "Export a version with no augmentation, and no preprocessing but Auto-Orient and Stretch."


def undo_roboflow(bundle: Bundle, images: list[LabelledImage]) -> list[LabelledImage]:
    """Undoes a stretch, and refuses copies whose boxes may lie elsewhere than in the frame."""
    if not (readmes := bundle.matching(_README)):
        return _without_readme(bundle, images)
    texts = ("\n".join(bundle.lines(path).values()).partition("The following ")[2] for path in readmes)
    steps = [step for text in texts for step in re.findall(r"^\* (.*)", text, re.M)]
    for step in steps:
        if not _HARMLESS_STEP.fullmatch(step):
            raise InputError(f"Roboflow changed the images in {bundle.root} by {step!r}. {_REMEDY}")
    resized = any(step.startswith("Resize") for step in steps)
    return [image.resized(*SHARES) if resized and image.size else image for image in images]


def _without_readme(bundle: Bundle, images: list[LabelledImage]) -> list[LabelledImage]:
    """Then a copy must be the only one, and in pixels, so that its shape can be checked against the frame's."""
    copies: dict[str, str] = {}
    checked = []
    for image in images:
        if suffix := ROBOFLOW_SUFFIX.search(image.stem):
            if copies.setdefault(original := image.stem[: suffix.start()], image.stem) != image.stem:
                raise InputError(f"{bundle.root} holds several of Roboflow's copies of {original}. {_REMEDY}")
            if image.size == SHARES and image.file and image.file.exists:
                with image.file.open() as picture:
                    image = image.resized(*picture.size)
            if image.size in (None, SHARES):
                raise InputError(
                    f"Nothing in {bundle.root} says how Roboflow changed {original}. "
                    f"Give the whole download, with its {_README}."
                )
        checked.append(image)
    return checked
