"""Find the moving objects in unlabelled video and turn them into detector training data."""

from torchtubes.errors import TorchtubesError
from torchtubes.proposals import selective_search
from torchtubes.tubes import Tubes
from torchtubes.version import __version__

__all__ = ["TorchtubesError", "Tubes", "__version__", "selective_search"]
