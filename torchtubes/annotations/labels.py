"""Folders of results and their reviews, read as labelled videos."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from torchtubes.annotations.ignoring import Region
from torchtubes.annotations.joining import Result, VideoTubes
from torchtubes.annotations.journal import History, covering_journals
from torchtubes.annotations.labelled import LabelledVideo, content_of
from torchtubes.annotations.replay import Corrected, correct, video_key
from torchtubes.annotations.review_file import Review
from torchtubes.annotations.samples import Selection, Verdict, select_samples
from torchtubes.annotations.validation import split_by_name, split_by_share
from torchtubes.annotations.withdrawing import with_withdrawn
from torchtubes.errors import InputError
from torchtubes.io.results import find_results, folder_of, result_name
from torchtubes.result_file import ResultHead
from torchtubes.schema import read_document
from torchtubes.tubes import Tubes, VideoInfo

Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_Identity = tuple[str, int, int]  # a video's content and size


@dataclass(frozen=True, kw_only=True)
class Labels:
    videos: list[LabelledVideo]  # those with at least one sample; one that is split by time stands here twice
    classes: list[str]  # sorted
    results: int
    processed_frames: int
    left_out: Counter[str]  # how many frames are no samples, by the reason
    reviews: list[Path]
    notes: list[str]  # on decisions that were not used
    failures: dict[str, str]  # by result name, why it could not be read


@dataclass(frozen=True, kw_only=True)
class CorrectedVideo:
    """All of a video's results as one, with what people decided. Ids are those of ``tubes``, which all have a box.

    Boxes that a person erased or moved away stand as rejected tubes.
    """

    tubes: Tubes
    verdicts: dict[int, Verdict]  # a person's, which override ``keep``: a drawn tube is kept only by its verdict
    names: dict[int, str]
    rejected_by_group: set[int]  # those in ``verdicts`` that nobody judged singly
    named_by_group: set[int]  # likewise in ``names``
    handmade: set[int]  # the tubes whose boxes a person drew, moved, trimmed, split, joined or imported
    complete_frames: list[int]  # in which an import gave all the objects, but for doubtful tubes
    regions: dict[str, Region]  # to ignore, by the key that edits know them by


@dataclass(frozen=True)
class StoredVideo:
    """Where a video's results lie, and its edits as they were when it was listed. It can be pickled."""

    names: list[str]
    paths: list[Path]
    review: Review
    history: History

    @property
    def name(self) -> str:
        return self.names[0]

    def load(self) -> CorrectedVideo:
        """Reads this video's results, and nothing else."""
        loaded = zip(self.names, map(Tubes.load, self.paths), self.paths, strict=True)
        results = [Result(name, tubes, *self.review.match(name, tubes), path) for name, tubes, path in loaded]
        corrected = _corrected(results, self.history)
        joined = corrected.stack.join(None)
        tubes = joined.tubes[joined.tubes.sparse.rows.unique()]
        # Joining adds doubtful tubes in the frames that a result skipped. That is no person's verdict.
        guessed = ~torch.isin(tubes.ids, corrected.stack.tubes.ids)
        notes = tubes.notes | dict.fromkeys(tubes.ids[guessed].tolist(), "guessed, between the frames of its result")
        ids, tubes = set(tubes.ids[~guessed].tolist()), replace(tubes, keep=tubes.keep & ~guessed, notes=notes)
        verdicts = {i: verdict for i, verdict in joined.verdicts.items() if i in ids}
        if corrected.edited_keys is not None:
            tubes, withdrawn = with_withdrawn(tubes, VideoTubes.stack(results).tubes, corrected.complete_frames)
            verdicts |= dict.fromkeys(withdrawn, "reject")
        return CorrectedVideo(
            tubes=tubes,
            verdicts=verdicts,
            names={i: name for i, name in joined.names.items() if i in ids},
            rejected_by_group=ids & joined.rejected_by_group,
            named_by_group=ids & joined.named_by_group,
            handmade=ids & corrected.handmade,
            complete_frames=sorted(corrected.complete_frames),
            regions=corrected.regions,
        )


@dataclass
class _Found:
    videos: dict[_Identity, list[Result]] = field(default_factory=lambda: defaultdict(list))
    reviews: list[Review] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_labels(
    results: Folders,
    selection: Selection,
    *,
    review: str | os.PathLike[str] | None = None,
    val_fraction: float = 0.0,
    val_videos: str | Sequence[str] = (),
) -> Labels:
    """The samples of every video in some folders of results, as their reviews amend them. No video is opened."""
    if not 0 <= val_fraction < 1:
        raise InputError(f"The validation fraction must be at least 0 and under 1, got {val_fraction}.")
    if val_fraction and val_videos:
        raise InputError("Give a validation fraction or name the validation videos, not both.")
    folders = as_folders(results)
    found = _read_results(folders, review)
    history = History(covering_journals(result.path for own in found.videos.values() for result in own))
    everything = _with_distinct_names([_label_corrected(own, history, selection) for own in found.videos.values()])
    left_out = sum((video.samples.left_out for video in everything), Counter[str]())
    if not (videos := [video for video in everything if video.samples]):
        raise InputError(" ".join(found.failures.values()) or _explain_emptiness(folders, left_out))

    images = _count_images(videos)
    if val_videos:
        videos = split_by_name(videos, [val_videos] if isinstance(val_videos, str) else val_videos)
    elif val_fraction:
        videos = split_by_share(videos, val_fraction)
    return Labels(
        videos=videos,
        classes=sorted({name for video in videos for name in video.classes.values()}),
        results=sum(map(len, found.videos.values())) + len(found.failures),
        processed_frames=sum(len(torch.cat([r.tubes.frames for r in own]).unique()) for own in found.videos.values()),
        left_out=left_out + Counter({"between train and val": images - _count_images(videos)}),
        reviews=list(dict.fromkeys(path for review in found.reviews for path in review.paths)) + history.paths,
        notes=list(dict.fromkeys(found.notes)),
        failures=found.failures,
    )


def corrected_videos(folder: str | os.PathLike[str], review: str | os.PathLike[str] | None = None) -> list[StoredVideo]:
    """Each distinct video in a folder of results, in order of name, to be loaded one at a time."""
    paths = _results_by_name(folder := Path(folder))
    decisions, history = Review.load(folder, paths, review), History(covering_journals(paths.values()))
    decisions.check_absent([folder_of(folder)], (), paths)  # which refuses a misspelt name
    videos: dict[tuple[_Identity, str], list[str]] = defaultdict(list)
    for name, path, real in _unseen(paths, set()):
        try:
            head = read_document(path, ResultHead, "result").video
            video = VideoInfo(path=head.path, width=head.width, height=head.height, fingerprint=head.fingerprint)
        except InputError:
            video = VideoInfo()  # it stands alone, and loading it names the fault
        videos[_identity(video, real), video_key(video, path)].append(name)
    return [
        StoredVideo(names, [paths[name] for name in names], decisions.only(names), history.only(key))
        for (_, key), names in videos.items()
    ]


def as_folders(results: Folders) -> list[Path]:
    if not (folders := [Path(results)] if isinstance(results, str | os.PathLike) else list(map(Path, results))):
        raise InputError("Give at least one folder of results.")
    return folders


def _corrected(results: list[Result], history: History) -> Corrected:
    corrected = correct(VideoTubes.stack(results), history)
    if corrected.misfits:
        raise InputError(
            f"The review judges a tube of {results[0].name}, which has no such tube, or was extracted again. "
            "Run `torchtubes review`, and settle the edits that its overview lists as no longer fitting."
        )
    return corrected


def _label_corrected(results: list[Result], history: History, selection: Selection) -> LabelledVideo:
    corrected = _corrected(results, history)
    return label_video(corrected.stack, selection, [*corrected.regions.values()])


def label_video(stack: VideoTubes, selection: Selection, regions: Sequence[Region] = ()) -> LabelledVideo:
    """One set of labels from all of a video's results."""
    joined = stack.join(selection.min_score)
    samples = select_samples(joined.tubes, selection, joined.verdicts, regions)
    classes, origins = {}, {}
    for tube_id in samples.tube_ids.unique().tolist():
        place, own_id = joined.origins.get(tube_id, (0, tube_id))
        result = stack.results[place]
        classes[tube_id] = joined.names.get(tube_id) or selection.class_of(result.tubes.video.path)
        origins[tube_id] = result.name, own_id
    results = [(result.name, result.tubes[:0]) for result in stack.results]
    return LabelledVideo(name=results[0][0], results=results, samples=samples, classes=classes, origins=origins)


def _read_results(folders: list[Path], review: str | os.PathLike[str] | None) -> _Found:
    found, seen, names = _Found(), set[str](), {}
    for folder in folders:
        paths = _results_by_name(folder)
        found.reviews.append(decisions := Review.load(folder, paths, review))
        names[folder] = list(paths)
        for name, path, real in _unseen(paths, seen):
            try:
                tubes = Tubes.load(path)
            except InputError as error:
                found.failures[name if len(folders) == 1 else str(path)] = str(error)
                continue
            found.videos[_identity(tubes.video, real)].append(Result(name, tubes, *decisions.match(name, tubes), path))

    used = {d.digest for results in found.videos.values() for result in results for d in result.decisions.values()}
    for folder, decisions in zip(folders, found.reviews, strict=True):
        # A file that the user names speaks of all the folders, and one that lies in a folder of that one alone.
        homes = [folder] if review is None else folders
        known = [name for home in homes for name in names[home]]
        found.notes += decisions.notes + decisions.check_absent(map(folder_of, homes), used, known)
    return found


def _results_by_name(folder: Path) -> dict[str, Path]:
    return {result_name(path, folder): path for path in find_results(folder)}


def _unseen(paths: dict[str, Path], seen: set[str]) -> Iterator[tuple[str, Path, str]]:
    """Each result's name, path and real path, unless that is in ``seen``, to which it is added."""
    for name, path in sorted(paths.items()):
        if (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            yield name, path, real


def _identity(video: VideoInfo, real_path: str) -> _Identity:
    return content_of(video, real_path), video.width, video.height


def _with_distinct_names(videos: list[LabelledVideo]) -> list[LabelledVideo]:
    """Different videos in different folders can have one name."""
    taken, named = set(), []
    for video in videos:
        name = video.name
        while name.casefold() in taken:
            name += "-" + hashlib.sha256(os.fsencode(video.content)).hexdigest()[:8]
        taken.add(name.casefold())
        named.append(replace(video, name=name))
    return named


def _count_images(videos: list[LabelledVideo]) -> int:
    return sum(len(video.samples.images) for video in videos)


def describe_left_out(left_out: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in left_out.most_common()) or "none"


def _explain_emptiness(folders: list[Path], left_out: Counter[str]) -> str:
    return (
        f"No frame in {', '.join(map(str, folders))} is a sample. Frames left out: {describe_left_out(left_out)}. "
        "Look at the tubes with `torchtubes review`, and keep or reject the doubtful ones there."
    )
