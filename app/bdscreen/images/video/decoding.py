"""Decoding a video file: a frame every so many seconds, or the one at a certain time."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from typing import BinaryIO, NamedTuple

import av
from av.container import InputContainer
from PIL import Image

from bdscreen.common.urls import is_url, on_disk
from bdscreen.images.limits import MOST_PIXELS, Refusal
from bdscreen.images.video.losses import Progress, format_of
from bdscreen.images.video.names import PARTLY_READ
from bdscreen.images.video.pictures import Display

# FFmpeg goes by content, and its playlist formats open whatever they name. So it gets one open file and no protocol.
ONE_FILE_ONLY = {"format_whitelist": "mov,matroska,avi,asf,flv,mpeg,mpegts", "protocol_whitelist": "none"}
# In seconds: Matroska's rounding of times, and a row's.
TIME_ROUNDING, ROW_ROUNDING = Fraction(1, 2000), 1e-6
# Seeking may land too late, so it is tried from further and further back.
SECONDS_BACK = (0, 1, 4, 16, 64)
NO_FRAME = "no frame can be read: it is cut off, damaged or not a video in a supported format"


class Frame(NamedTuple):
    """A decoded frame. `number` and `seconds` count from the video's first."""

    number: int
    seconds: float
    decoded: av.VideoFrame
    display: Display

    def picture(self) -> Image.Image:
        """Return the frame as a player shows it."""
        return self.display.picture_of(self.decoded)


def frames_every(path: str, every: float) -> Iterator[Frame]:
    """Yield the first frame at or after each multiple of `every` seconds. After the last, raise any Refusal."""
    step, due, latest = Fraction(str(every)), Fraction(0), Fraction(0)
    with _opened(path) as video:
        video.stream.thread_type = "AUTO"
        frames = video.frames()
        start, display, first = video.beginning(frames)
        for number, time, decoded in chain([first], frames):
            seconds = time - start
            if seconds < latest - 1:  # Two recordings in one file: a time would no longer name one frame.
                raise Refusal(f"{PARTLY_READ}: its clock jumps back after {float(latest):.1f} s, where reading stopped")
            latest = max(latest, seconds)
            if seconds + TIME_ROUNDING >= due:
                due = ((seconds + TIME_ROUNDING) // step + 1) * step
                yield Frame(number, round(float(seconds), 6), decoded, display)
        if video.progress.falls_short(video.file):
            stated = f" of {video.progress.stated_seconds:.1f} s" * bool(video.progress.stated_seconds)
            raise Refusal(f"{PARTLY_READ}: its frames end at {float(latest):.1f} s{stated}")
        if video.damaged_after is not None:
            where = max(0, float(video.damaged_after - start))
            raise Refusal(f"{PARTLY_READ}: some frames after {where:.1f} s cannot be decoded")


def picture_at(path: str, seconds: float) -> Image.Image:
    """Return the picture of the frame that `frames_every` gave with these `seconds`."""
    for back in (*(back for back in SECONDS_BACK if back < seconds), None):
        with _opened(path) as video:
            start, display, first = video.beginning(frames := video.frames())
            frames = chain([first], frames) if back is None else video.frames_from(start + Fraction(seconds - back))
            for _, time, decoded in frames:
                if abs(ahead := float(time - start) - seconds) <= ROW_ROUNDING:
                    return display.picture_of(decoded)
                if ahead > 0:
                    break
    raise Refusal(f"the video has no frame at {seconds:g} s")


# A frame's number, its time in seconds on the file's own clock, and the frame.
Timed = tuple[int, Fraction, av.VideoFrame]


class _Video:
    """An open file's main video stream. `damaged_after` is the time of the last whole frame before any damage."""

    def __init__(self, container: InputContainer, file: BinaryIO) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None or not stream.time_base:
            raise Refusal("it holds no video that can be decoded")
        stream.codec_context.options = {"max_pixels": str(MOST_PIXELS)}
        self.file = file
        self.stream = stream
        self.progress = Progress(container, stream)
        self.damaged_after: Fraction | None = None
        self._container = container
        self._format = format_of(container)
        self._tick: Fraction = stream.time_base
        self._period = 1 / Fraction(stream.guessed_rate or 25)

    def beginning(self, frames: Iterator[Timed]) -> tuple[Fraction, Display, Timed]:
        """Take the first frame, and return it with its time and the way that the video is shown."""
        if (first := next(frames, None)) is None:
            raise Refusal(NO_FRAME)
        return first[1], Display.of(first[2], self.stream.sample_aspect_ratio), first

    def frames(self, is_whole: bool = True) -> Iterator[Timed]:
        """Yield the whole frames. Those after damage build on it, and are left out up to the next key frame."""
        time: Fraction | None = None
        for number, frame in enumerate(self._decoded()):
            if frame is None or frame.is_corrupt:
                is_whole = False
                self.damaged_after = (time or Fraction(0)) if self.damaged_after is None else self.damaged_after
                continue
            # AVI stores no times, and the `pts` that is made up for it is out of order if there are B-frames.
            ticks = frame.dts if self._format == "avi" else frame.pts
            time = ticks * self._tick if ticks is not None else Fraction(0) if time is None else time + self._period
            if is_whole := is_whole or frame.key_frame:
                yield number, time, frame

    def frames_from(self, time: Fraction) -> Iterator[Timed]:
        """Yield the frames from a key frame at about this time, or none if the file cannot be sought in."""
        if self._format == "mpeg":  # Not every frame has a time there, and after a seek FFmpeg may guess it otherwise.
            return
        try:
            self._container.seek(round(time / self._tick), stream=self.stream)
        except av.FFmpegError:
            return
        yield from self.frames(is_whole=False)

    def _decoded(self) -> Iterator[av.VideoFrame | None]:
        """Yield each frame, or None in the place of one that cannot be decoded."""
        needs_key_frame = False
        for packet in self._packets():
            if packet is None or packet.is_corrupt:
                yield from self._drained()  # The decoder still holds whole frames from before it.
                yield None
                needs_key_frame = True
            elif needs_key_frame := needs_key_frame and not packet.is_keyframe:
                yield None
            else:
                try:
                    yield from self.stream.decode(packet)
                except av.FFmpegError as error:
                    if isinstance(error, MemoryError):
                        raise
                    # Errors come late, so the frames that it holds may be from either side of the damage.
                    yield from (None for _ in chain([None], self._drained()))
                    needs_key_frame = True
        yield from self._drained()

    def _drained(self) -> Iterator[av.VideoFrame | None]:
        try:
            yield from self.stream.decode(None)
        except av.FFmpegError:
            yield None
        self.stream.codec_context.flush_buffers()

    def _packets(self) -> Iterator[av.Packet | None]:
        """Yield the stream's packets, and None wherever some are lost."""
        try:
            for packet in self._container.demux():
                if self.progress.skips_to(packet):
                    yield None
                if packet.stream_index == self.stream.index and packet.size:
                    yield packet
        except av.FFmpegError:
            yield None


@contextmanager
def _opened(path: str) -> Iterator[_Video]:
    if is_url(path := on_disk(path)):
        raise Refusal("a video must be on disk: download it first")
    status = os.stat(path)  # noqa: PTH116
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        raise Refusal("the file is empty" if stat.S_ISREG(status.st_mode) else "not a regular file")
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            container = av.open(file, "r", container_options=ONE_FILE_ONLY, metadata_errors="replace")
        except av.FFmpegError as error:
            raise Refusal(NO_FRAME) from error
        with container:
            yield _Video(container, file)
