"""Decoding with decord, which is imported only when asked for."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.io.video.base import Frame, Selection, Video
from torchtubes.io.video.file import FileVideo
from torchtubes.io.video.header import frame_table, read_header
from torchtubes.tubes import VideoInfo

_SAME_PICTURE = 3.0  # mean difference in grey levels that two colour conversions can account for


class DecordVideo(Video):
    def __init__(self, reader: Any, info: VideoInfo, timestamps: Sequence[float], selection: Selection) -> None:
        self._reader, self._timestamps = reader, timestamps
        super().__init__(info, selection, length=len(timestamps), timed=True)

    @classmethod
    def from_reader(cls, reader: Any, selection: Selection) -> Self:
        """Takes the frames as the caller's reader gives them."""
        _, height, width = _read(reader, "The decord.VideoReader", 0).shape
        starts = reader.get_frame_timestamp(range(len(reader)))[:, 0].astype(float)
        info = VideoInfo(frames=len(reader), width=width, height=height, fps=reader.get_avg_fps())
        return cls(reader, info, (starts - starts[0]).round(6).tolist(), selection)

    @classmethod
    def from_file(cls, path: Path, selection: Selection) -> Self:
        """Refuses a file whose frames decord would count, turn or stretch otherwise than a player does."""
        import decord

        reference, header = FileVideo(path, Selection()), read_header(path)
        table = frame_table(header)
        try:
            reader = decord.VideoReader(str(path))
        except (RuntimeError, decord.DECORDError) as error:
            raise _misread(str(path), "it cannot open the file") from error
        if table is None:
            frames = [(frame.seconds or 0.0, frame.lost) for frame in reference._scan()]
            if any(lost for _, lost in frames):
                raise _misread(str(path), "it cannot tell the damaged frames from the intact ones")
            timestamps = [seconds for seconds, _ in frames]
        else:
            timestamps = [header.seconds(pts) for pts in table.pts]
        if len(reader) != len(timestamps):
            raise _misread(str(path), f"it counts {len(reader)} frames where there are {len(timestamps)}")
        first, (_, expected) = _read(reader, str(path), 0), next(reference.read([0]))
        if first.shape != expected.shape or (first.float() - expected).abs().mean() > _SAME_PICTURE:
            raise _misread(str(path), "it gets the picture's shape, orientation or colours wrong")
        return cls(reader, reference.info, timestamps, selection)

    def _scan(self) -> Iterator[Frame]:
        for index, seconds in enumerate(self._timestamps):
            yield Frame(index, seconds, partial(_read, self._reader, self.name, index))


def _read(reader: Any, name: str, index: int) -> Tensor:
    import decord

    try:
        frame = reader[index]
    except (RuntimeError, decord.DECORDError) as error:
        raise _misread(name, f"it cannot decode frame {index}") from error
    pixels = frame if isinstance(frame, Tensor) else torch.from_numpy(frame.asnumpy())  # by decord's global bridge
    if pixels.shape[2] != 3:  # decord takes the padding of narrow rows for further channels
        raise _misread(name, f"it scrambles frames as narrow as {pixels.shape[1]} pixels")
    return pixels.cpu().permute(2, 0, 1)


def _misread(name: str, cause: str) -> InputError:
    return InputError(f"{name} cannot be read correctly by decord: {cause}. Use the default decoder, pyav.")
