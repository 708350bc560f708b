"""The blob of an object's own colours. Unlike a filter, it follows an object that turns or bends."""

from torch import Tensor

from torchtubes.discovery.default.appearance import pixel_likelihood
from torchtubes.discovery.default.blobs import central_blobs
from torchtubes.discovery.patches import boxes_at, crop
from torchtubes.ops.boxes import area, centres, sides
from torchtubes.ops.components import mask_components

_SIDE = 64  # pixels of a window
_CONTEXT = 2.2  # times the object's longer side
_OWN_COLOUR = 0.7  # likelihood
_CLEAN = 0.8  # of the window's pixels of those colours lie in the one blob


def silhouettes(image: Tensor, boxes: Tensor, histograms: Tensor) -> tuple[Tensor, Tensor]:
    """The box and area of the blob of each object's colours near ``boxes``. The area is 0 unless it stands clear."""
    windows = boxes_at(centres(boxes), _CONTEXT * sides(boxes).amax(1, keepdim=True).expand(-1, 2))
    masks = pixel_likelihood(histograms, crop(image[:3], windows, (_SIDE, _SIDE))) > _OWN_COLOUR
    blobs = central_blobs(mask_components(masks) + 1, windows, boxes_at(centres(boxes), sides(windows) / _CONTEXT))
    clear = blobs.closed.all(1) & (blobs.pixels >= _CLEAN * masks.sum((1, 2)))
    return blobs.boxes, clear * blobs.pixels * area(windows) / _SIDE**2
