"""The default method: witnesses say which pixels show objects, and their blobs are linked over time and scored."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchtubes.extraction.default.appearance import appearance_evidence
from torchtubes.extraction.default.bars import without_bars
from torchtubes.extraction.default.candidates import Candidates, find_candidates
from torchtubes.extraction.default.choice import choose_sightings
from torchtubes.extraction.default.duplicates import is_duplicate
from torchtubes.extraction.default.evidence import Evidence, LastResort
from torchtubes.extraction.default.explanation import Explanation
from torchtubes.extraction.default.holding import hold_resting, with_previous
from torchtubes.extraction.default.look import attention_terms, describe_frames, key_frames, learn_look, likeness_terms
from torchtubes.extraction.default.moving_camera import flow_evidence
from torchtubes.extraction.default.scoring import box_scores, log_odds, score_terms
from torchtubes.extraction.default.settings import DefaultSettings
from torchtubes.extraction.default.specks import with_specks
from torchtubes.extraction.default.tracks import Sightings, WindowTracks, link_tracks, smooth_boxes, visible_frames
from torchtubes.extraction.default.witnesses import hear_witnesses
from torchtubes.ops.boxes import iom
from torchtubes.runtime.stages import stage
from torchtubes.streaming.window import KEEP_SCORE, Method, Stages, Window, Windowing, WindowTubes

_MIN_SEED_SCORE = 0.05  # of the best tube, below which there is no look to learn
_RESTING = 0.5  # of a box, which its object still covers some frames later

Witnesses = Callable[[Tensor, Stages, dict[str, Any], DefaultSettings], Iterable[Evidence | LastResort]]


class Testimony(NamedTuple):
    """The K tracks that one witness's evidence gives, not yet scored."""

    evidence: Evidence
    candidates: Candidates
    tracks: WindowTracks
    boxes: Tensor  # [K, T, 4], smoothed
    visible: Tensor  # [K, T]
    terms: dict[str, Tensor]


class DefaultMethod(Method):
    """The method of the presets ``default`` and ``offline``. Any of its stages can be replaced by a like function."""

    uses_features = False
    uses_appearance = True

    def __init__(
        self,
        settings: DefaultSettings | None = None,
        *,
        witnesses: Witnesses = hear_witnesses,
        candidates: Callable[[Evidence, int, DefaultSettings], Candidates] = find_candidates,
        linking: Callable[[Sightings, Window, Evidence, int, DefaultSettings], WindowTracks] = link_tracks,
        scoring: Callable[[dict[str, Tensor], str], Tensor] = log_odds,
    ) -> None:
        super().__init__()
        self.settings = settings = settings or DefaultSettings()
        idle_contrast = settings.min_contrast if settings.max_skip_seconds else None
        self.windowing = Windowing(
            settings.window_frames, settings.overlap_frames, settings.max_skip_seconds, idle_contrast, fine=True
        )
        self.witnesses, self.candidates, self.linking, self.scoring = witnesses, candidates, linking, scoring

    @property
    def has_usual_stages(self) -> bool:
        stages = self.witnesses, self.candidates, self.linking, self.scoring
        return stages == (hear_witnesses, find_candidates, link_tracks, log_odds)

    def describe(self) -> dict[str, Any]:
        stages = {name: getattr(self, name) for name in ("witnesses", "candidates", "linking", "scoring")}
        names = {name: getattr(stage, "__name__", type(stage).__name__) for name, stage in stages.items()}
        return super().describe() | {"settings": asdict(self.settings), "stages": names}

    def forward(self, window: Window, stages: Stages, memory: dict[str, Any]) -> WindowTubes:
        with stage("camera"):
            frames, scale, offset = without_bars(window.frames)
        whole, window = window, window._replace(frames=frames)
        previous = memory.get("tubes", WindowTubes.none(0, frames.device))
        previous = previous._replace(boxes=(previous.boxes - offset) / scale)

        heard: list[Testimony] = []
        for witness in self.witnesses(frames, stages, memory, self.settings):
            if isinstance(witness, Evidence):
                heard.append(self._hear(window, witness, previous, stages.chunk))
            elif not self._any_reach(heard, KEEP_SCORE):
                heard.append(self._hear(window, witness(), previous, stages.chunk))
        if stages.appearance is not None and self._any_reach(heard, _MIN_SEED_SCORE):
            heard = self._with_appearance(heard, window, previous, stages)

        found = [self._tubes(testimony) for testimony in heard]
        if stages.explain is not None:
            for said, tubes in zip(heard, found, strict=True):
                stages.explain(Explanation(window.indices, frames, said.evidence, said.candidates, tubes, said.terms))
        with stage("linking"):
            found.append(WindowTubes.none(len(frames), frames.device))  # a stage of one's own may give no evidence
            tubes = WindowTubes(*(torch.cat(parts) for parts in zip(*found, strict=True)))
            tubes = tubes.select(tubes.scores >= self.settings.min_score)
            tubes = tubes.select(~is_duplicate(tubes))
        tubes = tubes._replace(boxes=tubes.boxes * scale + offset)
        if any(said.evidence.witness == "background" for said in heard):
            tubes = with_specks(tubes, whole, stages.chunk, self.settings)
        memory["tubes"] = tubes.select(tubes.scores >= KEEP_SCORE).span(-self.windowing.overlap, None)
        return tubes

    def needs(self, memory: dict[str, Any]) -> bool:
        boxes, visible, _, _ = memory["tubes"]
        first, middle, last = boxes[:, 0], boxes[:, boxes.shape[1] // 2], boxes[:, -1]
        # The next window finds an object by itself if it sees it clear its own place, and move on.
        moves_on = (iom(first, last) == 0) & (iom(middle, last) < _RESTING)
        is_fixed = "background" in memory  # before a travelling camera, what rests moves in the picture
        return bool((visible[:, -1] & ~(moves_on & is_fixed)).any())

    def _with_appearance(
        self, heard: list[Testimony], window: Window, previous: WindowTubes, stages: Stages
    ) -> list[Testimony]:
        """Learns what the tubes so far look like. That look judges them, and is a witness of its own."""
        motion = [testimony.evidence for testimony in heard]
        flow = next((evidence for evidence in motion if evidence.flows is not None), None)
        # A fixed camera has no flow, or flow with a doubt. Its witnesses are the sharper ones, if they find anything.
        if flow is None or flow.doubt is not None:
            flow = None if self._any_reach(heard, KEEP_SCORE) else flow or flow_evidence(window.frames, stages)
        seed_score = torch.cat([self._tubes(testimony).scores for testimony in heard]).max()

        def attend(said: Testimony) -> Testimony:
            return said._replace(terms=attention_terms(said.terms, keys, said.boxes, said.visible, said.evidence))

        def compare(said: Testimony) -> Testimony:
            terms = likeness_terms(said.terms, look, seed_score, said.boxes, said.visible, said.evidence)
            return said._replace(terms=terms)

        with stage("appearance"):
            places = key_frames(len(window.frames), flow is not None, window.frames.device)
            keys = describe_frames(window.frames, places, stages)
            heard = [attend(said) for said in heard]
            look = learn_look(keys, motion, [self._tubes(said) for said in heard])
        if flow is not None:
            evidence = appearance_evidence(window.frames, look, flow, stages.chunk)
            testimony = self._hear(window, evidence, previous, stages.chunk)
            with stage("appearance"):
                heard.append(attend(testimony))
        with stage("appearance"):
            return [compare(said) for said in heard]

    def _hear(self, window: Window, evidence: Evidence, previous: WindowTubes, chunk: int) -> Testimony:
        def link(sightings: Sightings) -> tuple[WindowTracks, Tensor, dict[str, Tensor]]:
            tracks = self.linking(sightings, window, evidence, chunk, self.settings)
            boxes = smooth_boxes(tracks, evidence)
            return tracks, boxes, score_terms(tracks, boxes, evidence, previous)

        with stage("candidates"):
            candidates = self.candidates(evidence, chunk, self.settings)
            sightings = choose_sightings(candidates, evidence, chunk)
        with stage("linking"):
            loses_resting = evidence.witness == "flow" and evidence.doubt is None
            if loses_resting:
                sightings = with_previous(sightings, previous, len(window.frames))
            tracks, boxes, terms = link(sightings)
            if loses_resting and (sure := self.scoring(terms, evidence.witness) > 0).any():
                tracks, boxes, terms = link(hold_resting(tracks, sure, window.frames, evidence, chunk))
            visible = visible_frames(tracks, boxes, window, evidence)
        return Testimony(evidence, candidates, tracks, boxes, visible, terms)

    def _tubes(self, testimony: Testimony) -> WindowTubes:
        odds = self.scoring(testimony.terms, testimony.evidence.witness)
        return WindowTubes(testimony.boxes, testimony.visible, box_scores(testimony.tracks, odds), odds.sigmoid())

    def _any_reach(self, heard: list[Testimony], score: float) -> bool:
        return any((self._tubes(testimony).scores >= score).any() for testimony in heard)
