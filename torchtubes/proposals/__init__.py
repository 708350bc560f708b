"""Object proposals by selective search, for batches of frames."""

from torchtubes.proposals.search import SelectiveSearch, selective_search

__all__ = ["SelectiveSearch", "selective_search"]
