"""Find the moving objects in unlabelled video and turn them into detector training data."""

from torchtubes import export
from torchtubes.api import discover, extract
from torchtubes.errors import TorchtubesError
from torchtubes.extraction.default.method import DefaultMethod
from torchtubes.extraction.default.settings import DefaultSettings
from torchtubes.extraction.extractor import TubeExtractor
from torchtubes.proposals import selective_search
from torchtubes.streaming.window import Method
from torchtubes.training import TubeDataset, TubeStream
from torchtubes.tubes import Tubes
from torchtubes.version import __version__

__all__ = [
    "DefaultMethod",
    "DefaultSettings",
    "Method",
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
