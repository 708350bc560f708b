"""The default method: witnesses say which pixels show objects, and their blobs are linked over time and scored."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from torchtubes.extraction.default.bars import without_bars
from torchtubes.extraction.default.candidates import Candidates, find_candidates
from torchtubes.extraction.default.choice import choose_sightings
from torchtubes.extraction.default.duplicates import is_duplicate
from torchtubes.extraction.default.evidence import Evidence
from torchtubes.extraction.default.explanation import Explanation
from torchtubes.extraction.default.holding import hold_resting, with_previous
from torchtubes.extraction.default.scoring import box_scores, log_odds, score_terms
from torchtubes.extraction.default.settings import DefaultSettings
from torchtubes.extraction.default.tracks import Sightings, Tracks, link_tracks, smooth_boxes, visible_frames
from torchtubes.extraction.default.witnesses import hear_witnesses
from torchtubes.runtime.stages import stage
from torchtubes.streaming.window import KEEP_SCORE, Method, Stages, Window, Windowing, WindowTubes


class DefaultMethod(Method):
    """The method of the presets ``default`` and ``offline``. Any of its stages can be replaced by a like function."""

    uses_features = False

    def __init__(
        self,
        settings: DefaultSettings | None = None,
        *,
        witnesses: Callable[[Tensor, Stages, dict[str, Any], DefaultSettings], Iterable[Evidence]] = hear_witnesses,
        candidates: Callable[[Evidence, int, DefaultSettings], Candidates] = find_candidates,
        linking: Callable[[Sightings, Window, Evidence, int, DefaultSettings], Tracks] = link_tracks,
        scoring: Callable[[dict[str, Tensor], str], Tensor] = log_odds,
    ) -> None:
        super().__init__()
        self.settings = settings = settings or DefaultSettings()
        idle_contrast = settings.min_contrast if settings.max_skip_seconds else None
        self.windowing = Windowing(
            settings.window_frames, settings.overlap_frames, settings.max_skip_seconds, idle_contrast
        )
        self.witnesses, self.candidates, self.linking, self.scoring = witnesses, candidates, linking, scoring

    def describe(self) -> dict[str, Any]:
        stages = {name: getattr(self, name) for name in ("witnesses", "candidates", "linking", "scoring")}
        names = {name: getattr(stage, "__name__", type(stage).__name__) for name, stage in stages.items()}
        return super().describe() | {"settings": asdict(self.settings), "stages": names}

    def forward(self, window: Window, stages: Stages, memory: dict[str, Any]) -> WindowTubes:
        with stage("camera"):
            frames, scale, offset = without_bars(window.frames)
        window = window._replace(frames=frames)
        previous = memory.get("tubes", WindowTubes.none(0, frames.device))
        previous = previous._replace(boxes=(previous.boxes - offset) / scale)

        found = [WindowTubes.none(len(frames), frames.device)]
        for evidence in self.witnesses(frames, stages, memory, self.settings):
            if not (evidence.last_resort and any((tubes.scores >= KEEP_SCORE).any() for tubes in found)):
                found.append(self._tubes(window, evidence, previous, stages))
        with stage("linking"):
            tubes = WindowTubes(*(torch.cat(parts) for parts in zip(*found, strict=True)))
            tubes = tubes.select(tubes.scores >= self.settings.min_score)
            tubes = tubes.select(~is_duplicate(tubes))
        tubes = tubes._replace(boxes=tubes.boxes * scale + offset)
        memory["tubes"] = tubes.select(tubes.scores >= KEEP_SCORE).span(-self.windowing.overlap, None)
        return tubes

    def _tubes(self, window: Window, evidence: Evidence, previous: WindowTubes, stages: Stages) -> WindowTubes:
        def link_and_score(sightings: Sightings) -> tuple[Tracks, Tensor, dict[str, Tensor], Tensor]:
            tracks = self.linking(sightings, window, evidence, stages.chunk, self.settings)
            boxes = smooth_boxes(tracks, evidence)
            terms = score_terms(tracks, boxes, evidence, previous)
            return tracks, boxes, terms, self.scoring(terms, evidence.witness)

        with stage("candidates"):
            candidates = self.candidates(evidence, stages.chunk, self.settings)
            sightings = choose_sightings(candidates, evidence, stages.chunk)
        with stage("linking"):
            loses_resting = evidence.witness == "flow" and evidence.doubt is None
            if loses_resting:
                sightings = with_previous(sightings, previous, len(window.frames))
            tracks, boxes, terms, odds = link_and_score(sightings)
            if loses_resting and (odds > 0).any():
                sightings = hold_resting(tracks, odds > 0, window.frames, evidence, stages.chunk)
                tracks, boxes, terms, odds = link_and_score(sightings)
            visible = visible_frames(tracks, boxes, window, evidence)
            tubes = WindowTubes(boxes, visible, box_scores(tracks, odds), odds.sigmoid())
        if stages.explain is not None:
            stages.explain(Explanation(window.indices, window.frames, evidence, candidates, tubes, terms))
        return tubes
