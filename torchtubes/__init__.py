"""Find the moving objects in unlabelled video and turn them into detector training data."""

from torchtubes import export
from torchtubes.api import discover, extract
from torchtubes.errors import TorchtubesError
from torchtubes.extraction.extractor import TubeExtractor
from torchtubes.proposals import selective_search
from torchtubes.training import TubeDataset, TubeStream
from torchtubes.tubes import Tubes
from torchtubes.version import __version__

__all__ = [
    "TorchtubesError",
    "TubeDataset",
    "TubeExtractor",
    "TubeStream",
    "Tubes",
    "__version__",
    "discover",
    "export",
    "extract",
    "selective_search",
]
