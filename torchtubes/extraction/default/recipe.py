"""The ideas in the default method, each of which can be switched off to measure what it adds."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Recipe:
    motion_boundaries: bool = True
    dense_tracks: bool = True
    colour_model: bool = True
    background_model: bool = True
    selective_search: bool = True
    splitting: bool = True
    gaps: bool = True
    votes: bool = True
    detectors: bool = True
