"""What can be changed in the default method. Pixels are those of the working size, about 448×256."""

from dataclasses import dataclass, fields

from torchtubes.errors import InputError


@dataclass(frozen=True, kw_only=True)
class DefaultSettings:
    """
    Attributes:
        window_frames: frames that are looked at together. More let an object rest for longer before it first moves,
            and take more memory.
        overlap_frames: frames that two windows share. More keep an object's identity through longer occlusions there.
        max_skip_seconds: how long frames are skipped while next to nothing moves. Longer is faster, and finds slower
            objects. At 0, every frame is looked at, even in long stretches in which nothing changes.
        min_contrast: the least difference from a fixed camera's background, as a share of the scene's own contrast.
            Higher ignores more noise, and more faint objects.
        noise_spreads: how many of a pixel's usual variations the difference must exceed as well. Higher ignores more
            leaves and ripples, and more objects in front of them.
        shadow_height: dark parts of a blob that are lower than this share of it may be its shadow. At 0, shadows stay.
        min_object_pixels: the area of the smallest object. Higher is faster in noisy footage.
        max_splits: how often a box may be cut in two where neighbours touch.
        max_hidden_seconds: how long an object may be hidden and keep its tube. Longer risks joining two objects.
        max_link_cost: how unlike two boxes may be in place, speed, size and colour, and yet be linked. Higher gives
            longer tubes, and more that hop between objects.
        min_score: tubes that score less are dropped, as they would only pile up in a long video's result.
    """

    window_frames: int = 192
    overlap_frames: int = 24
    max_skip_seconds: float = 0.25
    min_contrast: float = 0.12
    noise_spreads: float = 3.0
    shadow_height: float = 0.4
    min_object_pixels: int = 6
    max_splits: int = 2
    max_hidden_seconds: float = 2.0
    max_link_cost: float = 4.5
    min_score: float = 0.05

    def __post_init__(self) -> None:
        for field in fields(self):
            value, whole = getattr(self, field.name), field.type is int
            if not isinstance(value, int if whole else int | float) or not 0 <= value < float("inf"):
                raise InputError(f"{field.name} must be a {'whole ' * whole}number of at least 0, got {value!r}.")
        if not 2 <= self.overlap_frames <= self.window_frames // 2:
            raise InputError(
                f"overlap_frames must be from 2 to half of window_frames ({self.window_frames}), "
                f"got {self.overlap_frames}."
            )
