"""Which files are videos and frames, their order, and telling when one has changed."""

import hashlib
import os
import re
import stat
from pathlib import Path

from torchtubes.errors import InputError

_HEIF_SUFFIXES, _TIFF_SUFFIXES = (".heic", ".heif", ".hif"), (".tif", ".tiff")
IMAGE_SUFFIXES = frozenset(
    [".avif", ".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".webp", *_HEIF_SUFFIXES, *_TIFF_SUFFIXES]
)
VIDEO_SUFFIXES = frozenset(
    ".264 .265 .3g2 .3gp .asf .avc .avi .dav .divx .dv .f4v .flv .gif .h264 .h265 .hevc .ivf .m1v .m2t .m2ts .m2v "  # noqa: SIM905
    ".m4v .mjpeg .mjpg .mkv .mod .mov .mp4 .mpe .mpeg .mpg .mts .mxf .nut .obu .ogv .qt .rm .rmvb .tod .ts .vob "
    ".webm .wmv .y4m".split()
)
_STRAYS = 3  # other images that even a short series may have beside it
_BLOCKS, _BLOCK_BYTES = 64, 1 << 16


def is_url(source: str | os.PathLike[str]) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", os.fspath(source)) is not None


def absolute(path: str | os.PathLike[str]) -> Path:
    """Without ``..``, and without following a link at the end, which would give the video another name."""
    path = Path(path).absolute()
    return path.resolve() if path.name == ".." else path.parent.resolve() / path.name if ".." in path.parts else path


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts 2 before 10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())], name


def list_folder(folder: Path) -> list[Path]:
    """The entries that are not hidden, in natural order."""
    try:
        names = [entry.name for entry in folder.iterdir()]
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
    return [folder / name for name in sorted(names, key=natural_key) if not name.startswith(".")]


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in _TIFF_SUFFIXES


def is_heif(path: Path) -> bool:
    return path.suffix.lower() in _HEIF_SUFFIXES


def possible_frames(images: list[Path]) -> list[Path]:
    """HEIC files beside a series in another format are its originals, or other photographs."""
    others = [path for path in images if not is_heif(path)]
    return others if len(longest_series(others)) > 1 else images


def longest_series(images: list[Path]) -> list[Path]:
    """The largest set of images whose names differ only in their numbers."""
    series: dict[str, list[Path]] = {}
    for path in images:
        series.setdefault(re.sub(r"\d+", "0", path.stem.casefold()), []).append(path)
    return max(series.values(), key=len, default=[])


def frame_files(folder: Path) -> list[Path]:
    """A folder's frames in order, without strays such as ``cover.jpg``. Where no two names are alike, every image."""
    images = possible_frames([path for path in list_folder(folder) if is_image(path)])
    frames = longest_series(images)
    if len(frames) < 2:
        return images
    by_stem = {path.stem: path for path in frames}
    others = sorted(set(images) - set(by_stem.values()))
    if len(by_stem) < len(frames) or len(others) > max(_STRAYS, len(frames) / 2):
        raise InputError(
            f"{folder} holds more than one series of images, such as {by_stem[frames[0].stem].name} and "
            f"{others[0].name}. Give each series a folder of its own."
        )
    return frames


def regular_file_status(path: Path, *, may_be_empty: bool = False) -> os.stat_result:
    """Refuses what cannot be a video, above all pipes and devices, on which a read could wait for ever."""
    try:
        status = path.stat()
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file. Save the video to a file first.")
    if status.st_size == 0 and not may_be_empty:
        raise InputError(f"{path} is empty (0 bytes).")
    return status


def fingerprint(path: Path) -> str:
    """A hash of a file or a folder's frames that survives copying. Past 4 MiB, a file's bytes are sampled evenly."""
    digest = hashlib.sha256()
    for file in frame_files(path) if path.is_dir() else [path]:
        size = regular_file_status(file, may_be_empty=file != path).st_size
        digest.update(size.to_bytes(8))
        blocks = min(_BLOCKS, size // _BLOCK_BYTES + 1)
        try:
            with file.open("rb") as stream:
                for block in range(blocks):
                    stream.seek(block * max(0, size - _BLOCK_BYTES) // max(1, blocks - 1))
                    digest.update(stream.read(_BLOCK_BYTES))
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    return digest.hexdigest()[:32]
