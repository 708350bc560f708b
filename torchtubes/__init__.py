"""Find the moving objects in unlabelled video and turn them into detector training data."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from torchtubes.errors import TorchtubesError
from torchtubes.runtime import display as _display
from torchtubes.version import __version__

__all__ = [
    "DefaultMethod",
    "DefaultSettings",
    "Detector",
    "LearnSettings",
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
    "learn",
    "selective_search",
]

# These take seconds to import, so each is imported on first use.
_MODULE_OF = {
    "DefaultMethod": "extraction.default.method",
    "DefaultSettings": "extraction.default.settings",
    "Detector": "learning.model.detector",
    "LearnSettings": "learning.settings",
    "Method": "streaming.window",
    "TubeDataset": "training",
    "TubeExtractor": "extraction.extractor",
    "TubeStream": "training",
    "Tubes": "tubes",
    "discover": "api",
    "extract": "api",
    "learn": "api",
    "selective_search": "proposals",
}

_display.renderers["image/jpeg"] = lambda tubes: import_module(f"{__name__}.viz.notebook").sheet_jpeg(tubes)

if TYPE_CHECKING:
    from torchtubes import export
    from torchtubes.api import discover, extract, learn
    from torchtubes.extraction.default.method import DefaultMethod
    from torchtubes.extraction.default.settings import DefaultSettings
    from torchtubes.extraction.extractor import TubeExtractor
    from torchtubes.learning.model.detector import Detector
    from torchtubes.learning.settings import LearnSettings
    from torchtubes.proposals import selective_search
    from torchtubes.streaming.window import Method
    from torchtubes.training import TubeDataset, TubeStream
    from torchtubes.tubes import Tubes
else:

    def __getattr__(name: str) -> object:
        if name in _MODULE_OF:
            return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
